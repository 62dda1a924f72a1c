// Tensors and groups.
#include "common.hpp"

using cudapool::shape;

template <class... Types>
static void check_element_sizes() {
  CHECK(((shape{3, 5}.count<Types>() == 15) && ...));
}

CASE(cpp_tensor_knows_its_shard, "host") {
  check_element_sizes<bool, char, uint8_t, short, uint16_t, int, unsigned, long long, size_t, float, double,
                      std::complex<float>, std::complex<double>>();
  const cudapool::tensor<float, kind::system> whole({8, 3}, options().zeroed());
  CHECK(whole.size() == 24 && whole[23] == 0);
  cudapool::tensor<double, kind::system> part(shape{8, 3}.shard(1, 4));
  CHECK((part.size() == 6 && part.dimensions() == std::vector<size_t>{2, 3}));
  CHECK_EQ((cudapool::tensor<int, kind::system>({7}).size()), 7);

  const cudapool::shared_buffer<double, kind::system> shared = std::move(part);
  CHECK(shared.size() == 6 && part.empty());
}

CASE(cpp_tensor_failures_name_the_shape, "host") {
  using tensor = cudapool::tensor<float, kind::system>;
  CHECK_CONTAINS(thrown_by<cudapool::error>([] { tensor(shape{10, 3}.shard(0, 4)); }).what(), "float32[10, 3]");
  CHECK_CONTAINS(thrown_by<cudapool::error>([] { tensor({SIZE_MAX / 2, 3}); }).what(), "float32[");
  cudapool::set_limit(kind::system, cudapool::limit::held_bytes, 8 * MiB);
  CHECK_CONTAINS(thrown_by<cudapool::out_of_memory>([] { tensor({4096, 4096}); }).what(), "float32[4096, 4096]");
}

CASE(cpp_group_limits_and_frees, "host") {
  {
    cudapool::group first(4000);
    const auto numbers = first.allocate<int, kind::system>(500);
    CHECK_EQ((first.allocate_tensor<float, kind::system>({10, 10}).size()), 100);
    cudapool::group group = std::move(first);
    thrown_by<cudapool::out_of_memory>([&] { group.allocate<int, kind::system>(500); });
    CHECK(group.usage().bytes == 2400 && group.usage().blocks == 2);
    group.deallocate(numbers.data());
    group.allocate<int, kind::system>(500);

    const cudapool::system_buffer<int> outsider(1);
    thrown_by<cudapool::error>([&] { group.deallocate(outsider.data()); });
  }
  CHECK_EQ(active(kind::system), 0);
}

CASE(cpp_ordered_group_and_tensor_never_wait, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream(), other = test::new_stream();
  std::optional<cudapool::group> group(std::in_place, cudapool::unlimited, stream);
  const cudapool::span<char> bytes = group->allocate<char>(KiB, options().zeroed());
  CHECK(test::holds(bytes.data(), 0, KiB, stream));
  group->allocate_tensor<float>({4, 4});
  thrown_by<cudapool::error>([&] { group->allocate<char>(KiB, options().on(other)); });
  cudapool::tensor<float> weights({4, 4}, options().on(stream));

  test::Gate gate(stream);
  group->deallocate(bytes.data());
  group.reset();
  weights = {};
  CHECK_EQ(cu::StreamQuery(stream), cu::not_ready);
  gate.open();
  test::synchronize();
  CHECK_EQ(active(), 0);
}
