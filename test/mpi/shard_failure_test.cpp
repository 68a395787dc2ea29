// A call on a sharded collection that fails on one rank fails on all, and changes nothing.
#include <embedbag/sharding.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/sharded_twins.hpp"

namespace {

using namespace test;  // NOLINT(google-build-using-namespace)
using ids = std::vector<std::int64_t>;

}  // namespace

TEST_CASE("what is refused on one rank is refused on all, and changes nothing") {
  twins both(schema_with({"sum", "max", "none"}));
  eb::optimizer::basic optimizer(both.model, eb::optimizer::rowwise_adagrad_rule{});
  random_step step(both.model, 0);
  eb::backward_update_options<space> options;
  both.insert_some_keys();
  eb::routed_batch<space> routed;
  const auto route = [&](eb::routed_batch<space>& into) {
    return outcome_of(both.be, [&] { eb::route_batch(both.be, both.model, step.mine.batch, into); });
  };
  const auto update_by = [&](const auto& batch) {
    return outcome_of(both.be,
                      [&] { eb::backward_update(both.be, optimizer, both.model, batch, step.mine.d_out, options); });
  };
  const auto update = [&] { return update_by(step.mine.batch); };
  REQUIRE(route(routed).ok());
  const auto look_up = [&] {
    return outcome_of(both.be, [&] { eb::lookup(both.be, both.model, step.mine.batch, step.mine.out); });
  };
  step_arguments kept;
  const auto spoil = [&](const char* name, const ids& bag, const ids& offsets, double value) {
    const auto feature = static_cast<std::size_t>(both.model.schema().feature_index(name));
    const bool unpooled = both.model.schema().features()[feature].pooling.combines == eb::combiner::none;
    grid d_out(unpooled ? count(bag) : count(offsets) - 1, step.mine.d_out[feature].cols());
    d_out.values.assign(d_out.values.size(), value);
    kept.add({bag, offsets, {}, d_out}, false);
    step.mine.batch[feature] = kept.batch.back();
    step.mine.out[feature] = std::move(kept.out.back());
    step.mine.d_out[feature] = std::move(kept.d_out.back());
  };

  SECTION("a bad id") {
    const char* feature = GENERATE("mod sum", "mod none", "mod max", "frozen sum", "replicated sum", "columns max");
    if (both.is_last) spoil(feature, {0, 1, 23, -7}, {0, 1, 4}, 1);
    CHECK(refused(look_up(), eb::errc::bad_id, {both.last_rank, feature, "ids[2] is 23"}, 2));
    CHECK(refused(update(), eb::errc::bad_id, {both.last_rank, feature, "ids[2] is 23"}, 2));
    CHECK(refused(route(routed), eb::errc::bad_id, {both.last_rank, feature, "ids[2] is 23"}, 2));
    CHECK(refused(update_by(routed), eb::errc::bad_argument, {"empty"}));
  }
  SECTION("bad offsets") {
    if (both.is_last) spoil("whole sum", {0, 1}, {0, 2, 1}, 1);
    CHECK(refused(update(), eb::errc::bad_offsets, {both.last_rank, "offsets[2] is 1"}));
  }
  SECTION("a bad shape") {
    if (both.is_last) step.mine.out[0] = f32_matrix(1, 1);
    CHECK(refused(look_up(), eb::errc::bad_shape, {both.last_rank, "out is 1 by 1"}));
  }
  SECTION("a gradient that only its owner finds not finite") {
    if (both.ranks.rank() == 0) spoil("whole sum", {4}, {0, 1}, std::numeric_limits<double>::infinity());
    for (const bool has_trial : {false, true}) {
      options.refuse_non_finite = has_trial;
      CHECK(refused(update(), eb::errc::bad_value, {both.last_rank, "whole", "row 4"}));
    }
  }
  SECTION("more keys than one rank has room for") {
    ids keys(500);
    std::iota(keys.begin(), keys.end(), 0);
    ids offsets(101);
    for (std::size_t bag = 0; bag < offsets.size(); ++bag) offsets[bag] = static_cast<std::int64_t>(5 * bag);
    spoil("keyed whole sum", keys, offsets, 0);
    const auto insert = [&] { eb::lookup_or_insert(both.be, both.model, step.mine.batch, step.mine.out); };
    CHECK(refused(outcome_of(both.be, insert), eb::errc::too_large,
                  {text("rank ", both.ranks.size() / 2), "keyed whole"}));
  }
  SECTION("a sorted batch that is empty, or was made from other ids or for a local model") {
    eb::sorted_batch<space> sorted;
    options.sorted = &sorted;
    CHECK(refused(update(), eb::errc::bad_argument, {"empty"}));
    eb::sort_batch(both.be, both.whole, step.joined.batch, sorted);
    CHECK(refused(update(), eb::errc::bad_argument, {"routed for another"}));
    const auto update_whole = [&] {
      (void)eb::backward(both.be, both.whole, step.joined.batch, step.joined.d_out, {.sorted = &routed});
    };
    CHECK(refused(outcome_of(both.be, update_whole), eb::errc::bad_argument, {"sharded"}));
    spoil("mod sum", {0, 1}, {0, 2}, 1);
    REQUIRE(route(sorted).ok());
    if (both.is_last) spoil("mod sum", {0, 2}, {0, 2}, 1);
    CHECK(refused(update(), eb::errc::bad_argument, {both.last_rank, "made from other ids"}));
  }
  SECTION("a batch that was routed for another plan") {
    eb::sharding_plan plan = both.model.plan();
    plan["mod"].rotation = 1;
    eb::route_batch(both.be, sharded_model(both.be, both.ranks, both.model.schema(), plan), step.mine.batch, routed);
    CHECK(refused(update_by(routed), eb::errc::bad_argument, {"routed for another"}));
  }
  if (both.ranks.size() > 1) {
    SECTION("another routed batch") {
      eb::routed_batch<space> next;
      REQUIRE(route(next).ok());
      CHECK(
          refused(update_by(both.is_last ? next : routed), eb::errc::bad_argument, {both.last_rank, "routed batches"}));
      CHECK(refused(both.is_last ? update() : update_by(routed), eb::errc::bad_argument,
                    {both.last_rank, "routed batches"}));
    }
    SECTION("another hyperparameter") {
      if (both.is_last)
        optimizer = eb::optimizer::basic(both.model, eb::optimizer::rowwise_adagrad_rule{.epsilon = 0.5});
      CHECK(refused(update(), eb::errc::bad_argument, {both.last_rank, "hyperparameters"}));
    }
    SECTION("another batch where all must have the same") {
      spoil("split sum", {both.is_last ? 3 : 4}, {0, 1}, 1);
      CHECK(refused(update(), eb::errc::bad_argument, {both.last_rank, "different ids"}));
    }
    SECTION("another learning rate") {
      if (both.is_last) optimizer.set_learning_rate(0.5);
      CHECK(refused(update(), eb::errc::bad_argument, {both.last_rank, "rates"}));
    }
    SECTION("another call") {
      CHECK(refused(both.is_last ? look_up() : update(), eb::errc::bad_argument, {"different calls"}));
    }
    SECTION("another plan") {
      eb::sharding_plan plan = both.model.plan();
      if (both.is_last) plan["mod"].rotation = 1;
      const auto make = [&] { const sharded_model other(both.be, both.ranks, both.model.schema(), plan); };
      CHECK(refused(outcome_of(make), eb::errc::bad_argument, {both.last_rank, "plans"}));
    }
    SECTION("slices of a replicated table that differ") {
      auto grads = eb::backward(both.be, both.model, step.mine.batch, step.mine.d_out);
      if (both.is_last) grads[5] = eb::indexed_slices<float, space>(1, 8, 5);
      const auto apply = [&] { eb::update(both.be, optimizer, both.model, grads); };
      CHECK(refused(outcome_of(both.be, apply), eb::errc::bad_argument, {"different ids"}));
    }
  }
  CHECK(both.same(0));
  CHECK(optimizer.step() == 0);
}

