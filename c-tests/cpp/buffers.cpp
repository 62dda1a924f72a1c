// Typed buffers and the general call.
#include <numeric>

#include "common.hpp"

template <class Buffer, class = void>
constexpr bool is_indexable = false;
template <class Buffer>
constexpr bool is_indexable<Buffer, std::void_t<decltype(std::declval<Buffer>()[0])>> = true;

static_assert(!is_indexable<cudapool::device_buffer<int>> && is_indexable<cudapool::pinned_buffer<int>>);
static_assert(!std::is_copy_constructible_v<cudapool::device_buffer<int>>);
static_assert(std::is_nothrow_move_constructible_v<cudapool::device_buffer<int>>);
static_assert(std::is_nothrow_move_constructible_v<cudapool::shared_buffer<int>>);

template <kind Kind>
static void check_host_access() {
  {
    cudapool::buffer<int, Kind> numbers(1000);
    std::iota(numbers.begin(), numbers.end(), 1);
    CHECK_EQ(numbers[999], 1000);
    CHECK_EQ(numbers.size_bytes(), 4000);
    CHECK(cudapool::kind_of(numbers.data()) == Kind);
    CHECK_GE(active(Kind), 4000);
  }
  CHECK_EQ(active(Kind), 0);
}

CASE(cpp_host_kinds_are_ranges, "sim gpu") {
  cu::open();
  check_host_access<kind::managed>();
  check_host_access<kind::pinned>();
  check_host_access<kind::write_combined>();
}

CASE(cpp_system_memory_needs_no_driver, "host") {
  check_host_access<kind::system>();
  int outside = 0;
  CHECK(!cudapool::kind_of(&outside));
}

CASE(cpp_options_reach_the_pool, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  {
    const cudapool::device_buffer<char> used(MiB, stream);
    test::slow_fill(used.data(), 7, MiB, stream);
  }
  const cudapool::device_buffer<char> zeros(MiB, options().on(stream).zeroed().named("zeros"));
  CHECK(test::holds(zeros.data(), 0, MiB, stream));
  CHECK(zeros.stream() == cudapool::stream(stream));
  CHECK_CONTAINS(cudapool::query(zeros.data() + 100).name, "zeros");

  const cudapool::device_buffer<char> before(100), aligned(100, options().aligned(64 * KiB));
  CHECK_EQ(uintptr_t(aligned.data()) % (64 * KiB), 0);
  CHECK(!aligned.stream());
}

CASE(cpp_buffer_is_on_the_named_device, "sim") {
  cu::want_two_devices();
  cu::open(0);
  const cudapool::device_buffer<int> remote(10, options().device(1));
  CHECK_EQ(cudapool::query(remote.data()).device, 1);
}

CASE(cpp_overaligned_type_is_aligned, "host") {
  struct alignas(8192) Page {
    char first;
  };
  const cudapool::system_buffer<char> before(1);
  const cudapool::system_buffer<Page> pages(2);
  CHECK_EQ(uintptr_t(pages.data()) % alignof(Page), 0);
}

CASE(cpp_ordered_buffer_frees_without_waiting, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  cudapool::device_buffer<int> block(100, stream);
  cudapool::unique_ptr<int> pointer = cudapool::make_unique<int>(100, options().on(stream));
  test::Gate gate(stream);
  block = {};
  pointer.reset();
  CHECK_EQ(cu::StreamQuery(stream), cu::not_ready);
  gate.open();
  test::synchronize();
  CHECK_EQ(active(), 0);
}

CASE(cpp_moves_leave_one_owner, "host") {
  cudapool::system_buffer<int> first(10), second(20);
  int *const block = first.data();
  second = std::move(first);
  CHECK(first.empty() && !first.data());
  CHECK(second.data() == block && second.size() == 10);
  CHECK_EQ(cudapool::stats(kind::system).frees, 1);

  auto &itself = second;
  second = std::move(itself);
  CHECK_EQ(second.data(), block);
  CHECK_EQ(second.release(), block);
  CHECK_GE(active(kind::system), 40);
  cudapool::deallocate(block);
  CHECK_EQ(active(kind::system), 0);
  CHECK(!cudapool::system_buffer<int>(0).data());
}

CASE(cpp_move_to_orders_the_streams, "sim gpu") {
  cu::open();
  const cu::Stream producer = test::new_stream(), consumer = test::new_stream();
  cudapool::device_buffer<char> block(MiB, producer);
  test::slow_fill(block.data(), 5, MiB, producer);
  block.move_to(consumer);
  CHECK(test::holds(block.data(), 5, MiB, consumer));
  CHECK(block.stream() == cudapool::stream(consumer));

  cudapool::device_buffer<char> unordered(MiB);
  CHECK_CONTAINS(thrown_by<cudapool::error>([&] { unordered.move_to(consumer); }).what(), "stream");
}

CASE(cpp_record_stream_delays_reuse, "sim gpu") {
  cu::open();
  const cu::Stream owner = test::new_stream(), guest = test::new_stream();
  cudapool::device_buffer<char> first(MiB, owner);
  test::slow_fill(first.data(), 1, MiB, guest);
  first.record_stream(guest);
  first.reset();
  const cudapool::device_buffer<char> second(MiB, owner);
  test::fill(second.data(), 2, MiB, owner);
  test::synchronize();
  CHECK(test::holds(second.data(), 2, MiB));
}

CASE(cpp_prefetch_moves_managed_memory, "sim gpu") {
  cu::open();
  const cudapool::managed_buffer<char> block(2 * MiB);
  block.prefetch(0, nullptr);
  block.prefetch(cudapool::host, nullptr);
  test::synchronize();
  CHECK_EQ(thrown_by<cudapool::error>([&] { block.prefetch(99, nullptr); }).status(), POOL_ERROR_INVALID_DEVICE);
}

CASE(cpp_failures_throw_with_the_message, "host") {
  cudapool::set_limit(kind::system, cudapool::limit::held_bytes, 8 * MiB);
  const auto too_large = [] { cudapool::system_buffer<char>(64 * MiB, options().named("embeddings")); };
  static_assert(std::is_base_of_v<std::bad_alloc, cudapool::out_of_memory>);
  CHECK_CONTAINS(thrown_by<cudapool::out_of_memory>(too_large).what(), "embeddings");

  // The product wraps round to 8 bytes.
  const auto overflowing = [] { cudapool::system_buffer<double>(SIZE_MAX / 8 + 2); };
  CHECK_CONTAINS(thrown_by<cudapool::out_of_memory>(overflowing).what(), "overflow");

  const auto misaligned = thrown_by<cudapool::error>([] { cudapool::system_buffer<char>(1, options().aligned(3)); });
  CHECK_EQ(misaligned.status(), POOL_ERROR_INVALID_VALUE);
  CHECK_CONTAINS(misaligned.what(), "align");
}

CASE(cpp_destructor_reports_a_failed_free, "host") {
  const std::string printed = test::stderr_of([] {
    const cudapool::system_buffer<int> block(10);
    OK(pool_free(block.data()));
  });
  CHECK_CONTAINS(printed.c_str(), "cudapool: clean-up failed");
}
