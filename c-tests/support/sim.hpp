// The simulated driver's controls, for cases that run only on it or that ask cu::simulated() first.
#pragma once

#include <cudapool_sim.h>

#include "driver.hpp"

namespace sim {

#define SIM_CONTROL(name) \
  inline cu::Call<cudapool_sim_##name##_fn> name { "cudapool_sim_" #name }
SIM_CONTROL(violations);
SIM_CONTROL(pause);
SIM_CONTROL(resume);
SIM_CONTROL(fail);
SIM_CONTROL(clear_faults);
SIM_CONTROL(last_fault);
SIM_CONTROL(stall);
SIM_CONTROL(stalled);
SIM_CONTROL(release);
SIM_CONTROL(calls);
SIM_CONTROL(resources);
SIM_CONTROL(launch);
SIM_CONTROL(host_access);
#undef SIM_CONTROL

constexpr uint64_t for_good = UINT64_MAX;

inline cudapool_sim_resources_t live() {
  cudapool_sim_resources_t now;
  resources(&now);
  return now;
}

}  // namespace sim