TEST_CASE("an allocation that fails on one rank is thrown on all, and changes nothing") {
  twins both(schema_with({"mean", "none"}));
  both.insert_some_keys();
  eb::optimizer::basic optimizer(both.model, eb::optimizer::adagrad_rule{});
  const random_step step(both.model, 0);
  counting_resource<space> memory;
  for (std::int64_t failing = 1;; failing += 7) {
    back_end be({.allocator = memory});
    memory.failing = both.is_last ? memory.allocations + failing : -1;
    const eb::status outcome =
        outcome_of(be, [&] { eb::backward_update(be, optimizer, both.model, step.mine.batch, step.mine.d_out); });
    if (outcome.ok()) break;
    REQUIRE(refused(outcome, eb::errc::out_of_memory, {both.last_rank}));
    REQUIRE(both.same(0));
    memory.failing = -1;
  }
  CHECK(optimizer.step() == 1);
}

TEST_CASE("an insertion whose allocation fails on one rank is thrown on all") {
  twins both({{{"items", 400, 6, eb::normal{}, false, {}, eb::dynamic_options{}}},
              {{"history", "items", eb::pooling::mean{}}}},
             {{{"items", eb::sharding::key}}});
  random_step step(both.model, 0);
  counting_resource<space> memory;
  for (std::int64_t failing = 1;; ++failing) {
    memory.failing = -1;
    back_end be({.allocator = memory});
    if (both.is_last) memory.failing = memory.allocations + failing;
    const eb::status outcome =
        outcome_of(be, [&] { eb::lookup_or_insert(be, both.model, step.mine.batch, step.mine.out); });
    if (outcome.ok()) break;
    REQUIRE(refused(outcome, eb::errc::out_of_memory, {both.last_rank}));
    REQUIRE(both.same(0));
  }
}
