// Says whether a stream's capture is still open, without touching the stream's handle, which may be dead by then.
#pragma once

#include <cudapool.h>

#include <cstdint>

// A number for the capture that `stream` is in, or 0 if it cannot be watched. The device's primary context must be
// current.
uint32_t watch_capture(int device, CUstream_st *stream);

// Whether that capture is open, and the watched handle means the same stream on this thread.
bool is_capture_open(uint32_t watch);
