// The cuda::mr resources, alone and under RMM's containers.
#include <cudapool/resource.hpp>
#include <future>
#include <rmm/device_buffer.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>
#include <rmm/mr/per_device_resource.hpp>

#include "common.hpp"

using cuda::mr::device_accessible, cuda::mr::host_accessible, cuda::mr::resource_with;
static_assert(resource_with<cudapool::device_resource, device_accessible>);
static_assert(!resource_with<cudapool::device_resource, host_accessible>);
static_assert(resource_with<cudapool::pinned_resource, device_accessible, host_accessible>);
static_assert(!resource_with<cudapool::resource<kind::system>, device_accessible>);

CASE(cpp_resource_works_through_a_reference, "sim gpu") {
  cu::open();
  const cuda::stream_ref stream{test::new_stream()};
  cudapool::device_resource pool;
  rmm::device_async_resource_ref erased{pool};
  void *const ordered = erased.allocate(stream, 1000, 256);
  void *const aligned = erased.allocate(stream, 1000, 64 * KiB);
  void *const blocking = erased.allocate_sync(1000, 256);
  CHECK_EQ(uintptr_t(aligned) % (64 * KiB), 0);
  CHECK_EQ(cudapool::stats().allocations, 3);
  erased.deallocate(stream, ordered, 1000, 256);
  erased.deallocate(stream, aligned, 1000, 64 * KiB);
  erased.deallocate_sync(blocking, 1000, 256);
  CHECK_EQ(active(), 0);
}

CASE(cpp_rmm_retries_when_the_pool_runs_out, "sim gpu") {
  cu::open();
  OK(pool_set_option("LIMIT", "64M"));
  const cuda::stream_ref stream{test::new_stream()};
  void *spare = cudapool::allocate(kind::device, 48 * MiB);
  const auto make_room = [](size_t, void *spare) {
    void *const block = std::exchange(*static_cast<void **>(spare), nullptr);
    return block && pool_free(block) == POOL_SUCCESS;
  };
  rmm::mr::failure_callback_resource_adaptor<> retrying{cudapool::device_resource{}, make_room, &spare};
  void *const block = retrying.allocate(stream, 48 * MiB, 256);
  CHECK_EQ(spare, nullptr);

  // With nothing left to free, the error comes out as each type that a program may catch.
  const auto is_caught_as = [&](auto *type, auto allocate) {
    try {
      allocate();
    } catch (const std::remove_pointer_t<decltype(type)> &error) {
      CHECK_CONTAINS(error.what(), "48.00 MiB");
      return true;
    } catch (...) {
    }
    return false;
  };
  const auto is_caught_as_each = [&](auto allocate) {
    CHECK(is_caught_as(static_cast<cudapool::out_of_memory *>(nullptr), allocate));
    CHECK(is_caught_as(static_cast<rmm::out_of_memory *>(nullptr), allocate));
    CHECK(is_caught_as(static_cast<rmm::bad_alloc *>(nullptr), allocate));
    CHECK(is_caught_as(static_cast<std::bad_alloc *>(nullptr), allocate));
    CHECK(is_caught_as(static_cast<std::exception *>(nullptr), allocate));
    CHECK(!is_caught_as(static_cast<std::runtime_error *>(nullptr), allocate));
  };
  is_caught_as_each([&] { return retrying.allocate(stream, 48 * MiB, 256); });
  is_caught_as_each([] { return cudapool::device_resource{}.allocate_sync(48 * MiB); });
  is_caught_as_each([&] { std::async([&] { cu::open(), (void)retrying.allocate(stream, 48 * MiB, 256); }).get(); });
  retrying.deallocate(stream, block, 48 * MiB, 256);
}

CASE(cpp_rmm_containers_run_on_the_pool, "gpu") {
  cu::open();
  const cuda::stream_ref stream{test::new_stream()};
  rmm::mr::set_current_device_resource(cudapool::device_resource{});
  {
    rmm::device_uvector<int> numbers(1000, stream);
    const int seven = 7;
    numbers.set_element_async(999, seven, stream);
    numbers.resize(1000000, stream);
    CHECK_EQ(numbers.element(999, stream), 7);
    CHECK(cudapool::kind_of(numbers.data()) == kind::device);

    const rmm::device_buffer managed(1000, stream, cudapool::managed_resource{});
    CHECK(cudapool::kind_of(managed.data()) == kind::managed);
  }
  CHECK_EQ(active(), 0);
}
