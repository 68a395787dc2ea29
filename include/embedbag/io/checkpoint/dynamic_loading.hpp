// Loads a dynamic table from a checkpoint.
#pragma once

#include <embedbag/engine/keys/keys.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>
#include <embedbag/io/checkpoint/overwrite.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline std::vector<std::int64_t> required_keys(const tensor_file& file, const std::string& name,
                                               std::int64_t capacity) {
  if (const auto tensor = file.find(name); tensor && tensor->extents[0] > capacity)
    internals(file).refuse(errc::too_large,
                           {"\"", name, "\" has ", tensor->extents[0], " keys, but the capacity is ", capacity});
  std::vector<std::int64_t> keys = required_array<std::int64_t>(file, name);
  if (const auto before = std::adjacent_find(keys.begin(), keys.end(), std::greater_equal<>()); before != keys.end()) {
    const std::int64_t at = before - keys.begin() + 1;
    internals(file).refuse(errc::bad_file, {name, "[", at, "] is ", before[1], ", but keys must ascend"}, at);
  }
  return keys;
}

struct find_row {
  key_index index;
  const std::int64_t* keys;
  std::int64_t count;
  std::int32_t* rows;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const {
    prefetch_lines<1>(index.home(key_index::hash_of(keys[smaller(position + index_lookahead, count - 1)])));
    rows[position] = index.find(keys[position]);
  }
};

struct was_missed {
  const std::int32_t* rows;

  EMBEDBAG_INLINE bool operator()(std::int32_t position) const { return rows[position] == 0; }
};

/// The constructor checks the file, allocates, and adds to `copies`. Once those have been made, make() cannot fail. It
/// borrows all its arguments.
template <back_end Backend>
class pending_dynamic_load {
 public:
  pending_dynamic_load(call<Backend>& work, const tensor_file& file, const std::string& name,
                       const loaded_layout& layout, dynamic_rows& table, const state_ref& state, checkpoint_kind kind,
                       bool keeps_settings, std::vector<row_copy>& copies)
      : table_(&table), state_(state), kind_(kind), options_(table.store.options), new_rows_(table.new_rows) {
    table.store.require_none_evicted();
    const std::vector<std::int64_t> keys = required_keys(file, field_name("keys", name), table.store.capacity());
    size_ = std::ssize(keys);
    row_stream values = required_rows(file, name, layout, size_, table.form.dim);
    const row_stream default_row = required_rows(file, field_name("default_row", name), layout, 1, table.form.dim);
    std::optional<row_stream> floats;
    if (state.width > 0) floats = required_rows(file, state_name(name), state_layout(), size_, state.width);
    keys_ = upload(keys);
    read_usage(work.backend, file, name);
    if (kind == checkpoint_kind::full && !keeps_settings) read_settings(file, name);
    read_sightings(file, name);
    rows_ = work.template scratch<std::int32_t>(size_);
    change_ = kind == checkpoint_kind::full ? replacement(work) : difference(work, file, name, keys);
    if (table.store.size_after(change_) > table.store.capacity()) {
      internals(file).refuse(errc::too_large, {"table \"", name, "\" would have ", table.store.size_after(change_),
                                               " keys, but its capacity is ", table.store.capacity()});
    }
    table.prepare(work, change_);
    state.grow(work.backend, table);
    copies.push_back({&space(), table.default_row(), source_of(default_row)});
    if (kind == checkpoint_kind::full) {
      // The keys will get rows 1, 2 and so on, so the file's rows can go straight there.
      copies.push_back(
          {&space(), table.form.at(table.elements.data() + table.form.row_bytes(), size_), source_of(values)});
      if (floats)
        copies.push_back({state.grown->values.allocator().space,
                          state_rows(state.values() + state.width, size_, state.width), source_of(*floats)});
      return;
    }
    values_ = std::move(values).read_all();
    if (floats) floats_ = std::move(*floats).read_all();
    const std::int64_t widest = larger(table.form.row_bytes(), state.width * std::int64_t{sizeof(float)});
    block_rows_ = smaller(rows_per_block(widest), size_);
    block_ = work.template scratch<std::byte>(block_rows_ * widest);
  }

  void make(Backend& backend) {
    key_store& store = table_->store;
    store.options = options_;
    table_->new_rows = new_rows_;
    store.make(backend, change_);
    store.clock = clock_;
    if (kind_ == checkpoint_kind::full && state_.width > 0) state_.grown->token = 0;
    if (sightings_) {
      std::swap(store.sightings, *sightings_);
      store.deferrals_since_halving = deferrals_;
    }
    state_.adopt(backend, *table_);
    primitives_of(backend).for_each(size_, find_row{store.index(), keys_.data(), size_, rows_});
    primitives_of(backend).for_each(
        size_,
        scatter_usage{store.index(), {nullptr, size_}, rows_, last_used_.data(), uses_.data(), state_.width > 0});
    store.refresh_usage(backend, {rows_, size_});
    note_written(backend, &store.published, rows_, size_);
    scatter(backend, values_, table_->stored_rows());
    scatter(backend, floats_, state_rows(state_.values(), 0, state_.width));
    backend.synchronize();
  }

