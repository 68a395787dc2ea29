// Assigns rows to keys. A change has two phases: prepare() may throw but changes nothing visible, and make() allocates
// nothing. Neither takes longer in a larger table.
#pragma once

#include <embedbag/core/graph_guard.hpp>
#include <embedbag/engine/keys/bucket_store.hpp>
#include <embedbag/engine/keys/record_passes.hpp>
#include <embedbag/engine/keys/usage_tree.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A row has a key, or is free, or holds an evicted entry that the user has not taken yet.
class key_rows {
 public:
  dynamic_options options;
  graph_guard graphs;

  key_rows(std::int64_t capacity, const dynamic_options& chosen, const any_allocator& allocator)
      : options(chosen),
        capacity_(capacity),
        records_(allocator, 1),
        buckets_(allocator),
        usage_(allocator),
        changes_(allocator),
        free_rows_(allocator),
        evicted_rows_(allocator),
        evicted_records_(allocator) {}

  std::int64_t size() const { return size_; }
  std::int64_t capacity() const { return capacity_; }
  const any_allocator& allocator() const { return records_.allocator(); }

  /// The most rows that can be in use, besides row 0.
  std::int64_t most_rows() const { return options.keep_evicted ? max_dynamic_keys : capacity(); }

  /// Row 0, and every row that has had a key.
  item_list rows() const { return {nullptr, last_row_ + 1}; }

  /// The evicted rows in eviction order, and their records as they were at eviction.
  item_list evicted_rows() const { return {evicted_rows_.data(), evicted_count_}; }
  const key_record* evicted_records() const { return evicted_records_.data(); }

  std::int64_t bytes() const {
    return records_.bytes() + buckets_.bytes() + usage_.bytes() + changes_.bytes() + free_rows_.bytes() +
           evicted_rows_.bytes() + evicted_records_.bytes();
  }

  EMBEDBAG_APART key_index index() const {
    key_index made = buckets_.index(records_.data());
    made.last_row = static_cast<std::uint32_t>(last_row_);
    made.changes = changes_.view();
    return made;
  }

  /// The index as it will be once a prepared change is made.
  key_index index_after(const key_change& change) const {
    key_index made = index();
    made.last_row = static_cast<std::uint32_t>(larger(last_row_, rows_in_use(change)));
    return made;
  }

  int usage_height() const { return usage_tree::height(rows().size); }
  EMBEDBAG_APART usage_level usage(int level) const {
    return usage_.level({records_.data(), options.on_full, nullptr, rows().size}, level);
  }

  /// Must be called after anything that lowers the usage of rows. `items` are rows, or ascending nodes if `level` is
  /// above 0.
  template <back_end Backend>
  EMBEDBAG_APART void refresh_usage(Backend& backend, item_list items, int level = 0) {
    usage_.refresh(backend, usage(0), items, level);
  }

  template <back_end Backend>
  void note_uses(Backend& backend, std::int64_t count) {
    usage_.keep_up(backend, usage(0), count);
  }

  std::int64_t size_after(const key_change& change) const { return size_ - change.leaving.size + change.arriving.size; }
  std::int64_t rows_in_use(const key_change& change = {}) const {
    return size_after(change) + evicted_count_ + (change.keeps_leaving ? change.leaving.size : 0);
  }

