// Routes a batch's ids once, ahead of its lookup and its update.
#pragma once

#include <embedbag/sharding/sharded_collection.hpp>

#include <cstddef>

namespace embedbag::inline EMBEDBAG_ABI {

/// A copy of this rank's batch, whose ids route_batch() has already sent to their owners. Pass it in place of the batch
/// to lookup(), lookup_or_insert(), backward() and backward_update(), any number of times. All ranks must pass the
/// result of the same routing. Routing another batch into it reuses its storage.
template <memory_space Space = memory::host>
class routed_batch {
 public:
  using space_type = Space;
  using value_type = bags<Space>;

  EMBEDBAG_API routed_batch() : routed_batch(allocator_ref<Space>()) {}
  EMBEDBAG_API explicit routed_batch(allocator_ref<Space> allocator)
      : internals_{detail::scratch_stack<Space>(allocator)} {}

  /// The bags of each feature.
  EMBEDBAG_API const bags<Space>* data() const { return internals_.parts.data(); }
  EMBEDBAG_API std::size_t size() const { return internals_.parts.size(); }

 private:
  friend detail::access;

  detail::kept_routes<Space> internals_;
};

/// Collective. Sends a batch's ids to their owners once, for both its lookup and its update, and waits for the back
/// end. Throws on a bad offset or id, and then leaves `routed` empty.
///
/// It reads no table, so it can run a step ahead, on another back end or thread, while the dense layers run. It must
/// not overlap another call on the communicator, or start before the calls that use the previous contents of `routed`
/// have finished.
template <back_end Backend, sharded_like Model, collection_batch Batch>
EMBEDBAG_API void route_batch(Backend& backend, const Model& model, const Batch& batch,
                              routed_batch<typename Backend::space_type>& routed) {
  static_assert(!detail::copied_batch<Batch>, "this batch has been routed already");

  detail::internals(routed).was_jagged = jagged_batch<Batch>;
  detail::internals(routed).route(backend, detail::internals(model), detail::describe_call<Backend>(model, batch));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