 private:
  struct numbers : any_buffer {
    std::int64_t* data() const { return as<std::int64_t>(); }
    std::int64_t size() const { return bytes() / std::int64_t{sizeof(std::int64_t)}; }
  };

  const any_space& space() const { return *table_->store.allocator().space; }

  numbers upload(const std::vector<std::int64_t>& values) const {
    numbers copy = {any_buffer(table_->store.allocator(), std::ssize(values), sizeof(std::int64_t))};
    copy_bytes(space(), copy.data(), values.data(), copy.bytes());
    return copy;
  }

  void read_settings(const tensor_file& file, const std::string& name) {
    const auto field_of = [&](const char* field) { return field_name(field, name); };
    if (!file.metadata().contains(field_of("capacity"))) return;
    table_spec saved;
    read_dynamic(file, saved, field_of);
    if (!table_->was_given_options) options_ = saved.dynamic.value_or(options_);
    if (!table_->was_given_initializer) new_rows_ = saved.initializer;
    require(internals(file).blame(check_dynamic(0, options_)));
    table_->require_fits(new_rows_);
  }

  void read_usage(Backend& backend, const tensor_file& file, const std::string& name) {
    last_used_ = upload(required_array<std::int64_t>(file, field_name("last_used", name), size_));
    uses_ = upload(required_array<std::int64_t>(file, field_name("uses", name), size_));
    clock_ = required_number(file, field_name("clock", name));
    if (const std::int64_t before = table_->store.clock; kind_ == checkpoint_kind::delta && clock_ < before) {
      internals(file).refuse(errc::bad_file, {"the clock of \"", name, "\" is ", clock_, ", but was ", before});
    }
    const status checked = check_usage(backend, {last_used_.data(), uses_.data(), clock_}, size_, errc::bad_file);
    require(internals(file).blame(located({.kind = "table", .name = name.c_str(), .index = 0}, checked)));
  }

  /// Skips the saved counters if the table has a different number of them, as a serving copy may.
  void read_sightings(const tensor_file& file, const std::string& name) {
    const std::int64_t size = options_.admit_after > 1 ? options_.admission_counters : 0;
    std::vector<std::uint32_t> saved;
    if (lists_tensor(file, field_name("sightings", name)))
      saved = required_array<std::uint32_t>(file, field_name("sightings", name));
    const bool fits = size > 0 && std::ssize(saved) == size;
    if (fits || kind_ == checkpoint_kind::full) sightings_.emplace(table_->store.allocator(), size);
    if (!fits) return;
    copy_bytes(space(), sightings_->data(), saved.data(), sightings_->bytes());
    deferrals_ = smaller(required_number(file, field_name("deferrals", name)), size);
  }

  key_change replacement(call<Backend>& work) const {
    const key_store& store = table_->store;
    return {selected(work, store.rows(), row_is_live{store.index().records}), keys_.data(), {nullptr, size_}};
  }

  key_change difference(call<Backend>& work, const tensor_file& file, const std::string& name,
                        const std::vector<std::int64_t>& keys) const {
    const std::vector<std::int64_t> stored = required_keys(file, field_name("removed", name), table_->store.capacity());
    for (std::int64_t at = 0; at < std::ssize(stored); ++at) {
      if (!std::binary_search(keys.begin(), keys.end(), stored.data()[at])) continue;
      internals(file).refuse(errc::bad_file,
                             {field_name("removed", name), "[", at, "] is ", stored.data()[at], ", which is also in ",
                              field_name("keys", name)},
                             at);
    }
    const numbers removed = upload(stored);
    auto* const removed_rows = work.template scratch<std::int32_t>(removed.size());
    const key_index index = table_->store.index();
    work.primitives.for_each(removed.size(), find_row{index, removed.data(), removed.size(), removed_rows});
    work.primitives.for_each(size_, find_row{index, keys_.data(), size_, rows_});
    const item_list found = selected(work, {nullptr, removed.size()}, was_found{removed_rows});
    return {picked(work, {removed_rows, removed.size()}, found), keys_.data(),
            selected(work, {nullptr, size_}, was_missed{rows_})};
  }

  void scatter(Backend& backend, const std::vector<std::byte>& packed, const any_rows& stored) const {
    const std::int64_t row_bytes = stored.row_bytes();
    for (std::int64_t first = 0; !packed.empty() && first < size_; first += block_rows_) {
      const std::int64_t count = smaller(block_rows_, size_ - first);
      backend.synchronize();
      copy_and_wait(backend, block_, packed.data() + first * row_bytes, count * row_bytes);
      copy_rows(backend, {stored.at(block_, count), {nullptr, count}}, {stored, {rows_ + first, count}}, row_bytes);
    }
  }

  dynamic_rows* table_;
  state_ref state_;
  checkpoint_kind kind_;
  std::int64_t size_ = 0;
  std::int64_t clock_ = 0;
  std::int64_t deferrals_ = 0;
  dynamic_options options_;
  initializer new_rows_;
  std::vector<std::byte> values_;  // of a delta
  std::vector<std::byte> floats_;
  std::optional<growing_array<std::uint32_t>> sightings_;
  numbers keys_;
  numbers last_used_;
  numbers uses_;
  key_change change_ = {};
  std::int32_t* rows_ = nullptr;
  std::byte* block_ = nullptr;
  std::int64_t block_rows_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
