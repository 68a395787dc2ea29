// Inserts the keys that a batch missed. The changes to all tables are planned before any is applied.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/admission.hpp>
#include <embedbag/engine/keys/eviction.hpp>
#include <embedbag/engine/keys/keyed_batch.hpp>
#include <embedbag/seam/fill_kernels.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

enum class insertion_kind : std::uint8_t {
  lookup,       // keys may be deferred or refused, and new rows are initialised
  assignment,   // all keys get a row or the call fails, and the caller fills them
  restoration,  // the same, but the clock does not advance, and the caller sets their usage
};

/// Lists the keys that were missed, in any order, and pins the rows that were found.
struct gather_misses {
  std::uint64_t* gathered;  // by table

  EMBEDBAG_INLINE void operator()(const key_span& span) const {
    if (span.table.missed_keys == nullptr) return;
    const bag_arrays& bags = span.feature.bags;
    std::uint64_t count = 0;
    for (std::int64_t at = span.begin; at < span.end; at += span.step) {
      const std::int32_t row = span.rows[at];
      if (row > 0 && span.table.pinned.slots != nullptr) span.table.pinned.pin(row);
      if (row <= 0 && !bags.is_padding(bags.ids[at])) ++count;
    }
    if (count == 0) return;
    std::uint64_t place = add_shared(gathered[span.feature.table_index], count);
    for (std::int64_t at = span.begin; at < span.end; at += span.step) {
      if (span.rows[at] <= 0 && !bags.is_padding(bags.ids[at])) span.table.missed_keys[place++] = bags.ids[at];
    }
  }
};

struct use_rows {
  EMBEDBAG_INLINE void operator()(const key_span& span) const {
    const std::int64_t now = span.table.now;
    if (now == 0) return;
    // Local copies, which the stores to the records cannot alias.
    key_record* const records = span.table.index.records;
    const std::int64_t most_repeats = span.table.most_repeats;
    const key_span own = span;
    std::uint64_t unused = 0;
    for (std::int64_t at = own.begin; at < own.end; at += own.step)
      prefetch_lines<1>(records + larger(own.rows[at], 0));
    for (std::int64_t at = own.begin; at < own.end; at += own.step) {
      const std::int32_t row = own.rows[at];
      if (row <= 0) continue;
      if (!(most_repeats == 0 ? records[row].use_once(now, unused) : records[row].use_again(now, most_repeats)))
        own.table.index.changes.mark(row);
    }
  }
};

struct planned_insertion {
  key_change change = {};
  sightings sketch = {};
  std::int64_t deferred = 0;
  std::int64_t refused = 0;
};

template <back_end Backend>
planned_insertion plan_insertion(call<Backend>& work, dynamic_rows& table, const indexed_table& missed,
                                 std::int64_t count, insertion_kind kind) {
  key_store& store = table.store;
  const distinct_keys seen = distinct(work, {missed.missed_keys, count});
  planned_insertion plan = {.change = {.leaving = {},
                                       .keys = missed.missed_keys,
                                       .arriving = seen.positions,
                                       .keeps_leaving = store.options.keep_evicted}};
  key_change& change = plan.change;
  if (kind == insertion_kind::lookup && store.options.admit_after > 1) {
    plan.sketch = count_sightings(work, store, change.keys, seen);
    change.arriving = selected(work, seen.positions, plan.sketch);
    plan.deferred = seen.positions.size - change.arriving.size;
  }
  if (const std::int64_t excess = store.size_after(change) - store.capacity(); excess > 0) {
    const bool evicts = store.options.on_full != when_full::error;
    if (evicts) change.leaving = choose_evictions(work, store, missed.pinned, excess);
    plan.refused = excess - change.leaving.size;
    if (plan.refused > 0 && (!evicts || kind != insertion_kind::lookup)) {
      fail(located(missed.site,
                   {errc::too_large,
                    {change.arriving.size, " new keys do not fit: the table has ", store.size(), " of its capacity of ",
                     store.capacity(), evicts ? ", and too many are in flight" : ", and on_full evicts none"}}));
    }
    change.arriving.size -= plan.refused;
  }
  table.prepare(work, change);
  return plan;
}

