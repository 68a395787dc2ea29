// The calls that a dynamic table and a mixed collection share. `parts` is a lazy_list of table_part, `features` one
// of checked features whose ids are keys, and feature f reads parts[table_of(f)].
#pragma once

#include <embedbag/engine/lookup.hpp>
#include <embedbag/engine/renorm.hpp>
#include <embedbag/engine/targets.hpp>
#include <embedbag/engine/update.hpp>
#include <embedbag/model/dynamic/insertion.hpp>
#include <embedbag/model/dynamic/keyed_batch.hpp>
#include <embedbag/model/dynamic/state.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <back_end Backend, class Parts, class Features, class TableOf = first_table>
void look_up_known(call<Backend>& work, const Parts& parts, const Features& features, const TableOf& table_of = {}) {
  keyed_batch keyed(work, parts, features, table_of);
  keyed.find();
  require(look_up(work.backend, keyed.by_row(features)));
  keyed.count_misses();
}

template <back_end Backend, class Parts, class Features, class TableOf = first_table>
void look_up_inserting(call<Backend>& work, const Parts& parts, const Features& features,
                       const TableOf& table_of = {}) {
  static_assert(trainable_layout<layout_of<typename item_of<Features>::table_type>>,
                "a quantised table cannot make rows of its own: fill it with assign_rows(), and read it with lookup()");
  keyed_batch keyed(work, parts, features, table_of);
  keyed.find(static_ids::checked);
  insert_missed<insertion_kind::lookup>(keyed, parts);
  require(look_up(work.backend, keyed.by_row(features)));
}

/// A call's tables, stacked by the rows that they have now, so that a sort passes over no bits of unused capacity.
template <class Parts>
class stacked_parts {
 public:
  const Parts& parts;

  template <back_end Backend>
  stacked_parts(call<Backend>& work, const Parts& tables)
      : parts(tables), first_stacked_rows_(work.template host_scratch<std::int64_t>(parts.size() + 1)) {
    first_stacked_rows_[0] = 0;
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      first_stacked_rows_[index + 1] = first_stacked_rows_[index] + parts[index].rows.rows();
    }
  }

  const std::int64_t* first_stacked_rows() const { return first_stacked_rows_; }
  std::int64_t stacked_rows() const { return first_stacked_rows_[parts.size()]; }

  /// The lazy_list of their stacked_table.
  auto keys() const {
    return lazy_list{parts.count, [this](std::int64_t index) {
                       const auto part = parts[index];
                       stacked_table made = {first_stacked_rows_[index], part.rows.rows(), part.rows.dim(), part.site};
                       if (part.dynamic != nullptr) {
                         made.names = {&part.dynamic->store().index().records->key,
                                       sizeof(key_record) / sizeof(std::int64_t)};
                       }
                       return made;
                     }};
  }

  auto views() const {
    return [this](std::int64_t index) { return parts[index].rows; };
  }

  /// What the kernel that comes before a write needs of a table.
  written_rows written(std::int64_t index) const {
    const auto part = parts[index];
    return {keys()[index], part.takes_keys() ? part.dynamic->store().index().records : nullptr};
  }

  void note_change() const {
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      if (parts[index].takes_keys()) parts[index].dynamic->store().checkpoint.changed_since = true;
    }
  }

 private:
  std::int64_t* first_stacked_rows_;
};

template <floating_element Gradient, back_end Backend, class Parts, class Features, class TableOf>
auto keyed_gradients(call<Backend>& work, const stacked_parts<Parts>& stacked, const Features& features,
                     const TableOf& table_of, const backward_options<typename Backend::space_type>& options) {
  keyed_batch keyed(work, stacked.parts, features, table_of);
  keyed.find();
  return gradients_of<Gradient>(work, keyed.by_row(features, stacked.first_stacked_rows()), stacked.stacked_rows(),
                                options);
}

struct table_of_run {
  shared_list<stacked_table> tables;
  const std::int64_t* run_rows;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t run) const { return table_of_row(tables, run_rows[run]); }
};

struct name_of_run {
  table_of_run table_of;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t run) const {
    const stacked_table& table = table_of.tables[table_of(run)];
    return table.names(table_of.run_rows[run] - table.first_stacked_row);
  }
};

struct note_place {
  item_list order;
  std::int32_t* places;

  EMBEDBAG_INLINE void operator()(std::int64_t place) const { places[order[place]] = static_cast<std::int32_t>(place); }
};

/// Runs come in the order of rows, which is an accident of history, so the slices are put in that of their keys.
template <back_end Backend, class Parts, class Gradients, slices_like Slices>
void write_slices_by_key(call<Backend>& work, const stacked_parts<Parts>& stacked, const Gradients& gradients,
                         Slices* slices) {
  const auto keys = stacked.keys();
  const table_of_run tables = {work.share(keys.size(), keys.make), gradients.runs.ids};
  item_list order = sorted_by(work, {nullptr, wait_for(work, gradients.runs.count)}, name_of_run{tables});
  if (keys.size() > 1) order = sorted_by(work, order, tables);
  auto* const places = work.template scratch<std::int32_t>(order.size);
  work.primitives.for_each(order.size, note_place{order, places});
  write_slices(work, gradients, keys, slices, places);
}

template <floating_element Gradient, back_end Backend, class Parts, class Features, slices_like Slices,
          class TableOf = first_table>
