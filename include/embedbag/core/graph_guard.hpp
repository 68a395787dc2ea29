// A CUDA graph replays the addresses and sizes that its calls saw during capture. An object whose addresses or sizes
// can change holds a guard, which tells such a graph that it is stale.
#pragma once

#include <embedbag/core/entry.hpp>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Destroying this marks the captured graphs as stale. Replays that are already queued may or may not see the mark.
class captured_graphs {
 public:
  virtual ~captured_graphs() = default;
};

struct graph_guard {
  /// Null until the first capture.
  mutable owned<captured_graphs> captured = owned<captured_graphs>();

  void expire() { captured = owned<captured_graphs>(); }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
