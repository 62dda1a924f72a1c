#include "../harness/cases.hpp"

// Not an allocator: only the three driver queries that cudapool makes for a pair of pages on a created stream. It shows
// what the driver, the harness and the machine's noise leave of each figure.
struct Queries {
  void *allocate(std::size_t, bench::Stream stream) {
    ask_whether_capturing(stream);
    std::uint64_t id;
    bench::check(get_id(stream, &id), "cuStreamGetId");
    return nullptr;
  }
  void deallocate(void *, std::size_t, bench::Stream stream) { ask_whether_capturing(stream); }
  void ask_whether_capturing(bench::Stream stream) {
    unsigned status;
    bench::check(is_capturing(stream, &status), "cuStreamIsCapturing");
  }

  template <class Result>
  using Query = int (*const)(bench::Stream, Result *);
  Query<unsigned> is_capturing = bench::find_in_driver<bench::Stream, unsigned *>("cuStreamIsCapturing");
  Query<std::uint64_t> get_id = bench::find_in_driver<bench::Stream, std::uint64_t *>("cuStreamGetId");
};

int main() { return bench::run_cases<Queries>(); }
