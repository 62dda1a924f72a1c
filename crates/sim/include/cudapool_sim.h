/* Controls of the simulated CUDA driver; see docs/simulator.md.
 *
 * The real driver lacks these functions, so a test that also runs on a GPU looks them up:
 *
 *     void *driver = dlopen("libcuda.so.1", RTLD_NOW);
 *     cudapool_sim_pause_fn *pause = CUDAPOOL_SIM_FIND(driver, cudapool_sim_pause);  // NULL on a GPU
 *
 * All may be called from any thread, and before cuInit.
 *
 * A `function` argument names a driver call without its _v2, _ptsz or _ptds suffix, and covers all its versions:
 * "cuMemAlloc". NULL or "*" means any call. A name that the simulator lacks is a violation.
 */
#ifndef CUDAPOOL_SIM_H
#define CUDAPOOL_SIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;

/* Looks a control up in a dlopen handle. Needs <dlfcn.h>. */
#define CUDAPOOL_SIM_FIND(library, name) (__extension__(name##_fn *) dlsym(library, #name))

/* ---- Violations: unordered accesses, accesses to memory that is not there, and misuse that a real driver may not
 * survive. Each is printed. If any is left at exit, an exit status of 0 becomes 86. */

typedef uint64_t cudapool_sim_violations_fn(void);
cudapool_sim_violations_fn cudapool_sim_violations;

/* The latest one in words, or "". Valid until this thread calls it again. */
typedef const char *cudapool_sim_last_violation_fn(void);
cudapool_sim_last_violation_fn cudapool_sim_last_violation;

/* Forgets them: for tests that provoke one. */
typedef void cudapool_sim_reset_violations_fn(void);
cudapool_sim_reset_violations_fn cudapool_sim_reset_violations;

/* ---- Progress. While paused, queued work stays pending, so queries answer "not ready". A call that waits (a
 * synchronize, cuMemFree) still runs exactly the work that it waits for. To make a wait block, gate the stream with
 * cuStreamWaitValue32 or a host function. */

typedef void cudapool_sim_pause_fn(void);
cudapool_sim_pause_fn cudapool_sim_pause;

typedef void cudapool_sim_resume_fn(void);
cudapool_sim_resume_fn cudapool_sim_resume;

/* ---- Faults. A failed call has no effect. cuGetProcAddress, cuGetErrorName and cuGetErrorString never fail. */

/* From now, the nth call (1 is the next) of `function` and the `times` - 1 after it return `code`.
 * times = UINT64_MAX fails for good. Environment: CUDAPOOL_SIM_FAIL=function:nth:code[:times][,...] */
typedef void cudapool_sim_fail_fn(const char *function, uint64_t nth, int code, uint64_t times);
cudapool_sim_fail_fn cudapool_sim_fail;

/* Drops all planned faults. Returns how many calls were failed since it was last called. */
typedef uint64_t cudapool_sim_clear_faults_fn(void);
cudapool_sim_clear_faults_fn cudapool_sim_clear_faults;

/* The name of the call that was last failed, or "". Valid until this thread calls it again. */
typedef const char *cudapool_sim_last_fault_fn(void);
cudapool_sim_last_fault_fn cudapool_sim_last_fault;

/* The next call of `function` (one call only) blocks on entry until cudapool_sim_release. */
typedef void cudapool_sim_stall_fn(const char *function);
cudapool_sim_stall_fn cudapool_sim_stall;

/* How many calls are blocked so now. */
typedef uint64_t cudapool_sim_stalled_fn(void);
cudapool_sim_stalled_fn cudapool_sim_stalled;

/* Lets them all go on, and drops stalls that no call has reached. */
typedef void cudapool_sim_release_fn(void);
cudapool_sim_release_fn cudapool_sim_release;

/* ---- Counts. */

/* Calls of `function` since the process began, failed ones included. */
typedef uint64_t cudapool_sim_calls_fn(const char *function);
cudapool_sim_calls_fn cudapool_sim_calls;

/* What is live now, on all devices. */
typedef struct cudapool_sim_resources_t {
  uint64_t allocations;  /* cuMemAlloc, cuMemAllocPitch, cuMemAllocAsync */
  uint64_t device_bytes; /* capacity in use by allocations, handles and arrays, rounded as cuMemGetInfo sees it */
  uint64_t pinned;       /* allocations and registrations */
  uint64_t pinned_bytes;
  uint64_t managed;
  uint64_t managed_bytes;
  uint64_t arrays;
  uint64_t handles;  /* cuMemCreate without cuMemRelease */
  uint64_t mappings; /* cuMemMap without cuMemUnmap */
  uint64_t reservations;
  uint64_t reserved_bytes;
  uint64_t imports;  /* cuIpcOpenMemHandle without cuIpcCloseMemHandle */
  uint64_t contexts; /* created ones, and active primary ones */
  uint64_t streams;  /* made by cuStreamCreate */
  uint64_t events;
  uint64_t graphs; /* graphs and executables */
  uint64_t user_objects;
  uint64_t pending; /* queued operations that have not run */
} cudapool_sim_resources_t;

typedef void cudapool_sim_resources_fn(cudapool_sim_resources_t *out);
cudapool_sim_resources_fn cudapool_sim_resources;

/* ---- Stand-ins for a program's own accesses. They return a CUresult, and are neither counted nor failed. */

#define CUDAPOOL_SIM_READ 0
#define CUDAPOOL_SIM_WRITE 1

/* Queues a kernel that reads or writes the range. The order checker sees it; no byte changes, so it is cheap at any
 * size. It can be captured. To move real bytes, use memsets and copies, which are checked in the same way. */
typedef int cudapool_sim_launch_fn(struct CUstream_st *stream, uint64_t address, size_t size, int access);
cudapool_sim_launch_fn cudapool_sim_launch;

/* Tells the order checker that the host reads or writes this pinned or managed range now. */
typedef int cudapool_sim_host_access_fn(const void *address, size_t size, int access);
cudapool_sim_host_access_fn cudapool_sim_host_access;

#ifdef __cplusplus
}
#endif

#endif
