#include "cupy_accounts.hpp"

#include <algorithm>
#include <array>

#include "bridge.hpp"

namespace {

std::array<Account, 128> accounts;

}  // namespace

Account *Account::of(int device) { return static_cast<size_t>(device) < accounts.size() ? &accounts[device] : nullptr; }

bool Account::charge(size_t size) {
  const size_t limit = limit_;
  size_t before = used_;
  do {
    if (size > limit || before > limit - size) return false;
  } while (!used_.compare_exchange_weak(before, before + size));
  return true;
}

void Account::raise_peak() {
  const size_t now = used_;
  for (size_t peak = peak_; peak < now && !peak_.compare_exchange_weak(peak, now);) {
  }
}

BRIDGE_EXPORT size_t cupy_used_bytes(int device) {
  const Account *account = Account::of(device);
  return account ? account->used() : 0;
}

// What CuPy has freed since its peak, as far as the pool still has that much in its cache.
BRIDGE_EXPORT size_t cupy_free_bytes(int device) {
  const Account *account = Account::of(device);
  pool_stats_t stats;
  if (!account || pool_kind_stats(POOL_KIND_DEVICE, device, &stats) != POOL_SUCCESS) return 0;
  const size_t used = account->used(), peak = account->peak();
  return peak > used ? std::min<size_t>(peak - used, stats.cached_bytes) : 0;
}

BRIDGE_EXPORT void cupy_reset_peak(int device) {
  if (Account *account = Account::of(device)) account->reset_peak();
}

BRIDGE_EXPORT void cupy_set_limit(int device, size_t limit) {
  if (Account *account = Account::of(device)) account->set_limit(limit);
}
