// Owns the index of a dynamic table, and hands out its rows. A change is prepared first, which may throw and alters
// nothing that can be seen, and then made, which allocates nothing.
#pragma once

#include <embedbag/core/moved.hpp>
#include <embedbag/engine/grouping.hpp>
#include <embedbag/model/dynamic/checkpoint_link.hpp>
#include <embedbag/model/dynamic/eviction_pool.hpp>
#include <embedbag/model/dynamic/growth.hpp>
#include <embedbag/model/dynamic/options.hpp>
#include <embedbag/model/dynamic/record_passes.hpp>

#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <memory_space Space>
class key_store {
 public:
  dynamic_options options;
  /// The number of calls that could insert.
  std::int64_t clock = 0;
  dynamic_counters counters;
  /// Read-only lookups add to this too, from any thread.
  mutable buffer<std::uint64_t, Space> misses;
  buffer<std::uint32_t, Space> sightings;
  std::int64_t deferrals_since_halving = 0;
  eviction_pool<Space> pool;
  checkpoint_link<Space> checkpoint;
  /// Names the optimizer state that key_record::has_state speaks of.
  std::uint64_t state_token = 0;

  key_store(std::int64_t capacity, const dynamic_options& chosen, allocator_ref<Space> allocator)
      : options(chosen), misses(1, allocator), capacity_(capacity), buckets_(1, allocator), records_(1, allocator) {
    require(check_dynamic(capacity, options));
    if (options.admit_after > 1) sightings = buffer<std::uint32_t, Space>(options.admission_counters, allocator);
  }

  std::int64_t size() const { return size_; }
  std::int64_t capacity() const { return capacity_; }
  allocator_ref<Space> allocator() const { return misses.allocator(); }
  /// It waits for the device.
  std::uint64_t miss_count() const {
    if (misses.size() == 0) return 0;
    return host_readable<Space> ? load_shared(*misses.data()) : fetch<Space>(misses.data());
  }

  /// Row 0, and every row that has had a key.
  item_list rows() const {
    require_records();
    return {nullptr, last_row_ + 1};
  }

  /// The index and the usage.
  std::int64_t bytes() const {
    return buckets_.size() * std::int64_t{sizeof(key_bucket)} + records_.size() * std::int64_t{sizeof(key_record)} +
           (free_rows_.size() + pool.rows.size()) * std::int64_t{sizeof(std::int32_t)};
  }

  key_index index() const {
    require_records();
    const auto room = static_cast<std::uint32_t>(records_.size() - 1);
    return {const_cast<key_bucket*>(buckets_.data()), const_cast<key_record*>(records_.data()),
            static_cast<std::uint32_t>(buckets_.size()),
            static_cast<std::uint32_t>((std::uint64_t{1} << bit_width(room)) - 1), room};
  }

  /// Half of the slots at most are in use. That and growth by a quarter keep it under 32 bytes a key.
  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t keys) {
    const std::int64_t room = records_.size() - 1;
    if (keys <= room) return;
    const std::int64_t grown = clamped(room + room / 4 + 16, keys, capacity_);
    buffer<key_bucket, Space> buckets(ceil_div(2 * grown, key_bucket::slots), allocator());
    buffer<key_record, Space> records(grown + 1, allocator());
    backend.synchronize();
    copy_elements<Space, Space>(records.data(), records_.data(), rows().size);
    buckets_ = std::move(buckets);
    records_ = std::move(records);
    link_all(backend);
  }

  template <back_end Backend>
  void prepare(call<Backend>& work, key_change& change) {
    reserve(work.backend, size_after(change));
    make_room(work.backend, free_rows_, free_count(), change.leaving.size);
    if (checkpoint.id != 0) {
      change.leaving_saved = selected(work, change.leaving, row_is{records_.data(), key_record::saved});
      make_room(work.backend, checkpoint.removed_keys, checkpoint.removed_count, change.leaving_saved.size);
    }
    change.new_rows = work.template scratch<std::int32_t>(change.arriving.size);
  }

  std::int64_t size_after(const key_change& change) const { return size_ - change.leaving.size + change.arriving.size; }

  /// The new keys count as used once, at the clock's time.
  template <back_end Backend>
  void make(Backend& backend, const key_change& change) {
    if (change.leaving.size == 0 && change.arriving.size == 0) return;
    if (change.leaving.size != change.arriving.size) pool.size = 0;
    checkpoint.changed_since = true;
    primitives_of(backend).for_each(
        change.leaving_saved.size,
        copy_key{records_.data(), change.leaving_saved, checkpoint.removed_keys.data() + checkpoint.removed_count});
    checkpoint.removed_count += change.leaving_saved.size;
    primitives_of(backend).for_each(change.leaving.size,
                                    free_row{index(), change.leaving, free_rows_.data() + free_count()});
    size_ = size_ - change.leaving.size;

    // Removals leave their passing bits, which would make searches ever longer.
    removals_ += change.leaving.size;
    if (removals_ >= records_.size()) {
      primitives_of(backend).for_each(buckets_.size(), fill_with<key_bucket>{buckets_.data(), {}});
      link_all(backend);
    }

    primitives_of(backend).for_each(
        change.arriving.size,
        take_row{records_.data(), change, {free_rows_.data(), free_count()}, last_row_ + 1, clock});
    primitives_of(backend).for_each(change.arriving.size, link_row{index(), {change.new_rows, change.arriving.size}});
    size_ = size_ + change.arriving.size;
    last_row_ = larger(last_row_, size_);
  }

  template <back_end Backend>
  void change_all_flags(Backend& backend, std::uint64_t cleared, std::uint64_t set) {
    primitives_of(backend).for_each(rows().size, change_flags{records_.data(), cleared, set});
  }

  /// All but what ties it to an optimizer or a checkpoint. This one must be new.
  template <memory_space From>
  void copy_from(const key_store<From>& other) {
    options = other.options;
    clock = other.clock;
    counters = other.counters;
    deferrals_since_halving = other.deferrals_since_halving;
    capacity_ = other.capacity();
    size_ = other.size();
    last_row_ = other.last_row_;
    removals_ = other.removals_;
    const std::uint64_t missed = other.miss_count();
    copy_elements<Space, memory::host>(misses.data(), &missed, 1);
    copy_array(sightings, other.sightings);
    copy_array(buckets_, other.buckets_);
    copy_array(records_, other.records_);
    copy_array(free_rows_, other.free_rows_);
  }

 private:
  template <memory_space>
  friend class key_store;

  void require_records() const {
    if (records_.size() == 0) fail(moved_from("the dynamic table"));
  }

  std::int64_t free_count() const { return last_row_ - size_; }

  template <back_end Backend>
  void link_all(Backend& backend) {
    primitives_of(backend).for_each(rows().size, link_row{index(), rows()});
    removals_ = 0;
  }

  template <back_end Backend, class T>
  void make_room(Backend& backend, buffer<T, Space>& array, std::int64_t used, std::int64_t more) {
    if (used + more > array.size()) lengthen(backend, array, used, larger(used + more, 2 * array.size()), allocator());
  }

  moving_size<> capacity_;
  moving_size<> size_;
  std::int64_t last_row_ = 0;
  std::int64_t removals_ = 0;
  buffer<key_bucket, Space> buckets_;
  buffer<key_record, Space> records_;
  buffer<std::int32_t, Space> free_rows_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
