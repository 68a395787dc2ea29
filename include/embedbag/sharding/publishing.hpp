// Gathers the rows to be published from a sharded collection to rank 0, a block at a time. It has the same interface as
// live/local_rows.hpp.
#pragma once

#include <embedbag/live/publishing.hpp>
#include <embedbag/sharding/sharded_collection.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend, row_layout Layout, class Communicator, memory_space Space>
class sharded_rows {
  static_assert(std::same_as<Layout, layout::floating<typename Layout::storage_type>>,
                "a sharded collection is published from plain floats");

 public:
  sharded_rows(Backend& backend, shards<Layout, Communicator, Space>& placed, const publish_call& arguments)
      : backend_(backend),
        placed_(placed),
        local_(backend, ref_of(*placed.local)),
        signed_call_(placed.sign(name_of(arguments))) {
    signed_call_.settings.add(arguments.layout.name, arguments.options.fit);
  }

  any_rows form(std::int64_t table) const {
    const std::int64_t dim = placed_.whole.table(table).dim;
    return {nullptr, 0, dim, dim, dim, element_bytes};
  }

  version_mark begin(bool is_snapshot) {
    version_mark last;
    together([&] { last = local_.begin(is_snapshot); });
    const std::vector<version_mark> all = from_every_rank(backend_, placed_.group, last);
    return std::count(all.begin(), all.end(), last) == std::ssize(all) ? last : version_mark{};
  }

  /// Each shard of a key-sharded table rounds its capacity up, so the total may exceed the schema's.
  schema described() const {
    std::vector<table_spec> specs = placed_.whole.tables();
    for (std::int64_t table = 0; table_spec & spec : specs) {
      if (spec.dynamic) spec.dynamic = placed_.local->dynamic_table(table).options();
      const shard_map& map = placed_.map(table++);
      if (map.kind == sharding::key) spec.rows = smaller(map.shard(0).rows * map.row_parts(), max_dynamic_keys);
    }
    return {std::move(specs), placed_.whole.features()};
  }

  void require_layout(std::string_view layout) const { local_.require_layout(layout); }
  std::uint64_t snapshot_id() const { return local_.snapshot_id(); }

  std::uint64_t ask_writer(const std::function<std::uint64_t()>& step) {
    std::uint64_t answer = 0;
    together([&] { answer = rank() == 0 ? step() : 0; });
    return from_every_rank(backend_, placed_.group, answer)[0];
  }

  /// Every rank gets these lists, so that all know which rows come next.
  std::vector<std::int64_t> ids(std::int64_t table, bool only_written) {
    return union_of([&] {
      std::vector<std::int64_t> own = local_.ids(table, only_written);
      const table_shard shard = placed_.map(table).shard(rank());
      if (!placed_.whole.table(table).dynamic) {
        for (std::int64_t& id : own) id = shard.first_row + id * shard.row_step;
      }
      return own;
    });
  }

  std::vector<std::int64_t> removed(std::int64_t table) {
    return union_of([&] { return local_.removed(table); });
  }

  /// rows() and default_row() return values only on rank 0.
  std::vector<std::byte> rows(std::int64_t table, std::span<const std::int64_t> ids) {
    const shard_map& map = placed_.map(table);
    const std::int64_t dim = placed_.whole.table(table).dim;
    std::vector<std::byte> whole;
    std::vector<std::byte> own;
    together([&] {
      std::vector<std::int64_t> own_rows;
      for (const std::int64_t id : ids) {
        if (const range from = senders(map, id); from.begin <= rank() && rank() < from.end)
          own_rows.push_back(map.locate(id).row);
      }
      own = local_.rows(table, own_rows);
      if (rank() == 0) whole.resize(ids.size() * static_cast<std::size_t>(dim * element_bytes));
    });
    const gathered<std::byte> parts = gather(own, /*to_all=*/false);
    std::vector<std::int64_t> next(parts.counts.size());
    std::exclusive_scan(parts.counts.begin(), parts.counts.end(), next.begin(), std::int64_t{0});
    for (std::int64_t item = 0; rank() == 0 && item < std::ssize(ids); ++item) {
      const range from = senders(map, ids.data()[item]);
      for (std::int64_t sender = from.begin; sender < from.end; ++sender) {
        const table_shard shard = map.shard(static_cast<int>(sender));
        std::copy_n(parts.values.data() + next.data()[sender], shard.dim * element_bytes,
                    whole.data() + (item * dim + shard.first_column) * element_bytes);
        next.data()[sender] += shard.dim * element_bytes;
      }
    }
    return whole;
  }

