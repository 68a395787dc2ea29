// Asks the system for the pages of a mapped file that a batch will read, without waiting for them.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/io/system/system.hpp>
#include <embedbag/seam/arguments.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// Implements page_request. It is safe on offsets and ids that have not been checked.
inline void advise_rows(const feature_base& feature, const void* data, std::int64_t pitch, std::int64_t bytes) {
  const std::uint64_t page = page_bytes();
  const range all = feature.bags.positions(0, feature.bags.count);
  address_range last;
  for (std::int64_t position = all.begin; position < all.end; ++position) {
    const std::int64_t id = feature.bags.ids[position];
    if (!feature.is_row(id)) continue;
    const char* const row = static_cast<const char*>(data) + id * pitch;
    const address_range wanted = address_range::of(row, bytes);
    if (wanted.begin >= last.begin && wanted.end <= last.end) continue;
    last = {wanted.begin / page * page, (wanted.end + page - 1) / page * page};
    advise_will_need(const_cast<char*>(row) - wanted.begin % page, static_cast<std::size_t>(last.end - last.begin));
  }
}

struct advise_batch {
  static void run(backend::host& cpu, const batch_call& arguments);
};

}  // namespace EMBEDBAG_DETAIL

/// Starts reading from disk the rows that a later lookup of this batch will need, and returns without waiting. The
/// model is a view of a tensor_file, or a collection_view of such views. Throws as lookup() does on a bad shape. Bad
/// ids and offsets are not reported until the lookup.
template <model_like Model, collection_batch Batch>
EMBEDBAG_API void prefetch_batch(backend::host& cpu, const Model& model, const Batch& batch) {
  static_assert(!detail::may_have_keys<const Model> && !paged_layout<detail::layout_of<Model>>,
                "only plain static tables are read from files in place");
  detail::entry<detail::advise_batch>()(cpu, detail::describe_call<backend::host>(model, batch));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
