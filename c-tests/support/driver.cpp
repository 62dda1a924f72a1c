#include "driver.hpp"

#include <dlfcn.h>
#include <stdlib.h>

#include "check.hpp"

namespace cu {

void *find(const char *symbol) {
  static void *const library = dlopen("libcuda.so.1", RTLD_NOW);
  return library ? dlsym(library, symbol) : nullptr;
}

void *require(const char *symbol) {
  void *address = find(symbol);
  if (!address) test::fail(__FILE__, __LINE__, "the driver has no %s", symbol);
  return address;
}

bool simulated() {
  static const bool answer = find("cudapool_sim_violations") != nullptr;
  return answer;
}

Context open(int device) {
  int devices = 0;
  if (!find("cuInit") || Init(0) != 0 || DeviceGetCount(&devices) != 0) test::skip("no GPU");
  if (device >= devices) test::skip("too few GPUs");
  Context context;
  OK(DevicePrimaryCtxRetain(&context, device));
  OK(CtxSetCurrent(context));
  return context;
}

GreenContext new_green_context() {
  constexpr int multiprocessors = 1, with_default_stream = 1;
  Resource resource{};
  void *description;
  GreenContext green;
  OK(DeviceGetDevResource(0, &resource, multiprocessors));
  OK(DevResourceGenerateDesc(&description, &resource, 1));
  OK(GreenCtxCreate(&green, description, 0, with_default_stream));
  return green;
}

void want_two_devices() { setenv("CUDAPOOL_SIM_DEVICES", "2", 1); }

}  // namespace cu