void backward_by_key(call<Backend>& work, const Parts& parts, const Features& features, Slices* slices,
                     const backward_options<typename Backend::space_type>& options, const TableOf& table_of = {}) {
  const stacked_parts stacked(work, parts);
  write_slices_by_key(work, stacked, keyed_gradients<Gradient>(work, stacked, features, table_of, options), slices);
}

/// step_optimizer(), with the state of dynamic tables grown and made ready.
template <back_end Backend, class Gradients, update_rule Rule, memory_space Space, class Parts,
          class WholeRowsOf = all_columns_here, std::invocable BeforeWriting = do_nothing>
void step_by_key(call<Backend>& work, const Gradients& gradients, optimizer::basic<Rule, Space>& optimizer,
                 const stacked_parts<Parts>& stacked, const WholeRowsOf& whole_rows_of = {},
                 const BeforeWriting& before_writing = {}) {
  const Parts& parts = stacked.parts;
  bool any_dynamic = false;
  const auto written = work.share(parts.size(), [&](std::int64_t index) {
    written_rows made = stacked.written(index);
    if (made.records == nullptr) return made;
    any_dynamic = true;
    const auto state = state_for(optimizer, index);
    state.prepare(work.backend, *parts[index].dynamic, made.site);
    made.state = state.values();
    made.state_width = state.width;
    return made;
  });
  step_optimizer(work, gradients, optimizer, stacked.keys(), stacked.views(), whole_rows_of, [&] {
    before_writing();
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      if (parts[index].takes_keys()) state_for(optimizer, index).adopt(work.backend, *parts[index].dynamic);
    }
    stacked.note_change();
    if (any_dynamic) work.primitives.for_each(gradients.runs.capacity, ready_run{written, gradients.runs, work.faults});
  });
}

template <floating_element Gradient, back_end Backend, update_rule Rule, memory_space Space, class Parts,
          class Features, class TableOf = first_table>
void update_by_key(call<Backend>& work, optimizer::basic<Rule, Space>& optimizer, const Parts& parts,
                   const Features& features, const backward_update_options<typename Backend::space_type>& options,
                   const TableOf& table_of = {}) {
  const stacked_parts stacked(work, parts);
  const auto gradients = keyed_gradients<Gradient>(work, stacked, features, table_of, for_backward(options));
  const trace_scope scope(work.backend, "update");
  step_by_key(work, adjusted_gradients(work, gradients, stacked.keys(), for_update(options)), optimizer, stacked);
}

/// `slices` has one for each table.
template <back_end Backend, class Parts, slices_like Slices>
auto keyed_gradients_of_slices(call<Backend>& work, const stacked_parts<Parts>& stacked, const Slices* slices) {
  const Parts& parts = stacked.parts;
  const auto given = slices_features(work, stacked.keys(), slices);
  const lazy_list trained{parts.count, [&](std::int64_t index) {
                            auto feature = given[index];
                            if (parts[index].frozen) feature.first_stacked_row = skipped;
                            return feature;
                          }};
  for (std::int64_t index = 0; index < parts.size(); ++index) {
    require(located(parts[index].site, check_apart("the table", footprint::of(parts[index].rows), "the gradient",
                                                   footprint::of(given[index].matrix))));
  }
  return keyed_gradients<value_of<Slices>>(work, stacked, trained, [](std::int64_t index) { return index; }, {});
}

template <back_end Backend, update_rule Rule, memory_space Space, class Parts, slices_like Slices>
void update_from_slices(call<Backend>& work, optimizer::basic<Rule, Space>& optimizer, const Parts& parts,
                        const Slices* slices, const update_options& options) {
  const stacked_parts stacked(work, parts);
  const auto gradients = keyed_gradients_of_slices(work, stacked, slices);
  const trace_scope scope(work.backend, "update");
  step_by_key(work, adjusted_gradients(work, gradients, stacked.keys(), options), optimizer, stacked);
}

template <back_end Backend, class Parts, class Features, memory_space Space, class TableOf = first_table>
void sort_by_key(call<Backend>& work, const Parts& parts, const Features& features, sorted_batch<Space>& sorted,
                 const TableOf& table_of = {}) {
  const stacked_parts stacked(work, parts);
  keyed_batch keyed(work, parts, features, table_of);
  keyed.find();
  sorted.sort(work.backend, keyed.by_row(features, stacked.first_stacked_rows()), stacked.stacked_rows());
}

struct mark_changed {
  shared_list<written_rows> tables;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(const key_span& span) const {
    key_record* const records = tables[span.feature.table].records;
    if (records == nullptr || faults.any()) return;
    for (std::int64_t at = span.begin; at < span.end; at += span.step) {
      if (span.rows[at] <= 0) continue;
      std::uint64_t& word = records[span.rows[at]].word;
      store_shared(word, load_shared(word) | key_record::changed);
    }
  }
};

template <back_end Backend, class Parts, class Features, class TableOf = first_table>
void renorm_by_key(call<Backend>& work, const Parts& parts, const Features& features, const renorm_options& options,
                   const TableOf& table_of = {}) {
  const stacked_parts stacked(work, parts);
  keyed_batch keyed(work, parts, features, table_of);
  keyed.find();
  const auto by_row = keyed.by_row(features, stacked.first_stacked_rows());
  const auto written = work.share(parts.size(), [&](std::int64_t index) { return stacked.written(index); });
  renorm_rows(work.backend, by_row, stacked.stacked_rows(), stacked.keys(), stacked.views(), options);
  stacked.note_change();
  keyed.run(mark_changed{written, work.faults}, keyed.tables_at_find());
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
