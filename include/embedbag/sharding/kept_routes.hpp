// A batch whose ids have been sent ahead of the calls that use it.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/sharding/batch_routes.hpp>
#include <embedbag/sharding/rank_group.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The features of a batch that has been checked.
inline std::vector<feature_base> described_features(const given_batch& given) {
  std::vector<feature_base> features;
  for (std::int64_t index = 0; index < given.count(); ++index) features.push_back(given.describe(index));
  return features;
}

/// Copies a batch's arrays into a call's scratch, and points the features at the copies.
template <back_end Backend>
void keep_arrays(call<Backend>& work, std::vector<feature_base>& features) {
  const auto keep = [&](const void* array, std::int64_t words) {
    auto* const copy = work.template scratch<std::uint32_t>(words);
    queue_copy(work.backend, copy, static_cast<const std::uint32_t*>(array), words);
    return static_cast<const void*>(copy);
  };
  const auto keep_indices = [&](index_array array) {
    return index_array{keep(array.data, array.type == index_type::int64 ? 2 * array.size : array.size), array.size,
                       array.type};
  };
  bag_arrays kept;
  for (feature_base& feature : features) {
    if (!feature.shares_ids) {
      kept.ids = keep_indices(feature.bags.ids);
      kept.offsets = keep_indices(feature.bags.offsets);
      kept.weights = static_cast<const float*>(keep(feature.bags.weights, feature.bags.weight_count));
    }
    feature.bags.ids = kept.ids;
    feature.bags.offsets = kept.offsets;
    feature.bags.weights = kept.weights;
  }
}

template <memory_space Space>
struct kept_routes {
  scratch_stack<Space> arrays;
  scratch_stack<memory::host> host_arrays = scratch_stack<memory::host>();
  std::vector<bags<Space>> parts = {};  // none unless the last routing succeeded
  bool was_jagged = false;
  batch_routes<Space> routes = {};
  digest made_for = {};
  /// Drawn at random for each routing, and the same on all ranks.
  std::uint32_t number = 0;

  template <class Shards>
  static digest identity_of(const Shards& placed) {
    return digest(placed.identity).add(placed.group.rank(), placed.group.size());
  }

  /// Returns `number`. Throws unless this holds a batch that was routed for these shards.
  template <class Shards>
  std::uint32_t number_for(const Shards& placed) const {
    if (parts.empty()) fail(errc::bad_argument, {"the routed batch is empty: call route_batch() first"});
    if (made_for != identity_of(placed))
      fail(errc::bad_argument, {"the batch was routed for another schema, plan or set of ranks"});
    return number;
  }

  template <back_end Backend, class Shards>
  void route(Backend& backend, const Shards& placed, const batch_call& arguments) {
    parts.clear();
    routes = {};
    signature signed_call = placed.sign("route_batch");
    std::vector<bags<Space>> copies;
    call checking(backend);
    call work(backend, arrays, host_arrays);
    joint_call joint(backend, placed.group, signed_call);
    joint.run([&] {
      if (placed.group.rank() == 0) signed_call.vote = static_cast<std::uint32_t>(new_checkpoint_id());
      given_batch given(arguments);
      require(given.check(checking, "out"));
      std::vector<feature_base> features = described_features(given);
      keep_arrays(work, features);
      for (const feature_base& feature : features) copies.push_back(access::make<bags<Space>>(feature.bags));
      routes.plan(work, placed, features, {batch_purpose::lookup, batch_purpose::backward}, signed_call.shared_ids);
      routes.pack(work, placed.group, joint);
    });
    routes.ids.send(backend, placed.group);
    // The batch may next be used with another back end.
    backend.synchronize();
    made_for = identity_of(placed);
    number = joint.votes();
    parts = std::move(copies);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
