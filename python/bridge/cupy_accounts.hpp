// CuPy's share of each device's pool: its figures and its limit leave out the pool's other users.
#pragma once

#include <atomic>
#include <cstddef>

class Account {
 public:
  // Null for a device that the bridge does not serve.
  static Account *of(int device);

  // False if that would pass the limit.
  bool charge(size_t size);
  void refund(size_t size) { used_ -= size; }
  // Call it once a charge has been met with memory.
  void raise_peak();

  size_t used() const { return used_; }
  size_t peak() const { return peak_; }
  void reset_peak() { peak_ = used(); }
  void set_limit(size_t limit) { limit_ = limit; }

 private:
  std::atomic<size_t> used_ = 0;
  std::atomic<size_t> peak_ = 0;
  // CuPy cannot tell its limit before the driver has started. So the first request is refused, and Python then asks.
  std::atomic<size_t> limit_ = 0;
};