  /// Makes room for `needed` rows in use.
  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t needed, std::int64_t changed = 0) {
    if (needed > max_dynamic_keys)
      fail(errc::too_large, {"the keys and the evicted entries would be ", needed, ": call take_evicted()"});
    if (graphs.captured.get() != nullptr) backend.synchronize();
    graphs.expire();
    records_.reserve(backend, needed + 1, /*parts=*/8, most_rows() + 1);
    usage_.reserve(backend, needed + 1);
    changes_.reserve(backend, needed + 1);
    buckets_.prepare(backend, records_.data(), rows_in_use(), needed, most_rows(), changed);
  }

  template <back_end Backend>
  void prepare(call<Backend>& work, key_change& change) {
    reserve(work.backend, rows_in_use(change), change.leaving.size + change.arriving.size);
    if (change.keeps_leaving) {
      evicted_rows_.reserve(work.backend, evicted_count_ + change.leaving.size);
      evicted_records_.reserve(work.backend, evicted_count_ + change.leaving.size);
    } else {
      free_rows_.reserve(work.backend, free_count() + change.leaving.size);
    }
    change.new_rows = work.template scratch<std::int32_t>(change.arriving.size);
  }

  template <back_end Backend>
  void make(Backend& backend, const key_change& change, std::uint64_t first_usage) {
    auto& primitives = primitives_of(backend);
    primitives.for_each(change.leaving.size,
                        change.keeps_leaving
                            ? free_row{index(), change.leaving, evicted_rows_.data() + evicted_count_,
                                       evicted_records_.data() + evicted_count_}
                            : free_row{index(), change.leaving, free_rows_.data() + free_count(), nullptr});
    size_ -= change.leaving.size;
    if (change.keeps_leaving) evicted_count_ += change.leaving.size;
    buckets_.count_removals(change.leaving.size);
    // A table that has been emptied starts again from row 1. A load counts on it.
    if (rows_in_use() == 0) last_row_ = 0;

    const item_list arrived = {change.new_rows, change.arriving.size};
    primitives.for_each(arrived.size,
                        take_row{index(), change, {free_rows_.data(), free_count()}, last_row_ + 1, first_usage});
    primitives.for_each(arrived.size, link_row{index(), arrived});
    size_ += arrived.size;
    const std::int64_t appended = larger<std::int64_t>(rows_in_use() - last_row_, 0);
    const std::int64_t first_node = (last_row_ + 1) >> usage_fanout_shift;
    last_row_ += appended;
    refresh_usage(backend, arrived.part(0, arrived.size - appended));
    if (appended > 0)
      refresh_usage(backend, {nullptr, (last_row_ >> usage_fanout_shift) + 1 - first_node, first_node}, 1);
    // In any other case, new keys have reused all the freed rows, which were refreshed just above.
    if (change.keeps_leaving || change.leaving.size > arrived.size) refresh_usage(backend, change.leaving);
  }

  /// Frees the rows of the evicted entries. If it throws, nothing has changed.
  template <back_end Backend>
  void free_evicted(Backend& backend) {
    free_rows_.reserve(backend, free_count() + evicted_count_);
    backend.synchronize();
    queue_copy(backend, free_rows_.data() + free_count(), evicted_rows_.data(), evicted_count_);
    evicted_count_ = 0;
  }

  template <back_end Backend>
  void forget_all_state(Backend& backend) {
    primitives_of(backend).for_each(rows().size, forget_state{records_.data()});
    primitives_of(backend).for_each(evicted_count_, forget_state{evicted_records_.data()});
  }

  template <back_end Backend>
  void note_all_saved(Backend& backend) {
    primitives_of(backend).for_each(change_marks::group_words(rows().size), note_saved{index()});
  }

  /// This object must be newly constructed.
  void copy_from(const key_rows& other) {
    options = other.options;
    capacity_ = other.capacity();
    size_ = other.size();
    evicted_count_ = other.evicted_rows().size;
    last_row_ = other.last_row_;
    records_.copy_from(other.records_);
    buckets_.copy_from(other.buckets_);
    usage_.copy_from(other.usage_);
    changes_.copy_from(other.changes_);
    free_rows_.copy_from(other.free_rows_);
    evicted_rows_.copy_from(other.evicted_rows_);
    evicted_records_.copy_from(other.evicted_records_);
  }

 private:
  std::int64_t free_count() const { return last_row_ - rows_in_use(); }

  std::int64_t capacity_;
  std::int64_t size_ = 0;
  std::int64_t evicted_count_ = 0;
  std::int64_t last_row_ = 0;
  growing_array<key_record> records_;
  bucket_store buckets_;
  usage_tree usage_;
  change_mark_store changes_;
  growing_array<std::int32_t> free_rows_;
  growing_array<std::int32_t> evicted_rows_;
  growing_array<key_record> evicted_records_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
