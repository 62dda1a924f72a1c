// The random test's blocks that another process has open, and the other's blocks that are open here.
#pragma once

#include <vector>

#include "partner.hpp"
#include "support/dice.hpp"

class Loans {
 public:
  explicit Loans(Partner &partner) : partner(partner) {}

  // The block must be live, and of device 0. It may be freed while it is lent.
  void lend(Dice &dice, void *block, size_t size) {
    const void *const segment = query(block).segment;
    const bool is_uncached = getenv("CUDAPOOL_DISABLE");
    // The driver keeps a freed allocation's bytes for an importer only if that fills its 2 MiB.
    if (size < 2 * MiB && (segment == block || is_uncached)) return;
    // A stream-ordered block is then the driver's own, which cannot be exported.
    if (is_uncached && !segment) return;
    if (loans.size() == most) end_one(dice);
    Partner::Handle handle = {dice.one_in(2), {}};
    OK(handle.name(block));
    loans.push_back({static_cast<char *>(block), partner.open(handle), size});
    CHECK(loans.back().there);
    made++;
  }

  // Once the driver has had a block back, its addresses may return with other bytes behind them. So the bytes decide.
  void check_is_not_lent(void *block, size_t size, cu::Stream stream) {
    for (const Loan &loan : loans) {
      char *const common = std::max(loan.here, static_cast<char *>(block));
      if (common >= std::min(loan.here + loan.size, static_cast<char *>(block) + size)) continue;
      const auto partner_sees = [&](int value) {
        fill(common, value, 1, stream);
        OK(cu::StreamSynchronize(stream));
        return partner.finds(loan.there + (common - loan.here), value);
      };
      CHECK(!partner_sees(1) || !partner_sees(2));
    }
  }

  // Device 0 must be current.
  void borrow(Dice &dice) {
    if (offers.size() < most) offers.push_back(partner.offer(dice.size(23), dice.one_in(2), dice.one_in(2)));
    if (imports.size() == most) close_import(dice);
    OK(offers[dice.below(offers.size())].open(&imports.emplace_back()));
    CHECK(holds(imports.back(), Partner::stamp, 1));
  }

  void end_one(Dice &dice) {
    if (loans.empty()) return;
    std::swap(loans[dice.below(loans.size())], loans.back());
    partner.close(loans.back().there);
    loans.pop_back();
  }

  void end_all(Dice &dice) {
    while (!loans.empty()) end_one(dice);
    while (!imports.empty()) close_import(dice);
  }

  uint64_t made = 0;

 private:
  static constexpr size_t most = 8;

  struct Loan {
    char *here, *there;
    size_t size;
  };

  void close_import(Dice &dice) {
    std::swap(imports[dice.below(imports.size())], imports.back());
    OK(pool_ipc_close(imports.back()));
    imports.pop_back();
  }

  Partner &partner;
  std::vector<Loan> loans;
  std::vector<Partner::Handle> offers;
  std::vector<void *> imports;
};
