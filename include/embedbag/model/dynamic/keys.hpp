// Finds, assigns and erases a dynamic table's keys in bulk. All but find_rows() wait for the device.
#pragma once

#include <embedbag/engine/convert.hpp>
#include <embedbag/model/dynamic/insertion.hpp>
#include <embedbag/model/dynamic/state.hpp>
#include <embedbag/model/dynamic_calls.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

namespace detail {

/// The checked feature that looks each key up alone.
template <back_end Backend, integer_array Keys>
auto keys_feature(const Keys& keys) {
  const auto feature = ids_feature<Backend>("keys", keys, 0, {});
  require_groupable(feature.bags.ids.size, "keys");
  return feature;
}

struct note_found {
  const std::int32_t* rows;
  std::uint8_t* found;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const { found[position] = rows[position] > 0 ? 1 : 0; }
};

struct was_found {
  const std::int32_t* rows;

  EMBEDBAG_INLINE bool operator()(std::int32_t position) const { return rows[position] > 0; }
};

template <class Values, class Table>
struct encode_keyed_row {
  Values values;
  Table table;
  item_list positions;
  const std::int32_t* rows;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    convert_row(team, values, positions[item], table, rows[positions[item]]);
  }
};

}  // namespace detail

/// Copies the row of each key to `values`, and sets `found` to 1, or else to 0 and the row to zeros or the default
/// row, as on_miss says. Like lookup() it only reads, but it counts no misses.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys, matrix_like Values>
void find_rows(Backend& backend, const dynamic_table<Layout, Space>& table, const Keys& keys, Values&& values,
               array_view<std::uint8_t, typename Backend::space_type> found) {
  const auto batch = detail::access::make<bags<typename Backend::space_type>>(detail::keys_feature<Backend>(keys).bags);
  const auto features = detail::checked_keyed_lookup<Backend>(table, batch, values, pooling::none{});
  detail::require(detail::check_array("found", found.data(), found.size()));
  if (found.size() != batch.id_count()) {
    detail::fail(errc::bad_shape, {"found has ", found.size(), " values, but there are ", batch.id_count(), " keys"});
  }
  detail::call work(backend);
  detail::keyed_batch keyed(work, detail::sole_part(table), features);
  keyed.find();
  detail::primitives_of(backend).for_each(found.size(), detail::note_found{keyed.rows(), found.data()});
  detail::require(detail::look_up(backend, keyed.by_row(features)));
}

/// Encodes row i of `values` as the row of keys[i]; of repeated keys, the last counts. It is a use of each, and inserts
/// the new ones with no wait for admission. Throws errc::too_large if eviction cannot make room for them all, or
/// errc::bad_value if a row cannot be quantised, and then changes nothing.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys, matrix_like Values>
void assign_rows(Backend& backend, dynamic_table<Layout, Space>& table, const Keys& keys, const Values& values) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  auto source = detail::readable<Backend>(detail::as_table(values.view()));
  const auto feature = detail::keys_feature<Backend>(keys);
  detail::require(
      detail::check_matrix("values", detail::any_matrix::of(values.view()), feature.bags.ids.size, table.dim()));
  detail::require(detail::check_apart("the table", detail::footprint::of(table.stored_rows()), "values",
                                      detail::footprint::of(source)));

  detail::call work(backend);
  if constexpr (!trainable_layout<Layout>) {
    detail::primitives_of(backend).for_each_row(
        source.rows(), source.dim(), detail::check_encodable<decltype(source), Layout>{source, Layout{}, work.faults});
    work.stop_on_fault();
  }
  const detail::item_list positions = detail::distinct(work, feature.bags.ids).positions;
  detail::keyed_batch keyed(work, detail::sole_part(table), detail::list_of_one(feature));
  keyed.find();
  detail::insert_missed<detail::insertion_kind::assignment>(keyed, detail::sole_part(table));
  auto target = table.stored_rows();
  detail::primitives_of(backend).for_each_row(
      positions.size, table.dim(),
      detail::encode_keyed_row<decltype(source), decltype(target)>{source, target, positions, keyed.rows()});
}

/// Removes those of the keys that the table has, and returns their number. Their rows are kept for new keys.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys>
std::int64_t erase_keys(Backend& backend, dynamic_table<Layout, Space>& table, const Keys& keys) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  const auto feature = detail::keys_feature<Backend>(keys);
  detail::call work(backend);
  const detail::item_list positions = detail::distinct(work, feature.bags.ids).positions;
  detail::keyed_batch keyed(work, detail::sole_part(table), detail::list_of_one(feature));
  keyed.find();
  const detail::item_list found = detail::selected(work, positions, detail::was_found{keyed.rows()});
  detail::key_change change = {detail::picked(work, {keyed.rows(), feature.bags.ids.size}, found)};
  table.prepare(work, change);
  table.store().make(backend, change);
  return found.size;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
