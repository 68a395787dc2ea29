// The arguments of a random call on one table, valid or not.
#pragma once

#include <cstdint>
#include <optional>

#include "support/fuzz.hpp"
#include "support/sweep.hpp"

namespace test {

struct refusal {
  errc code;
  std::int64_t position = -1;
};

struct random_call {
  random draw;
  pool pooling;
  std::int64_t rows;
  std::int64_t dim;
  batch bags;
  std::optional<refusal> expected;

  explicit random_call(std::uint64_t seed)
      : draw(seed),
        pooling(draw.one_of(every_pool)),
        rows(1 + draw.below(draw.one_in(4) ? 300 : 8)),
        dim(draw.below(draw.one_in(8) ? 140 : 20)) {
    bags = any_batch(draw, pooling, rows, draw.below(draw.one_in(20) ? 100 : 6), draw.below(draw.one_in(20) ? 70 : 5));
    if (bags.given_as == form::offsets && bags.size() > 1 && draw.one_in(4)) {
      bags.offsets.erase(draw.one_in(2) ? bags.offsets.begin() : bags.offsets.end() - 1);
    }
    if (draw.one_in(3)) damage();
  }

  // Makes one change that may or may not leave the batch valid, and works out which.
  void damage() {
    const std::int64_t ids = count(bags.ids);
    const std::int64_t how = draw.below(8);
    if (how < 3 && ids > 0) {
      bags.id_type = integer::int64;
      for (int i = 0; i < 2; ++i) {
        at(bags.ids, draw.below(ids)) = draw.one_of<std::int64_t>({-1, rows, 1LL << 32, INT64_MIN, INT64_MAX});
      }
    } else if (how < 6) {
      bags.given_as = form::offsets;
      const std::int64_t wild = bags.offset_type == integer::int64 ? draw.one_of({INT64_MIN, INT64_MAX}) : INT32_MAX;
      at(bags.offsets, draw.below(count(bags.offsets))) = draw.one_in(4) ? wild : draw.below(ids + 3) - 1;
    } else if (how == 6 && !picks(pooling)) {
      bags.weights = draw.weights(ids + 1);
      expected = refusal{errc::bad_shape};
      return;
    }
    for (std::int64_t p = 0; p < count(bags.offsets) && !expected; ++p) {
      const std::int64_t offset = at(bags.offsets, p);
      if (offset < (p > 0 ? at(bags.offsets, p - 1) : 0) || offset > ids) expected = refusal{errc::bad_offsets, p};
    }
    if (expected || bags.skip_bad_ids) return;
    if (const id_list bad = reference::bad_positions(bags, rows); !bad.empty())
      expected = refusal{errc::bad_id, bad[0]};
  }

  // For the calls that take bare ids in place of the batch.
  id_list bare_ids() {
    id_list ids = draw.ids(draw.below(40), rows);
    expected.reset();
    if (!ids.empty() && draw.one_in(4)) {
      expected = refusal{errc::bad_id, draw.below(count(ids))};
      at(ids, expected->position) = ids.back() = draw.one_of<std::int64_t>({-1, rows, 1LL << 32, INT64_MIN});
    }
    return ids;
  }

  stored any_table(format kind) { return {draw.values(rows, dim), kind, any_placement(draw)}; }

  // An output or its gradient, now and then of the wrong shape.
  stored any_matrix(format kind) {
    std::int64_t height = bags.output_rows(pooling);
    std::int64_t width = dim;
    if (!expected && draw.one_in(20)) {
      ++(draw.one_in(2) ? height : width);
      expected = refusal{errc::bad_shape};
    }
    return {draw.values(height, width), kind, any_placement(draw)};
  }

  /// Requires the outcome that the arguments call for, and says whether that is success.
  bool accepted(const eb::status& outcome) const {
    if (expected) {
      REQUIRE(refused(outcome, expected->code, {}, expected->position));
    } else {
      REQUIRE(verdict{outcome.message()});
    }
    return !expected;
  }
};

/// Calls check(back end, random_call) for one in `share` of the fuzzer's cases. The seed picks the host.
template <class Check>
void for_each_random_call(std::int64_t share, const Check& check) {
  for_each_seed(share, [&](std::uint64_t seed) {
    const auto run = [&](auto& be) {
      random_call call(seed);
      INFO(text(name(call.pooling), ", ", call.rows, " by ", call.dim));
      check(be, call);
    };
    on_each_kind_of_back_end(run, seed);
  });
}

}  // namespace test
