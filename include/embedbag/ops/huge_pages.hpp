// Moves the rows of a model into huge pages, whoever owns them.
#pragma once

#include <embedbag/model/model_ref.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

struct collapse_tables {
  static bool run(const model_ref& model);
};

}  // namespace EMBEDBAG_DETAIL

/// Moves every whole 2 MiB page inside a host model's rows into a huge page, and waits. Adjacent tables count as one
/// range. Contents and addresses never change, so other threads may keep reading.
///
/// Returns true if there is at least one such page and the system reports that all of them are now huge, which needs
/// Linux 6.1 or later. Throws if a view is invalid.
template <model_like Model>
EMBEDBAG_API bool move_to_huge_pages(const Model& model) {
  static_assert(!paged_layout<detail::layout_of<Model>>,
                "only their layout knows where paged rows lie: pass a plain view of the memory that holds them");
  static_assert(host_readable<typename Model::space_type>,
                "huge pages are the host's, and these rows are in a device's memory");
  return detail::entry<detail::collapse_tables>()(detail::ref_of(model));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
