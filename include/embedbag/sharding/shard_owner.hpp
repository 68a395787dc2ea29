// A rank in its role as an owner: the bags that it was sent are ordinary features of its own shards.
#pragma once

#include <embedbag/model/dynamic/passes.hpp>
#include <embedbag/sharding/exchange.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::detail {

struct counted_feature : feature_base {
  bag_totals* found;
};

struct count_found {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const counted_feature& feature, std::int64_t bag) const {
    if (feature.found != nullptr && team.rank() == 0) feature.found[bag] = feature.totals(feature.positions(bag));
  }
};

/// `Shards` is a mixed_collection, perhaps const. It needs no other rank, and borrows its arguments.
template <back_end Backend, class Shards>
class shard_owner {
 public:
  shard_owner(call<Backend>& work, Shards& shards, const std::vector<served_bags>& served)
      : work_(work), parts_(shards.parts()), features_{std::ssize(served), {&shards, &served}}, served_(served) {}

  shard_owner(const shard_owner&) = delete;
  shard_owner& operator=(const shard_owner&) = delete;

  /// The ids, with the rows of a dynamic table's keys.
  keyed_batch<Backend>& keyed() {
    if (!keyed_) {
      keyed_.emplace(work_, parts_, features_, [&](std::int64_t index) { return at(index).table; });
      keyed_->find();
    }
    return *keyed_;
  }

  /// The tables as they are at the first call, for sorting.
  const auto& stacked() { return stacked_ ? *stacked_ : stacked_.emplace(work_, parts_); }
  auto stacked_features() { return keyed().by_row(features_, stacked().first_stacked_rows()); }

  template <std::invocable BeforeWriting>
  void insert(const BeforeWriting& before_writing) {
    insert_missed<insertion_kind::lookup>(keyed(), parts_, before_writing);
  }

  void pool() { require(look_up(work_.backend, keyed().by_row(features_))); }

  void tell_found() {
    bool asked = false;
    for (const served_bags& each : served_) asked = asked || each.found != nullptr;
    if (!asked) return;
    const auto by_row = keyed().by_row(features_);
    work_.primitives.for_each_segment(
        work_.share(by_row.size(), [&](std::int64_t index) { return counted_feature{by_row[index], at(index).found}; }),
        count_found{});
  }

  auto gradients(bool scale_grad_by_freq) {
    return gradients_of<value_of<Shards>>(
        work_, stacked_features(), stacked().stacked_rows(),
        backward_options<typename Backend::space_type>{.scale_grad_by_freq = scale_grad_by_freq});
  }

 private:
  using parts = decltype(std::declval<Shards&>().parts());

  struct make_feature {
    const Shards* shards;
    const std::vector<served_bags>* served;

    auto operator()(std::int64_t index) const {
      const served_bags& next = (*served)[static_cast<std::size_t>(index)];
      const auto part = shards->parts()[next.table];
      auto made = sole_feature(readable<Backend>(part.rows), part.rows.rows(), part.rows.dim(), next.bags, next.values,
                               next.pooling);
      made.site = part.site;
      return made;
    }
  };

  const served_bags& at(std::int64_t index) const { return served_[static_cast<std::size_t>(index)]; }

  call<Backend>& work_;
  parts parts_;
  lazy_list<std::int64_t, make_feature> features_;
  const std::vector<served_bags>& served_;
  std::optional<keyed_batch<Backend>> keyed_;
  std::optional<stacked_parts<parts>> stacked_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
