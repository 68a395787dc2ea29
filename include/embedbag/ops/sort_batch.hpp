// The work that depends only on a batch's ids, done ahead of the calls that need it.
#pragma once

#include <embedbag/seam/arguments.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

/// A copy of a batch, and what has been learnt from it.
struct kept_batch {
  moving_size<> count;  // of features. While it is zero, the other members mean nothing
  const feature_base* copy = nullptr;
  bool was_jagged = false;
  /// For a local model: the sort, each position's stacked row, and whether any of those rows was found by key.
  id_runs runs = {};
  const std::int64_t* rows = nullptr;
  bool has_keys = false;
  /// For a sharded model: its batch_routes.
  const void* routes = nullptr;
};

/// A kept_batch with the memory that it points into.
template <memory_space Space>
struct batch_store : kept_batch {
  scratch_stack<Space> arrays = scratch_stack<Space>();
  scratch_stack<memory::host> host_arrays = scratch_stack<memory::host>();
  const bags<Space>* parts = nullptr;
};

template <back_end Backend>
struct keep_batch {
  static void run(Backend& backend, const batch_call& arguments, batch_store<typename Backend::space_type>& kept,
                  pass_ref<Backend> ranks);
};

}  // namespace EMBEDBAG_DETAIL

/// A copy of a batch, with the result of sort_batch(). It reuses its storage for the next batch, and can be used any
/// number of times, in two ways:
///
/// - As the option `sorted` of backward() or backward_update(), which check that it was made from the same ids.
/// - For a collection, in place of the batch in those calls and in lookup() and lookup_or_insert().
///
/// For a sharded collection, all ranks must pass the result of the same call.
template <memory_space Space = memory::host>
class sorted_batch {
 public:
  using space_type = Space;
  using value_type = bags<Space>;

  EMBEDBAG_API sorted_batch() : sorted_batch(allocator_ref<Space>()) {}
  EMBEDBAG_API explicit sorted_batch(allocator_ref<Space> allocator)
      : internals_{{}, detail::scratch_stack<Space>(allocator)} {}

  /// The bags of each feature.
  EMBEDBAG_API const bags<Space>* data() const { return internals_.parts; }
  EMBEDBAG_API std::size_t size() const { return static_cast<std::size_t>(internals_.count); }

 private:
  friend detail::access;

  detail::batch_store<Space> internals_;
};

/// Sorts a batch's ids ahead of the calls that use it: by row for a local model, and by owner for a sharded one. Throws
/// on a bad offset or id, and then leaves `sorted` empty. It reads no row, so it can run on another back end while the
/// dense layers run, once the calls that use the previous contents of `sorted` have finished.
///
/// For a local dynamic table it reads the index of keys, so it must not run concurrently with a call that writes the
/// table. To serve as the option `sorted`, it must also come after the batch's lookup_or_insert().
///
/// For a sharded collection it is a collective, which sends the ids to their owners and waits for the back end. It must
/// not overlap another call on the communicator.
template <back_end Backend, model_like Model, collection_batch Batch>
EMBEDBAG_API void sort_batch(Backend& backend, const Model& model, const Batch& batch,
                             sorted_batch<typename Backend::space_type>& sorted) {
  static_assert(!detail::copied_batch<Batch>, "this batch has been sorted or routed already");
  detail::entry<detail::keep_batch<Backend>>()(backend, detail::describe_call<Backend>(model, batch),
                                               detail::internals(sorted),
                                               detail::pass_over(backend, model, "sort_batch"));
}

/// Sorting ids by owner and sending them is called routing, so these are the same class and call under that name.
template <memory_space Space = memory::host>
using routed_batch = sorted_batch<Space>;

template <back_end Backend, model_like Model, collection_batch Batch>
EMBEDBAG_API void route_batch(Backend& backend, const Model& model, const Batch& batch,
                              routed_batch<typename Backend::space_type>& routed) {
  sort_batch(backend, model, batch, routed);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
