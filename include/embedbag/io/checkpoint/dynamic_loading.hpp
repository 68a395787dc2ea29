// Loads a dynamic table from a checkpoint.
#pragma once

#include <embedbag/engine/keys/keys.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>
#include <embedbag/io/checkpoint/row_reader.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns the named tensor. Throws unless it is a one-dimensional array of T, with `size` elements if that is given.
template <tensor_element T>
tensor_info required_array(const tensor_file& file, const std::string& name, std::optional<std::int64_t> size = {}) {
  const std::optional<tensor_info> tensor = file.find(name);
  if (!tensor)
    internals(file).refuse(errc::bad_file, {"there is no tensor \"", name, "\", which a dynamic table needs; ",
                                            kind_of_file(internals(file).index)});
  const std::string_view dtype = dtype_of<T>().safetensors;
  if (tensor->dtype != dtype || tensor->rank != 1) {
    internals(file).refuse(errc::bad_file, {"\"", name, "\" must be a list of ", dtype});
  }
  if (size && tensor->extents[0] != *size) {
    internals(file).refuse(errc::bad_file,
                           {"\"", name, "\" has ", tensor->extents[0], " values, but must have ", *size});
  }
  return *tensor;
}

inline std::int64_t stored_key(const tensor_info& keys, std::int64_t position) {
  return read_as<std::int64_t>(&keys.bytes[static_cast<std::size_t>(position) * sizeof(std::int64_t)]);
}

inline tensor_info required_keys(const tensor_file& file, const std::string& name, std::int64_t capacity) {
  const tensor_info keys = required_array<std::int64_t>(file, name);
  if (keys.extents[0] > capacity) {
    internals(file).refuse(errc::too_large,
                           {"\"", name, "\" has ", keys.extents[0], " keys, but the capacity is ", capacity});
  }
  for (std::int64_t at = 1; at < keys.extents[0]; ++at) {
    if (stored_key(keys, at - 1) < stored_key(keys, at)) continue;
    internals(file).refuse(errc::bad_file, {name, "[", at, "] is ", stored_key(keys, at), ", but keys must ascend"},
                           at);
  }
  return keys;
}

