// Each user's best items.
#pragma once

#include <embedbag/als/factors.hpp>
#include <embedbag/als/histories.hpp>
#include <embedbag/als/workers.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/trace.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI {
namespace als {

/// For top_k().
struct top_k_options {
  /// For each user, a bag of items to leave out, whatever their weights.
  std::optional<bags<>> seen = std::nullopt;
};

}  // namespace als

namespace EMBEDBAG_DETAIL::als {

struct scored_item {
  float score;
  std::int64_t id;

  /// Better items sort first, so a heap has the worst on top.
  bool operator<(const scored_item& other) const { return score != other.score ? score > other.score : id < other.id; }
};

/// The best of the items offered to one user, which come in ascending order.
struct shortlist {
  std::span<scored_item> heap;
  std::span<const std::int64_t> seen;  // sorted

  /// Returns the first id whose score is not finite, or `skipped`.
  std::int64_t offer(range ids, const float* scores) const {
    float bar = heap[0].score;
    for (std::int64_t id = ids.begin; id < ids.end; ++id) {
      const float score = scores[id - ids.begin];
      if (score <= bar && score > -infinity<float>()) continue;
      if (!is_finite(score)) return id;
      if (std::binary_search(seen.begin(), seen.end(), id)) continue;
      std::pop_heap(heap.begin(), heap.end());
      heap.back() = {score, id};
      std::push_heap(heap.begin(), heap.end());
      bar = heap[0].score;
    }
    return skipped;
  }
};

/// Scores blocks of users against blocks of items that stay in the cache meanwhile.
class ranking {
 public:
  ranking(backend::host& cpu, const factors& users, const factors& items, const feature_base* seen, std::int64_t* ids,
          matrix_view<float> scores)
      : users_(users),
        items_(items),
        seen_(seen),
        ids_(ids),
        scores_(scores),
        pool_(cpu, items, line_floats, most_users * padded(items.cols)),
        frame_(primitives_of(cpu).scratch()),
        heaps_(frame_.take<scored_item>(element_count(pool_.size() * most_users, scores.cols()))),
        sorted_seen_(frame_.take<std::int64_t>(seen != nullptr ? seen->bags.ids.size : 0)),
        bad_items_(frame_.take<std::int64_t>(users.rows)) {}

  status run() const {
    const std::int64_t block = clamped<std::int64_t>(ceil_div(users_.rows, pool_.size()), 1, most_users);
    pool_.for_each(ceil_div(users_.rows, block), [&](worker& thread, std::int64_t index) {
      rank_block(thread, {index * block, smaller((index + 1) * block, users_.rows)});
    });
    for (std::int64_t user = 0; user < users_.rows; ++user) {
      const std::int64_t item = bad_items_[user];
      if (item == skipped) continue;
      EMBEDBAG_TRY(users_.check_finite(user, user));
      EMBEDBAG_TRY(items_.check_finite(item, item));
      return {errc::bad_value, {"the score of user ", user, " and item ", item, " is too large for a float"}, user};
    }
    return {};
  }

 private:
  static constexpr std::int64_t most_users = 32;

  std::span<const std::int64_t> sort_seen(std::int64_t user) const {
    if (seen_ == nullptr) return {};
    const range span = seen_->positions(user);
    std::int64_t* const first = sorted_seen_ + span.begin;
    std::int64_t* last = first;
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      if (const std::int64_t id = seen_->bags.ids[position]; seen_->is_row(id)) *last++ = id;
    }
    std::sort(first, last);
    return {first, last};
  }

  void rank_block(worker& thread, range users) const {
    const kernels& math = pool_.math;
    const std::int64_t k = scores_.cols();
    shortlist lists[most_users];
    for (std::int64_t i = 0; i < users.size(); ++i) {
      scored_item* const heap = heaps_ + ((&thread - &pool_[0]) * most_users + i) * k;
      std::fill_n(heap, k, scored_item{-infinity<float>(), skipped});
      lists[i] = {{heap, heap + k}, sort_seen(users.begin + i)};
      users_.decode(math.set, users.begin + i, thread.room + i * math.width);
      bad_items_[users.begin + i] = skipped;
    }

    const std::int64_t block = clamped<std::int64_t>(4096 / math.width, 16, chunk_rows);
    for (std::int64_t first = 0; first < items_.rows; first += block) {
      const range items{first, smaller(first + block, items_.rows)};
      for (std::int64_t i = 0; i < items.size(); ++i) thread.ids[i] = first + i;
      thread.gather(math.set, items_, items.size());
      thread.terms.cold = false;  // the processor itself prefetches consecutive rows
      for (std::int64_t i = 0; i < users.size(); ++i) {
        std::int64_t& bad_item = bad_items_[users.begin + i];
        if (bad_item != skipped) continue;
        float scores[chunk_rows];
        math.multiply(thread.terms, thread.room + i * math.width, scores);
        if (const std::int64_t found = lists[i].offer(items, scores); found != skipped) bad_item = found;
      }
    }

    for (std::int64_t i = 0; i < users.size(); ++i) {
      std::sort_heap(lists[i].heap.begin(), lists[i].heap.end());
      for (std::int64_t place = 0; const scored_item& item : lists[i].heap) {
        ids_[(users.begin + i) * k + place] = item.id;
        scores_(users.begin + i, place++) = item.score;
      }
    }
  }

  factors users_;
  factors items_;
  const feature_base* seen_;
  std::int64_t* ids_;
  matrix_view<float> scores_;
  worker_pool pool_;
  scratch_stack<memory::host>::frame frame_;
  scored_item* heaps_;
  std::int64_t* sorted_seen_;
  std::int64_t* bad_items_;
};

inline void top_k(backend::host& cpu, const factors& users, const factors& items, array_view<std::int64_t> ids,
                  matrix_view<float> scores, const embedbag::als::top_k_options& options) {
  const trace_scope scope(cpu, "top_k");
  require_same_width(users, items);
  if (scores.rows() != users.rows || scores.cols() < 1) {
    fail(errc::bad_shape, {"scores is ", scores.rows(), " by ", scores.cols(), ", but must be ", users.rows,
                           " by k, for a k of at least 1"});
  }
  require(check_footprint("scores", footprint::of(any_matrix::of(scores))));
  if (ids.size() != users.rows * scores.cols()) {
    fail(errc::bad_shape, {"ids has ", ids.size(), " elements, but scores is ", users.rows, " by ", scores.cols()});
  }
  require(check_array("ids", ids.data(), ids.size()));
  const feature_base seen = histories_of(options.seen ? internals(*options.seen) : bag_arrays{}, items.rows);
  if (options.seen) require_sound(cpu, "seen", seen, users);
  require(ranking(cpu, users, items, options.seen ? &seen : nullptr, ids.data(), scores).run());
}

}  // namespace EMBEDBAG_DETAIL::als

namespace als {

/// Finds the k items whose rows have the greatest products with each row of `users`, best first. `scores` has a row
/// for each user and k columns, and `ids` is laid out likewise. Ties go to the lower id. Places past the last item get
/// the id -1 and a score of minus infinity. Throws errc::bad_value, naming the row, if a score is not finite.
template <factor_table Users, factor_table Items>
EMBEDBAG_API void top_k(backend::host& cpu, const Users& users, const Items& items, array_view<std::int64_t> ids,
                        matrix_view<float> scores, const top_k_options& options = {}) {
  detail::als::top_k(cpu, {"users", users}, {"items", items}, ids, scores, options);
}

}  // namespace als
}  // namespace embedbag::inline EMBEDBAG_ABI
