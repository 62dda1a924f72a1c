// A program's own native code, for stack_programs.py.
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stddef.h>

int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t size);

void fill_cache(int size) {
  unsigned long long address;
  assert(cuMemAlloc_v2(&address, size) == 0);
}

struct job {
  void *context;
  const char *name;
  int size;
};

static void *work(void *argument) {
  const struct job *job = argument;
  pthread_setname_np(pthread_self(), job->name);
  cuCtxSetCurrent(job->context);
  fill_cache(job->size);
  return NULL;
}

void allocate_on_thread(void *context, const char *name, int size) {
  struct job job = {context, name, size};
  pthread_t thread;
  assert(pthread_create(&thread, NULL, work, &job) == 0 && pthread_join(thread, NULL) == 0);
}
