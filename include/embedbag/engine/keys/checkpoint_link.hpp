// What a dynamic table remembers for its next delta.
#pragma once

#include <embedbag/engine/keys/record_passes.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct checkpoint_mark {
  std::uint64_t id = 0;     // zero for none
  std::int64_t number = 0;  // the number of deltas since the full checkpoint
  bool with_optimizer = false;
};

/// The checkpoint that a table last saved or loaded, and what has happened since.
struct checkpoint_link : checkpoint_mark {
  std::uint64_t state_token = 0;  // of the optimizer state in the checkpoint; zero if that is the initial state
  bool changed_since = false;
  removed_keys removed = {};
  /// The ids of the chain's files, from the full checkpoint on. The last is added only when a delta follows it.
  std::vector<std::uint64_t> chain = {};
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
