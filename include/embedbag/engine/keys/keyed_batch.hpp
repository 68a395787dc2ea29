// Translates the keys of a call's features into row numbers, in scratch. They are then ordinary features.
#pragma once

#include <embedbag/core/trace.hpp>
#include <embedbag/engine/keys/find_keys.hpp>
#include <embedbag/engine/tables.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// How a call uses the back end's found_rows.
enum class key_hints : std::uint8_t { none, left, taken };

struct add_misses {
  shared_list<indexed_table> tables;
  const std::uint64_t* misses;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    if (misses[table] > 0 && tables[table].total_misses != nullptr && !faults.any())
      add_shared(*tables[table].total_misses, misses[table]);
  }
};

template <back_end Backend>
class keyed_batch {
 public:
  call<Backend>& work;

  const table_list& parts;

  keyed_batch(call<Backend>& current, const table_list& tables, key_hints hints = key_hints::none)
      : work(current), parts(tables), hints_(hints) {}

  /// Checks the offsets of `features`, whose shapes have been checked, and finds their keys.
  status find(feature_list features, static_ids others = static_ids::unchecked) {
    tables_ = work.list(parts.size(), [&](std::int64_t index) {
      const table_part part = parts[index];
      work.guard_graph(part.graphs(), part.site);
      return indexed_table{part.map(), part.site, part.rows.rows};
    });
    range positions;
    features_ = work.share(features.size(), [&](std::int64_t index) {
      feature_base feature = features[index];
      if (!feature.shares_ids) positions = {positions.end, positions.end + feature.bags.ids.size};
      feature.first_position = positions.begin;
      return feature;
    });
    return find_among(positions.end, others);
  }

  /// A copy of every table() as it is now, for kernels.
  EMBEDBAG_APART shared_list<indexed_table> shared_tables() {
    return work.share(tables_.size(), [&](std::int64_t index) { return tables_[index]; });
  }

  template <class Pass>
  void run(const Pass& pass, const shared_list<indexed_table>& tables) {
    using spans = for_each_span<Pass>;
    // The back end treats a block as a row of this many columns, to estimate its work and to choose its lanes.
    constexpr std::int64_t block_work = 16 * spans::block_ids;
    work.primitives.for_each_row(ceil_div(positions_, spans::block_ids), block_work,
                                 spans{features_, tables, rows_, work.faults, pass});
  }

  /// Adds what find() missed to the tables' counters, unless the call fails.
  void count_misses() {
    if (!all_found_) work.primitives.for_each(tables_.size(), add_misses{found_in_, misses_, work.faults});
  }

  indexed_table& table(std::int64_t index) { return tables_[index]; }
  std::int64_t positions() const { return positions_; }
  /// Some of the key_record flags that every found key has.
  std::uint64_t common_flags() const { return common_flags_; }
  const std::uint64_t* misses() const { return misses_; }
  /// For each position in the whole call: its row, 0 for the default row, or `skipped`.
  const std::int32_t* rows() const { return rows_; }

  /// Puts row numbers in place of the keys that find() was given, and points the features at the rows as they are now.
  void rewrite(feature_list features) const {
    for (std::int64_t index = 0; any_feature & feature : features) {
      const std::int64_t first_position = features_.peek(index++).first_position;
      const indexed_table& found_in = tables_[feature.table_index];
      if (found_in.ids_are_rows()) continue;
      feature.table = parts[feature.table_index].rows;
      feature.rows = found_in.rows;
      feature.has_default_row = true;
      feature.bags.ids = {rows_ + first_position, feature.bags.ids.size, index_type::int32};
      feature.bags.padded = feature.bags.padded || !all_found_;
      feature.bags.padding_id = skipped;
      feature.bags.on_bad_id = bad_id::error;
    }
  }

 private:
  /// A hash of the tables and of a few of the keys, which is enough to tell a step's batches apart.
  std::uint64_t name() const {
    std::uint64_t hash = 0;
    for (std::int64_t index = 0; index < features_.size(); ++index) {
      const feature_base& feature = features_.peek(index);
      hash = scramble(hash + reinterpret_cast<std::uintptr_t>(parts[feature.table_index].dynamic));
      const range own = feature.bags.positions(0, feature.bags.count);
      for (std::int64_t at = own.begin; at < own.end; at += own.size() / 16 + 7)
        hash = 3 * hash + static_cast<std::uint64_t>(feature.bags.ids[at]);
    }
    return hash;
  }

  status find_among(std::int64_t positions, static_ids others) {
    require_groupable(positions, "ids in the batch");
    positions_ = positions;
    misses_ = work.template scratch<std::uint64_t>(tables_.size());
    work.primitives.check_bags(features_, work.faults);
    EMBEDBAG_TRY(work.primitives.take_fault());

    const trace_scope scope(work.backend, "find");
    const std::int32_t* hints = nullptr;
    if constexpr (is_synchronous<Backend>) {
      if (hints_ == key_hints::left) rows_ = work.primitives.found().add(name(), positions_);
      if (hints_ == key_hints::taken) hints = work.primitives.found().find(name(), positions_);
    }
    if (rows_ == nullptr) rows_ = work.template scratch<std::int32_t>(positions_);
    std::uint32_t lacking_flags = hints != nullptr ? 0 : ~0U;
    work.primitives.for_each(positions_, fill_with<std::int32_t>{rows_, skipped});
    work.primitives.for_each(tables_.size(), fill_with<std::uint64_t>{misses_, 0});
    found_in_ = shared_tables();
    run(find_keys{misses_, others, work.faults, hints, &lacking_flags}, found_in_);
    common_flags_ = std::uint64_t{~lacking_flags} << 32U & key_record::flags;
    if constexpr (is_synchronous<Backend>) {
      all_found_ = true;
      for (std::int64_t index = 0; index < tables_.size(); ++index) all_found_ = all_found_ && misses_[index] == 0;
    }
    return work.primitives.take_fault();
  }

  key_hints hints_;
  std::uint64_t common_flags_ = 0;
  array_view<indexed_table> tables_;
  shared_list<feature_base> features_ = {};
  shared_list<indexed_table> found_in_ = {};
  std::int64_t positions_ = 0;
  std::int32_t* rows_ = nullptr;
  std::uint64_t* misses_ = nullptr;
  bool all_found_ = false;
};

/// Puts row numbers in place of any keys, and returns keyed_batch::common_flags().
template <back_end Backend>
std::uint64_t find_rows_of(call<Backend>& work, const table_list& tables, feature_list features,
                           key_hints hints = key_hints::taken) {
  if (!tables.model.may_have_keys) return 0;
  keyed_batch keyed(work, tables, hints);
  require(keyed.find(features));
  keyed.rewrite(features);
  return keyed.common_flags();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