  std::vector<std::byte> default_row(std::int64_t table) {
    std::vector<std::byte> own;
    together([&] {
      if (rank() == placed_.map(table).holders().begin) own = local_.default_row(table);
    });
    return gather(own, /*to_all=*/false).values;
  }

  /// Rank 0 writes the file. The other ranks write the same tensors in the same order to a sink that discards them,
  /// which makes them send their rows.
  template <class Write>
  void deliver(file_contents contents, const Write& write) {
    const status outcome = outcome_of([&] {
      if (rank() == 0) return write(std::move(contents));
      byte_sink dropped;
      for (const tensor_source& tensor : widest_first(std::move(contents.tensors))) tensor.write(dropped);
    });
    if (all_have_failed_) fail(outcome);
    together([&] { require(outcome); });
  }

  void end(const version_mark& version, std::string_view layout, bool is_snapshot) {
    local_.end(version, layout, is_snapshot);
  }

 private:
  static constexpr int element_bytes = sizeof(typename Layout::storage_type);

  template <class T>
  struct gathered {
    std::vector<T> values;  // in rank order
    std::vector<std::int64_t> counts;
  };

  static const char* name_of(const publish_call& arguments) {
    if (arguments.folder != nullptr) return "publish";
    return arguments.is_snapshot ? "publish_snapshot" : "publish_delta";
  }

  int rank() const { return placed_.group.rank(); }

  void together(const std::function<void()>& step) {
    all_have_failed_ = true;
    placed_.group.together(backend_, signed_call_, step);
    all_have_failed_ = false;
  }

  /// The ranks that together hold all the columns of a row.
  static range senders(const shard_map& map, std::int64_t id) {
    if (map.kind == sharding::columns) return map.holders();
    const std::int64_t owner = map.spreads_rows() ? map.locate(id).part : map.holders().begin;
    return {owner, owner + 1};
  }

  template <class T>
  gathered<T> gather(const std::vector<T>& own, bool to_all) {
    gathered<T> all = {{}, from_every_rank(backend_, placed_.group, std::int64_t{std::ssize(own)})};
    std::vector<std::int64_t> send_counts(all.counts.size());
    std::vector<T> copies;
    together([&] {
      for (std::size_t to = 0; to < (to_all ? send_counts.size() : 1); ++to) {
        send_counts[to] = std::ssize(own);
        copies.insert(copies.end(), own.begin(), own.end());
      }
      if (!to_all && rank() != 0) std::fill(all.counts.begin(), all.counts.end(), 0);
      all.values.resize(static_cast<std::size_t>(std::reduce(all.counts.begin(), all.counts.end())));
    });
    all_to_all(backend_, placed_.group, copies, send_counts, all.values, all.counts);
    return all;
  }

  /// Returns the sorted union of the ids that list() returns on all ranks.
  template <std::invocable List>
  std::vector<std::int64_t> union_of(const List& list) {
    std::vector<std::int64_t> own;
    together([&] { own = list(); });
    std::vector<std::int64_t> all = gather(own, /*to_all=*/true).values;
    std::sort(all.begin(), all.end());
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  Backend& backend_;
  shards<Layout, Communicator, Space>& placed_;
  local_rows<Backend> local_;
  signature signed_call_;
  bool all_have_failed_ = false;
};

template <back_end Backend, row_layout Layout, class Communicator, memory_space Space>
std::vector<std::byte> publish_shards(Backend& backend, shards<Layout, Communicator, Space>& placed,
                                      const publish_call& arguments) {
  return publish_from(backend, sharded_rows(backend, placed, arguments), arguments);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
