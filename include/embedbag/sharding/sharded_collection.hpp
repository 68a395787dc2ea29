// A collection whose tables are spread over ranks.
#pragma once

#include <embedbag/sharding/pass.hpp>
#include <embedbag/sharding/shards.hpp>

#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Owns this rank's shard of each table, and borrows the communicator.
///
/// The constructor is a collective, and so is every call that takes a batch, a gradient or a file: all ranks must make
/// the same calls in the same order, one at a time. Each rank passes its own part of the batch, of any size. The result
/// is what a single collection would give for the parts concatenated in rank order. If a call is rejected on one rank,
/// all ranks throw the same error and no table changes.
template <row_layout Layout, class Communicator, memory_space Space>
class sharded_collection {
 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  /// Static shards start zero-filled, and dynamic ones empty. Throws errc::bad_argument if the plan is not valid for
  /// the schema and the number of ranks, or if the ranks' schemas or plans differ.
  template <back_end Backend>
    requires communicator<Communicator, Backend> && communicator<Communicator, Backend, typename Backend::space_type>
  EMBEDBAG_API sharded_collection(Backend& backend, Communicator& ranks, embedbag::schema described, sharding_plan plan,
                                  allocator_ref<Space> allocator = {})
      : internals_{detail::rank_group<Communicator>(ranks), std::move(described), std::move(plan)} {
    detail::signature signed_call = internals_.sign("sharded_collection");
    internals_.group.together(backend, signed_call, [&] {
      internals_.place(allocator);
      signed_call.model = internals_.identity;
    });
    reset_traffic();
  }

  EMBEDBAG_API int rank() const { return internals_.group.rank(); }
  EMBEDBAG_API int rank_count() const { return internals_.group.size(); }
  EMBEDBAG_API const sharding_plan& plan() const { return internals_.plan; }

  /// The schema of the whole, unsharded tables.
  EMBEDBAG_API const embedbag::schema& schema() const { return internals_.whole; }
  EMBEDBAG_API std::int64_t table_count() const { return internals_.whole.table_count(); }
  /// Gives the widths and columns of this rank's outputs. It equals schema() unless a table has split_output.
  EMBEDBAG_API const embedbag::schema& output_schema() const { return internals_.outputs; }

  /// This rank's shards, as tables of the same names. A write to a replicated table must be made on all ranks.
  EMBEDBAG_API mixed_collection<Layout, Space>& local() & { return *internals_.local; }
  EMBEDBAG_API const mixed_collection<Layout, Space>& local() const& { return *internals_.local; }
  EMBEDBAG_NOT_ON_TEMPORARY(local);

  /// Where this rank's shard lies in the whole table. Throws errc::bad_argument if there is no such table.
  EMBEDBAG_API table_shard shard(std::int64_t table) const { return internals_.map(table).shard(rank()); }
  EMBEDBAG_API table_shard shard(std::string_view table) const { return shard(internals_.whole.table_index(table)); }

  /// This rank's counters, since construction or the last reset_traffic().
  EMBEDBAG_API shard_traffic traffic() const { return internals_.group.traffic; }
  EMBEDBAG_API void reset_traffic() { internals_.group.traffic = {}; }

 private:
  friend detail::access;

  template <memory_space From>
  EMBEDBAG_API explicit sharded_collection(const detail::shards<Layout, Communicator, From>& like)
      : internals_{like.group, like.whole, like.plan} {
    internals_.place({});
    reset_traffic();
  }

  detail::shards<Layout, Communicator, Space> internals_;
};

/// A sharded_collection.
template <class Model>
concept sharded_like = requires(Model& model, std::int64_t table) {
  { model.shard(table) } -> std::same_as<table_shard>;
  model.local();
};

/// Collective. Returns every rank's traffic() in rank order, not counting this call. Unequal values of ids_served
/// indicate skew.
template <back_end Backend, sharded_like Model>
[[nodiscard]] EMBEDBAG_API std::vector<shard_traffic> gather_traffic(Backend& backend, const Model& model) {
  auto uncounted = detail::internals(model).group;
  uncounted.together(backend, detail::internals(model).sign("gather_traffic"), [] {});
  return detail::from_every_rank(backend, uncounted, model.traffic());
}

}  // namespace embedbag::inline EMBEDBAG_ABI
