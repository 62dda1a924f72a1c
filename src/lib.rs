//! A caching allocator for CUDA memory.
