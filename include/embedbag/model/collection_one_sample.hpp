// The lookup of one sample on the host, where describing each feature would take longer than reading its rows.
#pragma once

#include <embedbag/core/bags.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/model/schema.hpp>
#include <embedbag/ops/lookup.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

inline constexpr std::int64_t most_one_sample_ids = 512;

/// Turns a sample's ids into rows of the stacked tables. False if an id or an offset is bad, or an id is in no bag.
inline bool stack_ids(const schema& described, const bag_arrays& batch, std::int64_t* rows) {
  std::int64_t position = 0;
  if (batch.start(0) != 0) return false;
  for (std::int64_t feature = 0; feature < batch.count; ++feature) {
    const range keys = described.feature_keys(feature);
    const std::int64_t end = batch.start(feature + 1);
    if (end < position || end > batch.ids.size) return false;
    for (; position < end; ++position) {
      const std::int64_t id = batch.ids[position];
      if (id < 0 || id >= keys.size() || batch.is_padding(id)) return false;
      rows[position] = keys.begin + id;
    }
  }
  return position == batch.ids.size;
}

/// If the tables are one stack and the features differ in nothing else, a sample is a batch on one table, with a bag
/// for each feature. False if it is not, or if anything is amiss: the general path then says what.
template <back_end Backend, class Table, class Element, memory_space Space>
bool look_up_one_sample(Backend& backend, const schema& described, const Table& stack, const bags<memory::host>& sample,
                        matrix_view<Element, Space> out) {
  bag_arrays batch = sample.arrays();
  if (batch.count != described.feature_count() || batch.ids.size > most_one_sample_ids || !check_bags(batch).ok() ||
      out.rows() != 1 || out.cols() != described.total_width() || !is_sound(footprint::of(any_matrix::of(out))) ||
      overlap(footprint::of(any_matrix::of(out)), footprint::of(batch.ids))) {
    return false;
  }
  std::int64_t rows[most_one_sample_ids];
  if (!stack_ids(described, batch, rows)) return false;
  batch.ids = {rows, batch.ids.size};
  batch.padded = false;
  const matrix_view<Element, Space> by_feature(out.data(), batch.count, stack.dim());
  return try_lookup(backend, stack, bags<memory::host>(batch), by_feature, described.feature(0).pooling).ok();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