/// Lists the keys that each table missed. `misses` has the count for each table. In tables that may have to evict, it
/// also pins the rows that the batch uses. Returns false if there are no keys to list.
template <back_end Backend>
bool list_misses(keyed_batch<Backend>& keyed, const std::uint64_t* misses) {
  const table_list& parts = keyed.parts;
  call<Backend>& work = keyed.work;
  bool any_missed = false;
  pinned_rows pinned;
  for (std::int64_t index = 0; index < parts.size(); ++index) {
    const auto missed = static_cast<std::int64_t>(misses[index]);
    if (missed == 0 || !parts[index].takes_keys()) continue;
    any_missed = true;
    const auto& store = parts[index].dynamic->store;
    keyed.table(index).missed_keys = work.template scratch<std::int64_t>(missed);
    if (store.options.on_full == when_full::error || store.size() + missed <= store.capacity()) continue;
    if (pinned.slots == nullptr) {
      const std::int64_t slots = std::int64_t{2} << bit_width(keyed.positions());
      pinned = {work.template scratch<std::uint64_t>(slots), static_cast<std::uint64_t>(slots - 1)};
      work.primitives.for_each(slots, fill_with<std::uint64_t>{pinned.slots, 0});
    }
    keyed.table(index).pinned = {pinned.slots, pinned.mask, static_cast<std::uint64_t>(index)};
  }
  if (!any_missed) return false;
  auto* const gathered = work.template scratch<std::uint64_t>(parts.size());
  work.primitives.for_each(parts.size(), fill_with<std::uint64_t>{gathered, 0});
  keyed.run(gather_misses{gathered}, keyed.shared_tables());
  return true;
}

/// Inserts as many as it can of the keys that a find() missed, and records the call as a use of all the batch's keys.
/// The constructor checks and allocates, and changes nothing visible. make() cannot fail.
template <back_end Backend>
class key_insertion {
 public:
  key_insertion(keyed_batch<Backend>& keyed, insertion_kind kind)
      : scope_(keyed.work.backend, "insert"), keyed_(keyed), kind_(kind) {
    call<Backend>& work = keyed.work;
    const table_list& parts = keyed.parts;
    auto* const misses = work.template host_scratch<std::uint64_t>(parts.size());
    plans_ = work.list(parts.size(), [](std::int64_t /*index*/) { return planned_insertion{}; });
    work.backend.synchronize();
    copy_and_wait(work.backend, misses, keyed.misses(), parts.size());
    any_missed_ = list_misses(keyed, misses);
    for (std::int64_t index = 0; index < parts.size(); ++index) {
      const table_part part = parts[index];
      if (!part.takes_keys()) continue;
      const key_store& store = part.dynamic->store;
      if (store.clock == key_record::latest_time)
        fail(located(part.site, {errc::too_large, {"the table's clock has reached its limit of ", store.clock}}));
      indexed_table& table = keyed.table(index);
      if (misses[index] > 0)
        plans_[index] = plan_insertion(work, *part.dynamic, table, static_cast<std::int64_t>(misses[index]), kind);
      table.index = store.index_after(plans_[index].change);
      table.now = store.clock + 1;
      table.most_repeats = store.options.count_repeats ? keyed.positions() : 0;
    }
    shared_ = keyed.shared_tables();
  }

  /// Only a lookup initialises the new rows.
  void make(initialize_kernel<Backend> initialize = nullptr) {
    Backend& backend = keyed_.work.backend;
    for_each_table([&](std::int64_t index, dynamic_rows& table, const planned_insertion& plan) {
      key_store& store = table.store;
      const key_change& change = plan.change;
      if (kind_ != insertion_kind::restoration) ++store.clock;
      store.checkpoint.changed_since = true;
      store.make(backend, change);
      remember_sightings(backend, store, plan.sketch, plan.deferred);
      store.counters.inserts += change.arriving.size;
      store.counters.evictions += change.leaving.size;
      store.counters.refusals += plan.refused;
      keyed_.table(index).rows = store.rows().size;
      if (kind_ == insertion_kind::lookup)
        initialize(backend, table.stored_rows(), internals(table.new_rows),
                   {change.arriving.size, {}, change.new_rows, change.keys, change.arriving});
    });
    if (any_missed_) keyed_.run(find_keys{nullptr, static_ids::unchecked, keyed_.work.faults}, shared_);
    if (kind_ == insertion_kind::restoration) return;
    keyed_.run(use_rows{}, shared_);
    for_each_table([&](std::int64_t /*index*/, dynamic_rows& table, const planned_insertion& plan) {
      if (table.store.options.count_repeats)
        table.store.refresh_usage(backend, {plan.change.new_rows, plan.change.arriving.size});
      table.store.note_uses(backend, keyed_.positions() / plans_.size());
    });
    if (kind_ == insertion_kind::lookup) keyed_.count_misses();
  }

 private:
  template <std::invocable<std::int64_t, dynamic_rows&, const planned_insertion&> Function>
  void for_each_table(const Function& function) const {
    for (std::int64_t index = 0; index < plans_.size(); ++index) {
      if (const table_part part = keyed_.parts[index]; part.takes_keys()) function(index, *part.dynamic, plans_[index]);
    }
  }

  trace_scope scope_;
  keyed_batch<Backend>& keyed_;
  insertion_kind kind_;
  array_view<planned_insertion> plans_;
  shared_list<indexed_table> shared_ = {};
  bool any_missed_ = false;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