inline void require_disjoint(const tensor_file& file, const tensor_info& removed, const tensor_info& kept) {
  std::int64_t next = 0;
  for (std::int64_t at = 0; at < removed.extents[0]; ++at) {
    const std::int64_t key = stored_key(removed, at);
    while (next < kept.extents[0] && stored_key(kept, next) < key) ++next;
    if (next < kept.extents[0] && stored_key(kept, next) == key) {
      internals(file).refuse(errc::bad_file, {removed.name, "[", at, "] is ", key, ", which is also in ", kept.name},
                             at);
    }
  }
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

/// The constructor checks the file and allocates, so that make() cannot fail. It borrows all its arguments.
template <back_end Backend>
class pending_dynamic_load {
 public:
  pending_dynamic_load(call<Backend>& work, const tensor_file& file, row_reader& read_rows, const std::string& name,
                       const loaded_layout& layout, dynamic_rows& table, const state_ref& state, checkpoint_kind kind)
      : table_(&table), state_(state), kind_(kind) {
    table.store.require_none_evicted();
    const tensor_info keys = required_keys(file, field_name("keys", name), table.store.capacity());
    size_ = keys.extents[0];
    values_ = read_rows(file, name, {layout, size_, table.form.dim, space().is_host_readable});
    default_row_ =
        read_rows(file, field_name("default_row", name), {layout, 1, table.form.dim, space().is_host_readable});
    if (state.width > 0)
      floats_ = read_rows(file, state_name(name), {state_layout(), size_, state.width, space().is_host_readable});
    keys_ = upload(keys);
    read_usage(work.backend, file, name);
    read_sightings(file, name);

    rows_ = work.template scratch<std::int32_t>(size_);
    change_ = kind == checkpoint_kind::full ? replacement(work) : difference(work, file, name, keys);
    if (table.store.size_after(change_) > table.store.capacity()) {
      internals(file).refuse(errc::too_large, {"table \"", name, "\" would have ", table.store.size_after(change_),
                                               " keys, but its capacity is ", table.store.capacity()});
    }
    table.prepare(work, change_);
    state.grow(work.backend, table);
    const std::int64_t widest = larger(table.form.row_bytes(), state.width * std::int64_t{sizeof(float)});
    block_rows_ = smaller(rows_per_block(widest), size_);
    block_ = work.template scratch<std::byte>(block_rows_ * widest);
  }

  void make(Backend& backend) {
    key_store& store = table_->store;
    store.make(backend, change_);
    store.clock = clock_;

    if (kind_ == checkpoint_kind::full) {
      if (state_.width > 0) state_.grown->token = 0;
      primitives_of(backend).for_each(store.sightings.size(), fill_with<std::uint32_t>{store.sightings.data(), 0});
    }
    if (kind_ == checkpoint_kind::full || sightings_) store.deferrals_since_halving = deferrals_;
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
    copy_stored(space(), default_row_, table_->default_row());
    if (sightings_) copy_stored(space(), *sightings_, sizeof(std::uint32_t), store.sightings.data(), 1);
  }

 private:
  struct numbers : any_buffer {
    std::int64_t* data() const { return as<std::int64_t>(); }
    std::int64_t size() const { return bytes() / std::int64_t{sizeof(std::int64_t)}; }
  };

  const any_space& space() const { return *table_->store.allocator().space; }

  numbers upload(const tensor_info& tensor) const {
    numbers copy = {any_buffer(table_->store.allocator(), tensor.extents[0], sizeof(std::int64_t))};
    copy_stored(space(), tensor, sizeof(std::int64_t), copy.data(), 1);
    return copy;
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
    if (!file.find(field_name("sightings", name))) return;
    const tensor_info counters = required_array<std::uint32_t>(file, field_name("sightings", name));
    if (counters.extents[0] != table_->store.sightings.size()) return;
    sightings_ = counters;
    deferrals_ = smaller(required_number(file, field_name("deferrals", name)), counters.extents[0]);
  }

  key_change replacement(call<Backend>& work) const {
    const key_store& store = table_->store;
    return {selected(work, store.rows(), row_is_live{store.index().records}), keys_.data(), {nullptr, size_}};
  }

  key_change difference(call<Backend>& work, const tensor_file& file, const std::string& name,
                        const tensor_info& keys) const {
    const tensor_info stored = required_keys(file, field_name("removed", name), table_->store.capacity());
    require_disjoint(file, stored, keys);
    const numbers removed = upload(stored);
    auto* const removed_rows = work.template scratch<std::int32_t>(removed.size());
    const key_index index = table_->store.index();
    work.primitives.for_each(removed.size(), find_row{index, removed.data(), removed.size(), removed_rows});
    work.primitives.for_each(size_, find_row{index, keys_.data(), size_, rows_});
    const item_list found = selected(work, {nullptr, removed.size()}, was_found{removed_rows});
    return {picked(work, {removed_rows, removed.size()}, found), keys_.data(),
            selected(work, {nullptr, size_}, was_missed{rows_})};
  }

  void scatter(Backend& backend, const tensor_info& tensor, const any_rows& stored) const {
    const std::int64_t row_bytes = stored.row_bytes();
    for (std::int64_t first = 0; row_bytes > 0 && first < size_; first += block_rows_) {
      const std::int64_t count = smaller(block_rows_, size_ - first);
      backend.synchronize();
      copy_and_wait(backend, block_, tensor.bytes.data() + first * row_bytes, count * row_bytes);
      copy_rows(backend, {stored.at(block_, count), {nullptr, count}}, {stored, {rows_ + first, count}}, row_bytes);
    }
  }

  dynamic_rows* table_;
  state_ref state_;
  checkpoint_kind kind_;
  std::int64_t size_ = 0;
  std::int64_t clock_ = 0;
  std::int64_t deferrals_ = 0;
  tensor_info values_ = {};
  tensor_info default_row_ = {};
  tensor_info floats_ = {};
  std::optional<tensor_info> sightings_;
  numbers keys_;
  numbers last_used_;
  numbers uses_;
  key_change change_ = {};
  std::int32_t* rows_ = nullptr;
  std::byte* block_ = nullptr;
  std::int64_t block_rows_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
