// With CUDAPOOL_TEST_STEERING, the helper thread trims and changes options between steps. The program must not notice.
#pragma once

#include "stress/own_helper.hpp"
#include "support/dice.hpp"

namespace differential {

class Steering {
 public:
  explicit Steering(uint32_t seed) : dice(seed) {}

  void before_step() {
    if (!getenv("CUDAPOOL_TEST_STEERING") || !dice.one_in(4)) return;
    const char *request = dice.pick({"trim", "trim", "snapshot", "set CACHE_LIMIT=0", "set CACHE_LIMIT=none",
                                     "set SLACK=0", "set SLACK=50%", "set FREE=auto", "set FREE=fence"});
    CHECK_EQ(ask_own_helper(request).find("ok "), 0);
  }

 private:
  // Its own, so that the program makes the same calls as without it.
  test::Dice dice;
};

}  // namespace differential
