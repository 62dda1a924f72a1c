/* cudapool: a caching allocator for CUDA memory. */
#ifndef CUDAPOOL_H
#define CUDAPOOL_H
#include <stddef.h>
#include <stdint.h>
struct CUstream_st;
struct CUctx_st;
struct CUarray_st;

typedef int pool_status; /* cudaError_t's numbers */
#define POOL_SUCCESS 0
#define POOL_ERROR_INVALID_VALUE 1
#define POOL_ERROR_OUT_OF_MEMORY 2
#define POOL_ERROR_NO_DRIVER 35
#define POOL_ERROR_NO_DEVICE 100
#define POOL_ERROR_INVALID_DEVICE 101
#define POOL_ERROR_NOT_SUPPORTED 801

typedef int pool_kind;
#define POOL_KIND_NONE (-1)
#define POOL_KIND_DEVICE 0
#define POOL_KIND_MANAGED 1
#define POOL_KIND_PINNED 2
#define POOL_KIND_WRITE_COMBINED 3
#define POOL_KIND_SYSTEM 4
#define POOL_KIND_ARRAY 5

#define POOL_CURRENT_DEVICE (-1) /* accepted wherever a device is */
#define POOL_HOST (-2)           /* prefetch target; the device reported for pinned and system memory */

#define POOL_STREAM_ORDERED 1 /* request flags. Without this one the stream argument is ignored */
#define POOL_ZERO 2
#define POOL_EXCLUSIVE 4

#define POOL_LIMIT_HELD 0
#define POOL_LIMIT_CACHED 1
#define POOL_LIMIT_CACHED_BLOCKS 2
#define POOL_UNLIMITED SIZE_MAX

#define POOL_EVENT_ALLOCATE 0
#define POOL_EVENT_FREE 1
#define POOL_EVENT_FAILURE 2

typedef struct pool_stats_t {
  uint64_t active_bytes, peak_active_bytes, held_bytes, peak_held_bytes, allocations, frees, driver_allocations;
  uint64_t driver_frees, cached_bytes, peak_cached_bytes, hits, misses, failures, page_moves;
  uint64_t reserved[18];
} pool_stats_t;

/* Start from POOL_REQUEST_INIT. */
typedef struct pool_request_t {
  size_t size;
  size_t alignment; /* 0 or a power of two; never less than 512 */
  const char *name; /* or NULL */
  pool_kind kind;
  int device;
  uint32_t flags;
  uint32_t driver_flags; /* cudaHostAlloc's for pinned kinds; cudaMallocManaged's (0 means global) for managed */
  uint64_t reserved[4];
} pool_request_t;
#define POOL_REQUEST_INIT {0, 0, NULL, POOL_KIND_DEVICE, POOL_CURRENT_DEVICE, 0, 0, {0, 0, 0, 0}}

typedef struct pool_block_t {
  void *base;
  size_t size;        /* at least what was asked for */
  void *segment;      /* start of the driver allocation around it; NULL for pages */
  const char *name;   /* "" if none; valid for the life of the process */
  const char *scope;  /* likewise */
  pool_kind kind;
  int device;
  uint64_t reserved[4];
} pool_block_t;

typedef struct pool_event_t {
  void *ptr;
  size_t size;
  struct CUstream_st *stream;
  const char *name;
  const char *scope;
  int action; /* POOL_EVENT_* */
  pool_kind kind;
  int device;
} pool_event_t;

typedef struct pool_usage_t {
  const char *label;
  uint64_t bytes, peak_bytes, blocks;
} pool_usage_t;

typedef struct pool_breakdown_t { /* total = active + cached + gap + other + free */
  uint64_t total_bytes, active_bytes, unscoped_bytes, cached_bytes, gap_bytes, other_bytes, free_bytes;
  uint64_t reserved[9];
} pool_breakdown_t;

typedef struct pool_array_desc_t {
  size_t width, height;
  uint32_t format;   /* a CUarray_format */
  uint32_t channels; /* 1, 2 or 4 */
  uint32_t flags;    /* CUDA_ARRAY3D_*: surface load/store and texture gather */
} pool_array_desc_t;

typedef struct pool_ipc_handle_t {
  unsigned char driver_handle[64];
  uint64_t offset, size;
  uint64_t reserved[6];
} pool_ipc_handle_t;

typedef int (*pool_oom_callback)(size_t size, pool_kind kind, int device, void *user); /* non-zero: try again */
typedef void (*pool_event_callback)(const pool_event_t *event, void *user);
typedef void (*pool_array_callback)(struct CUarray_st *array, void *user);
typedef void (*pool_usage_callback)(const pool_usage_t *usage, void *user);
typedef void (*pool_deleter)(void *ptr, void *user);

