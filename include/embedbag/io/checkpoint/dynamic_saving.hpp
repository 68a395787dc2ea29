// Saves a dynamic table to a checkpoint. All its per-key tensors are sorted by key.
#pragma once

#include <embedbag/io/checkpoint/tables.hpp>
#include <embedbag/io/format/row_stream.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns a callback that writes `row_bytes` for each of `rows`. gather(some_rows, block) supplies them, a block at a
/// time.
template <back_end Backend, std::invocable<item_list, std::byte*> Gather>
std::function<void(byte_sink&)> gathering(Backend& backend, item_list rows, std::int64_t row_bytes, Gather gather) {
  return [&backend, rows, row_bytes, gather](byte_sink& file) {
    const std::int64_t block_rows = smaller(rows_per_block(row_bytes), rows.size);
    call work(backend);
    auto* const block = work.template scratch<std::byte>(block_rows * row_bytes);
    for (std::int64_t first = 0; first < rows.size && !file.failed(); first += block_rows) {
      const item_list some = rows.part(first, block_rows);
      gather(some, block);
      backend.synchronize();
      write_rows(file, space_value<typename Backend::space_type>, byte_rows(block, some.size * row_bytes));
    }
  };
}

struct key_is_gone {
  key_index index;
  const std::int64_t* keys;

  EMBEDBAG_INLINE bool operator()(std::int32_t position) const { return index.find(keys[position]) == 0; }
};

struct pick_key {
  const std::int64_t* keys;
  item_list positions;
  std::int64_t* picked;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const { picked[item] = keys[positions[item]]; }
};

/// Returns, in ascending order, the removed keys that are still absent from the table. A key that was inserted again is
/// saved with the changed rows instead.
template <back_end Backend>
array_view<const std::int64_t, typename Backend::space_type> keys_gone(call<Backend>& work, const key_store& store,
                                                                       const removed_keys& removed) {
  const std::int64_t* const keys = removed.keys.data();
  const std::int64_t count = removed.count;
  const item_list gone =
      sorted_by(work, selected(work, {nullptr, count}, key_is_gone{store.index(), keys}), key_at{{keys, count}});
  auto* const sorted = work.template scratch<std::int64_t>(gone.size);
  work.primitives.for_each(gone.size, pick_key{keys, gone, sorted});
  return {sorted, gone.size};
}

/// The tensors borrow the table, its state and the call's scratch.
template <back_end Backend>
void add_dynamic_table(call<Backend>& work, file_contents& contents, const std::string& name,
                       const saved_layout& layout, const dynamic_rows& table, const state_ref& state,
                       checkpoint_kind kind) {
  Backend& backend = work.backend;
  const key_store& store = table.store;
  const key_record* const records = store.index().records;
  store.require_none_evicted();
  // An optimizer that was reset or replaced has changed the state of every row.
  const std::uint64_t token = state.is_of(table) ? store.state_token : 0;
  const bool restarted = state.width > 0 && store.checkpoint.state_token != 0 && store.checkpoint.state_token != token;
  const item_list rows =
      kind == checkpoint_kind::full || restarted
          ? rows_by_key(work, store, store.rows())
          : rows_by_key(work, store, store.index().changes.marked_rows(work, store.rows().size), key_record::changed);

  const auto add_numbers = [&](const char* field, auto functor_for) {
    const auto gather = [&backend, functor_for](item_list some, std::byte* to) {
      primitives_of(backend).for_each(some.size, functor_for(some, reinterpret_cast<std::int64_t*>(to)));
    };
    contents.tensors.push_back(streamed_tensor<std::int64_t>(field_name(field, name), {rows.size},
                                                             gathering(backend, rows, sizeof(std::int64_t), gather)));
  };
  add_numbers("keys", [=](item_list some, std::int64_t* to) { return copy_key{records, some, to}; });
  add_numbers("last_used", [=](item_list some, std::int64_t* to) { return gather_usage{records, some, to, nullptr}; });
  add_numbers("uses", [=](item_list some, std::int64_t* to) { return gather_usage{records, some, nullptr, to}; });

  const auto values = [&backend, &table](item_list some, std::byte* to) {
    gather_rows(backend, table.stored_rows(), some, to);
  };
  contents.tensors.push_back(streamed_table(name, layout.stored(table.form), rows.size, table.form.dim,
                                            gathering(backend, rows, table.form.row_bytes(), values)));
  contents.tensors.push_back(layout.tensor(field_name("default_row", name), table.default_row()));
  if (state.width > 0) {
    const auto floats = [&backend, &table, state](item_list some, std::byte* to) {
      gather_state(backend, table, state, some, to);
    };
    contents.tensors.push_back(
        streamed_tensor<float>(state_name(name), {rows.size, state.width},
                               gathering(backend, rows, state.width * std::int64_t{sizeof(float)}, floats)));
  }
  contents.metadata[field_name("clock", name)] = std::to_string(store.clock);
  if (kind == checkpoint_kind::full)
    add_dynamic(contents.metadata, table.as_spec({.name = name}),
                [&](const char* field) { return field_name(field, name); });
  if (kind == checkpoint_kind::delta) {
    const auto gone = keys_gone(work, store, store.checkpoint.removed);
    contents.tensors.push_back(
        array_tensor(field_name("removed", name), space_value<typename Backend::space_type>, gone.data(), gone.size()));
  }
  if (store.sightings.size() > 0) {
    contents.tensors.push_back(
        array_tensor(field_name("sightings", name), *layout.space, store.sightings.data(), store.sightings.size()));
    contents.metadata[field_name("deferrals", name)] = std::to_string(store.deferrals_since_halving);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
