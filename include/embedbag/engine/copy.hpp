// Copies models and slices between memory spaces.
#pragma once

#include <embedbag/engine/targets.hpp>
#include <embedbag/ops/copy.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void copy_tables::run(const model_ref& from, const model_ref& to, const any_space& space) {
  const table_list sources(from);
  const table_list targets(to);
  for (std::int64_t index = 0; index < sources.size(); ++index) {
    if (const table_part source = sources[index]; source.dynamic != nullptr) {
      targets[index].dynamic->copy_from(*source.dynamic);
    } else {
      copy_packed(space, targets[index].rows.data, footprint::of(source.rows));
    }
  }
}

inline std::int64_t count_used_slices::run(const any_slices& slices, const any_space& space) {
  require(check_slices("the gradient", slices, stacked_table_of(slices)));
  std::int64_t used = slices.capacity;
  if (slices.count != nullptr) copy_bytes(space, &used, slices.count, sizeof(used));
  if (used < 0 || used > slices.capacity)
    fail(describe(fault{.kind = fault_kind::slices_capacity, .value = used, .limit = slices.capacity}));
  return used;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
