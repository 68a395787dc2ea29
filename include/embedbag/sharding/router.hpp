// Gives a call the routes of its batch: those of a sorted_batch, those of a recent lookup, or else new ones.
#pragma once

#include <embedbag/engine/sorted_batch.hpp>
#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/sharding/batch_routes.hpp>
#include <embedbag/sharding/recent_batches.hpp>

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// It borrows its arguments. keep() and routes_for() are collectives.
template <back_end Backend, class Shards>
class router {
  using routes_type = batch_routes<typename Backend::space_type>;
  using joint_type = joint_call<Backend, decltype(Shards::group)>;

 public:
  router(const Shards& placed, signature& signed_call, joint_type& joint)
      : shards_(placed), signature_(signed_call), joint_(joint) {}

  /// Routes a kept batch for its lookup and its update, and commits the call.
  void keep(call<Backend>& keeping, array_view<feature_base> features, kept_batch& kept) {
    if (shards_.group.rank() == 0) signature_.vote = static_cast<std::uint32_t>(new_checkpoint_id());
    routes_type& routes = pack(keeping, features, {batch_purpose::lookup, batch_purpose::backward});
    joint_.commit();
    routes.ids.send(keeping.backend, shards_.group);
    // The batch may next be used with another back end.
    keeping.backend.synchronize();
    routes.made_for = identity();
    routes.number = joint_.votes();
    kept.routes = &routes;
  }

  /// Makes the call use a kept batch's routes. Throws unless they are for these shards.
  void use(const kept_batch& kept) {
    require_filled(kept);
    given_routes_ = routes_in(kept);
    if (given_routes_ == nullptr || given_routes_->made_for != identity())
      fail(errc::bad_argument, {"the batch was sorted or routed for another schema, plan or set of ranks"});
    signature_.settings.add(given_routes_->number);
  }

  const routes_type& routes_for(call<Backend>& work, const given_batch& given, batch_purpose purpose,
                                const std::vector<bool>& wanted = {}) {
    if (purpose == batch_purpose::lookup || purpose == batch_purpose::backward) {
      if (given_routes_ != nullptr) return *given_routes_;
      signature_.settings.add(shards_.recent.clock, shards_.recent.lookups_left);
    }
    if (purpose == batch_purpose::backward) return recall(work, described_features(work, given));
    // A device would have to wait for each comparison, and for other streams before it reused a slot.
    if constexpr (is_synchronous<Backend>) {
      if (purpose == batch_purpose::lookup && shards_.recent.lookups_left > 0) return remember(work.backend, given);
    }
    return send(work, pack(work, described_features(work, given), {purpose}, wanted));
  }

 private:
  static const routes_type* routes_in(const kept_batch& kept) { return static_cast<const routes_type*>(kept.routes); }
  digest identity() const { return digest(shards_.identity).add(shards_.group.rank(), shards_.group.size()); }

  routes_type& plan(call<Backend>& work, array_view<feature_base> features,
                    std::initializer_list<batch_purpose> purposes, const std::vector<bool>& wanted = {}) {
    routes_type& routes = work.list(1, [](std::int64_t /*index*/) { return routes_type(); })[0];
    routes.plan(work, shards_, features, purposes, wanted);
    signature_.shared_ids = routes.shared_ids;
    return routes;
  }

  routes_type& pack(call<Backend>& work, array_view<feature_base> features,
                    std::initializer_list<batch_purpose> purposes, const std::vector<bool>& wanted = {}) {
    routes_type& routes = plan(work, features, purposes, wanted);
    std::vector<lane_size> served;
    joint_.meet([&] { served = exchange_sizes(work.backend, shards_.group, routes.ids.sizes()); });
    routes.ids.pack(work, shards_.group, served);
    return routes;
  }

  const routes_type& send(call<Backend>& work, const routes_type& routes) {
    joint_.meet([&] { routes.ids.send(work.backend, shards_.group); });
    return routes;
  }

  const routes_type& remember(Backend& backend, const given_batch& given) {
    batch_store<memory::host>& kept = shards_.recent.next();
    call<Backend> keeping(backend, kept.arrays, kept.host_arrays);
    const std::int64_t skipped_before = backend.skipped_bad_ids();
    routes_type& routes =
        pack(keeping, copy_batch(keeping, given, kept), {batch_purpose::lookup, batch_purpose::backward});
    routes.skipped_bad_ids = backend.skipped_bad_ids() - skipped_before;
    kept.routes = &send(keeping, routes);
    kept.count = given.count();
    shards_.recent.note_lookup();
    return routes;
  }

  /// The ranks vote at the agreement that routing begins with anyway. A rank that knows its batch puts off planning,
  /// since it already has the sizes to send if another rank's batch has changed.
  const routes_type& recall(call<Backend>& work, array_view<feature_base> features) {
    const routes_type* known = nullptr;
    signature_.vote = is_synchronous<Backend> ? 0 : recent_batches::keeps_none;
    for (int slot = 0; is_synchronous<Backend> && slot < recent_batches::slots; ++slot) {
      if (holds(work, shards_.recent.kept[slot], features)) {
        known = routes_in(shards_.recent.kept[slot]);
        signature_.shared_ids = known->shared_ids;
      } else {
        signature_.vote |= 1U << slot;
      }
    }
    routes_type* fresh = known == nullptr ? &plan(work, features, {batch_purpose::backward}) : nullptr;
    const std::vector<lane_size> asked = (known != nullptr ? known : fresh)->sizes_for(batch_purpose::backward);
    const kept_batch* agreed = nullptr;
    std::vector<lane_size> served;
    joint_.meet([&] {
      agreed = shards_.recent.claim(joint_.votes());
      if (agreed == nullptr) served = exchange_sizes(work.backend, shards_.group, asked);
    });
    signature_.vote = 0;
    if (agreed != nullptr) {
      work.faults.count_skipped(routes_in(*agreed)->skipped_bad_ids);
      return *routes_in(*agreed);
    }
    if (fresh == nullptr) fresh = &plan(work, features, {batch_purpose::backward});
    fresh->ids.pack(work, shards_.group, served);
    return send(work, *fresh);
  }

  const Shards& shards_;
  signature& signature_;
  joint_type& joint_;
  const routes_type* given_routes_ = nullptr;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