#ifdef __cplusplus
extern "C" {
#endif
pool_status pool_malloc(void **ptr, size_t size);
pool_status pool_free(void *ptr);
pool_status pool_malloc_async(void **ptr, size_t size, struct CUstream_st *stream);
pool_status pool_free_async(void *ptr, struct CUstream_st *stream);
pool_status pool_malloc_host(void **ptr, size_t size);
pool_status pool_malloc_write_combined(void **ptr, size_t size);
pool_status pool_malloc_managed(void **ptr, size_t size);
pool_status pool_malloc_system(void **ptr, size_t size);
pool_status pool_malloc_pitch(void **ptr, size_t *pitch, size_t width_bytes, size_t height);
pool_status pool_allocate(void **ptr, const pool_request_t *request, struct CUstream_st *stream);
/* Says that another stream also uses the block. */
pool_status pool_record_stream(void *ptr, struct CUstream_st *stream);
/* Orders `to` behind what `from` has queued, so that the block can be used and freed on `to`. */
pool_status pool_move_to_stream(void *ptr, struct CUstream_st *from, struct CUstream_st *to);
pool_status pool_prefetch(void *ptr, int device_or_host, struct CUstream_st *stream);
pool_status pool_query(const void *ptr, pool_block_t *out);
/* The kind of the pool's memory at this address (or array handle), live or cached; POOL_KIND_NONE if it is not the pool's. Never loads the driver. */
pool_kind pool_kind_of(const void *ptr);
const char *pool_last_error(void);
const char *pool_version(void);

pool_status pool_stats(int device, pool_stats_t *out); /* device memory and arrays */
pool_status pool_kind_stats(pool_kind kind, int device, pool_stats_t *out); /* device is ignored for host kinds */
pool_status pool_reset_peaks(int device); /* POOL_HOST: the host kinds */
pool_status pool_releasable(int device, size_t *bytes); /* what pool_trim(device, 0) would give back */
pool_status pool_trim(int device, size_t keep_bytes);   /* POOL_HOST: the host kinds */
pool_status pool_clear(void);                           /* every cache of every kind and device */
pool_status pool_reserve(const pool_request_t *request); /* grows ahead of time, for requests like this one */
pool_status pool_set_limit(pool_kind kind, int device, int which, size_t value, size_t *previous);
pool_status pool_get_limit(pool_kind kind, int device, int which, size_t *value);
/* name: "LIMIT", with or without CUDAPOOL_, in any case. Never loads the driver. */
pool_status pool_set_option(const char *name, const char *value);
pool_status pool_set_oom_callback(pool_oom_callback callback, void *user);
pool_status pool_set_event_callback(pool_event_callback callback, void *user);

/* Call before cudaStreamBeginCapture, and after cudaStreamEndCapture (or a failed begin). They nest. */
pool_status pool_capture_begin(void);
pool_status pool_capture_end(void);
/* Makes a context known, so that frees of memory that it can reach wait for it. NULL: the current one. */
pool_status pool_context_add(struct CUctx_st *context);
/* Call after a context may have been destroyed or reset: forgets the memory that went with it. */
pool_status pool_context_check(void);
/* Lets `peer` reach the pages of `device`, now and later. Segments follow cudaDeviceEnablePeerAccess. */
pool_status pool_enable_peer_access(int device, int peer);

pool_status pool_array_malloc(struct CUarray_st **array, const pool_array_desc_t *desc);
pool_status pool_array_free(struct CUarray_st *array);
pool_status pool_array_malloc_async(struct CUarray_st **array, const pool_array_desc_t *desc, struct CUstream_st *stream);
pool_status pool_array_free_async(struct CUarray_st *array, struct CUstream_st *stream);
pool_status pool_set_array_callback(pool_array_callback callback, void *user);

/* Every free drops one reference; the last one frees. pool_release is pool_free. */
pool_status pool_retain(void *ptr);
pool_status pool_release(void *ptr);
/* The last free calls the deleter, or with NULL the driver's free for that kind (free() for system memory). */
pool_status pool_adopt(void *ptr, size_t size, pool_kind kind, pool_deleter deleter, void *user);
pool_status pool_detach(void *ptr);
/* Succeeds if cuIpcGetMemHandle(ptr) would open to the right bytes; else POOL_ERROR_NOT_SUPPORTED naming CUDAPOOL_EXCLUSIVE=1. */
pool_status pool_ipc_check(const void *ptr);
pool_status pool_ipc_export(pool_ipc_handle_t *handle, const void *ptr);
pool_status pool_ipc_open(void **ptr, const pool_ipc_handle_t *handle);
pool_status pool_ipc_close(void *ptr);

pool_status pool_scope_push(const char *name);
pool_status pool_scope_pop(void);
/* A scope's figures ("model/optimizer") include those of the scopes inside it. Unknown labels give zeros. */
pool_status pool_name_usage(const char *name, pool_usage_t *out);
pool_status pool_scope_usage(const char *path, pool_usage_t *out);
/* each_scope (may be NULL) is called for each top scope that holds memory on the device. */
pool_status pool_breakdown(int device, pool_breakdown_t *out, pool_usage_callback each_scope, void *user);
/* JSON text, to be given to pool_snapshot_free. */
pool_status pool_snapshot(char **json);
void pool_snapshot_free(char *json);
#ifdef __cplusplus
}
#endif

/* Under CUDA_API_PER_THREAD_DEFAULT_STREAM each call above that takes a stream maps 0 to the per-thread handle. */
#endif
