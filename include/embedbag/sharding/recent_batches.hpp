// The batches of a sharded collection's recent lookups, kept so that their updates need not route them again.
#pragma once

#include <embedbag/ops/sort_batch.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Only the first few lookups after a backward pass are kept, so a model that is not being trained pays nothing.
/// note_lookup() and claim() must follow an agreement, which keeps the choice of slots the same on all ranks.
struct recent_batches {
  static constexpr int slots = 4;
  /// The vote of a rank that keeps no batches. Then none does.
  static constexpr std::uint32_t keeps_none = ~0U;

  batch_store<memory::host> kept[slots] = {};
  std::int64_t filled_at[slots] = {};  // zero once a backward pass has used the slot
  std::int64_t clock = 0;
  int lookups_left = 0;

  batch_store<memory::host>& next() { return kept[next_slot()]; }

  void note_lookup() {
    const auto slot = next_slot();
    filled_at[slot] = ++clock;
    --lookups_left;
  }

  /// `votes` has a bit for each slot that some rank's batch differs from. Returns another slot's batch, or null.
  const kept_batch* claim(std::uint32_t votes) {
    lookups_left = votes == keeps_none ? 0 : slots;
    const int slot = std::countr_one(votes);
    if (slot >= slots) return nullptr;
    filled_at[slot] = 0;
    return &kept[slot];
  }

 private:
  std::int64_t next_slot() const { return std::min_element(filled_at, filled_at + slots) - filled_at; }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
