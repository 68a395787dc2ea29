// How a CUDA graph learns that a table has changed since it was captured.
#pragma once

#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/core/graph_guard.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A template, so that only files that launch it compile it.
template <class Guard>
struct refuse_if_stale {
  const std::uint32_t* is_stale;
  fault_site site;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t /*index*/) const {
    if (load_shared(*is_stale) != 0) faults.report({fault_kind::stale_graph, site});
  }
};

/// Keeps alive the flags that one back end's graphs read, which must outlive the objects that they guard.
class staleness_flags {
 public:
  const std::uint32_t* of(const graph_guard& guard) {
    // Several threads may capture lookups in one table.
    static std::mutex making;
    const std::scoped_lock lock(making);
    if (guard.captured.get() == nullptr) {
      [[maybe_unused]] const gpu::allocating_beside_capture allowed;
      guard.captured = owned<captured_graphs>(new flag);
    }
    return kept_.insert(static_cast<const flag*>(guard.captured.get())->is_stale).first->get()->data();
  }

 private:
  using word = buffer<std::uint32_t, memory::pinned>;

  /// It shares its word with every back end that has captured the object.
  struct flag final : captured_graphs {
    std::shared_ptr<word> is_stale = std::make_shared<word>(uninitialized_buffer<std::uint32_t, memory::pinned>(1));

    flag() { *is_stale->data() = 0; }
    ~flag() override { *is_stale->data() = 1; }
  };
  std::set<std::shared_ptr<const word>> kept_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
