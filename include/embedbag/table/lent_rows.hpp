// The rows of a published table that its user could have written directly.
#pragma once

#include <embedbag/core/atomic.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Handing out a writable pointer counts as a write. It is in host memory wherever the rows are, and any number of
/// threads may use it at once, since they may only be reading.
struct lent_rows {
  std::uint32_t* lent_bits = nullptr;
  std::int64_t lent_bit_count = 0;  // zero until the table is published
  std::uint32_t all_are_lent = 0;

  void lend(std::int64_t row) const {
    if (row >= 0 && row < lent_bit_count) set_shared_bits(lent_bits[row / 32], 1U << row % 32);
  }

  void lend_all() {
    if (load_shared(all_are_lent) == 0) store_shared(all_are_lent, 1U);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
