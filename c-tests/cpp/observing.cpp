// Scopes, usage, limits and callbacks.
#include <thread>

#include "common.hpp"
#include "support/graph.hpp"

CASE(cpp_scopes_nest_and_unwind, "sim gpu") {
  cu::open();
  const cudapool::scope model("model");
  cudapool::device_buffer<char> moments;
  thrown_by<int>([&] {
    const cudapool::scope optimizer("optimizer");
    moments = cudapool::device_buffer<char>(2 * MiB, options().named("moments"));
    throw 1;
  });
  const cudapool::device_buffer<char> weights(MiB);
  CHECK_EQ(cudapool::scope_usage("model/optimizer").bytes, 2 * MiB);
  CHECK_EQ(cudapool::scope_usage("model").bytes, 3 * MiB);

  const cudapool::device_breakdown device = cudapool::breakdown();
  CHECK_EQ(device.active_bytes, 3 * MiB);
  CHECK(device.scopes.size() == 1 && device.scopes[0].label == "model" && device.scopes[0].blocks == 2);
  CHECK_CONTAINS(cudapool::snapshot().c_str(), "moments");

  moments.reset();
  const cudapool::usage named = cudapool::name_usage("moments");
  CHECK(named.bytes == 0 && named.peak_bytes == 2 * MiB);
}

CASE(cpp_limits_and_trimming, "sim gpu") {
  using cudapool::limit;
  cu::open();
  cudapool::set_option("LIMIT", "1G");
  CHECK_EQ(cudapool::set_limit(kind::device, limit::held_bytes, 512 * MiB), 1024 * MiB);
  CHECK_EQ(cudapool::get_limit(kind::device, limit::held_bytes), 512 * MiB);
  CHECK_CONTAINS(thrown_by<cudapool::error>([] { cudapool::set_option("LIMIT", "lots"); }).what(), "LIMIT");

  cudapool::reserve(kind::device, 64 * MiB);
  CHECK_GE(cudapool::releasable(), 64 * MiB);
  cudapool::trim_to(0);
  CHECK_EQ(cudapool::stats().held_bytes, 0);
  cudapool::reset_peaks();
  CHECK_EQ(cudapool::stats().peak_held_bytes, 0);
}

CASE(cpp_out_of_memory_callback_frees_and_retries, "sim gpu") {
  cu::open();
  cudapool::set_limit(kind::device, cudapool::limit::held_bytes, 100 * MiB);
  cudapool::device_buffer<char> spare(64 * MiB);
  cudapool::on_out_of_memory([&](size_t bytes, kind memory, int device) {
    CHECK(bytes == 64 * MiB && memory == kind::device && device == 0);
    const bool had_spare = !spare.empty();
    spare.reset();
    return had_spare;
  });
  const cudapool::device_buffer<char> wanted(64 * MiB);
  CHECK(spare.empty());
  thrown_by<cudapool::out_of_memory>([] { cudapool::device_buffer<char>(64 * MiB); });
}

CASE(cpp_callback_may_remove_itself, "host") {
  std::vector<int> actions;
  const auto token = std::make_shared<int>();
  cudapool::on_event([&actions, token](const pool_event_t &event) {
    if (event.action == POOL_EVENT_FREE) cudapool::on_event(nullptr);
    CHECK_EQ(token.use_count(), 2);
    actions.push_back(event.action);
  });
  cudapool::system_buffer<char>(100).reset();
  cudapool::system_buffer<char>(100).reset();
  CHECK((actions == std::vector{POOL_EVENT_ALLOCATE, POOL_EVENT_FREE}));
  CHECK_EQ(token.use_count(), 1);
}

CASE(cpp_callback_exception_stays_out_of_the_library, "host") {
  cudapool::on_event([](const pool_event_t &) { throw std::runtime_error("from the callback"); });
  const std::string printed = test::stderr_of([] { cudapool::system_buffer<char>(100).reset(); });
  CHECK_CONTAINS(printed.c_str(), "from the callback");
  CHECK_EQ(active(kind::system), 0);
}

CASE(cpp_capture_guard_spares_a_capture, "sim gpu") {
  cu::open();
  const cu::Stream stream = test::new_stream();
  cudapool::device_buffer<char> freed(KiB), filled(KiB);
  const cudapool::capture_guard guard;
  OK(cu::StreamBeginCapture(stream, cu::capture_thread_local));
  test::fill(filled.data(), 3, KiB, stream);
  std::thread([&] { freed.reset(); }).join();
  OK(cu::GraphLaunch(test::finish_capture(stream), stream));
  CHECK(test::holds(filled.data(), 3, KiB, stream));
}
