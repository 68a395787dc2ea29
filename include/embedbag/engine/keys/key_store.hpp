// A dynamic table's keys, with its clock, its counters and what it remembers for admission and for the next deltas.
#pragma once

#include <embedbag/engine/keys/checkpoint_link.hpp>
#include <embedbag/engine/keys/key_log.hpp>
#include <embedbag/engine/keys/key_rows.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class key_store : public key_rows {
 public:
  /// The number of calls so far that could insert.
  std::int64_t clock = 0;
  dynamic_counters counters;
  /// Read-only lookups add to this too, from any thread.
  growing_array<std::uint64_t> misses;
  growing_array<std::uint32_t> sightings;
  std::int64_t deferrals_since_halving = 0;
  /// An estimate, which affects only how fast evictions are chosen.
  double evictions_per_node = 1;
  checkpoint_link checkpoint;
  key_log published;
  /// Identifies the optimizer state that key_record::has_state refers to.
  std::uint64_t state_token = 0;
  /// New after each write to that state, and after the rows are renumbered. A copy keeps it, and so can tell whether
  /// the state still fits its rows.
  std::uint64_t state_version = 0;

  key_store(std::int64_t capacity, const dynamic_options& chosen, const any_allocator& allocator)
      : key_rows(capacity, chosen, allocator), misses(allocator, 1), published(allocator) {
    require(check_dynamic(capacity, chosen));
    sightings = growing_array<std::uint32_t>(allocator, chosen.admit_after > 1 ? chosen.admission_counters : 0);
    checkpoint.removed.keys = growing_array<std::int64_t>(allocator);
  }

  /// It waits for the device.
  std::uint64_t miss_count() const {
    if (allocator().space->is_host_readable) return load_shared(*misses.data());
    std::uint64_t missed = 0;
    copy_bytes(*allocator().space, &missed, misses.data(), sizeof(missed));
    return missed;
  }

  /// For calls that would lose evicted entries that have not been taken.
  void require_none_evicted() const {
    if (evicted_rows().size == 0) return;
    fail(errc::bad_argument, {"the table holds ", evicted_rows().size, " evicted entries: call take_evicted() first"});
  }

  template <back_end Backend>
  void prepare(call<Backend>& work, key_change& change) {
    key_rows::prepare(work, change);
    published.prepare(work, change, rows_in_use(change) + 1);
    if (checkpoint.id == 0) return;
    change.leaving_saved = selected(work, change.leaving, row_is{index().records, key_record::saved});
    checkpoint.removed.reserve(work.backend, change.leaving_saved);
  }

  /// New keys are marked as last used at the current clock. Their use count is 1, or 0 under count_repeats, where the
  /// caller then counts each occurrence.
  template <back_end Backend>
  void make(Backend& backend, const key_change& change) {
    if (change.leaving.size == 0 && change.arriving.size == 0) return;
    checkpoint.changed_since = true;
    checkpoint.removed.add(backend, index().records, change.leaving_saved);
    published.removed.add(backend, index().records, change.leaving_published);
    key_rows::make(backend, change, key_record::usage(clock, options.count_repeats ? 0 : 1));
    published.note_arrived(backend, change);
  }

  /// Copies everything except the links to an optimizer, a checkpoint and replicas. This object must be newly
  /// constructed.
  void copy_from(const key_store& other) {
    key_rows::copy_from(other);
    clock = other.clock;
    state_version = other.state_version;
    counters = other.counters;
    deferrals_since_halving = other.deferrals_since_halving;
    const std::uint64_t missed = other.miss_count();
    copy_bytes(*allocator().space, misses.data(), &missed, sizeof(missed));
    sightings.copy_from(other.sightings);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
