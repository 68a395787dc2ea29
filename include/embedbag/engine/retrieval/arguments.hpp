// Checks the arguments of top_k(), and converts its id lists to the form that a scan needs.
#pragma once

#include <embedbag/engine/retrieval/scan.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/ops/top_k.hpp>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void require_sound(const ranking_results& results, const any_matrix& queries, const footprint& items,
                          const ranking_names& names) {
  const auto& [ids, scores] = results;
  if (scores.rows() != queries.rows || scores.cols() < 1) {
    fail(errc::bad_shape, {"scores is ", scores.rows(), " by ", scores.cols(), ", but must be ", queries.rows,
                           " by k, for a k of at least 1"});
  }
  const footprint written = footprint::of(any_matrix::of(scores));
  require(check_footprint("scores", written));
  if (ids.size() != scores.rows() * scores.cols())
    fail(errc::bad_shape, {"ids has ", ids.size(), " elements, but scores is ", scores.rows(), " by ", scores.cols()});
  require(check_array("ids", ids.data(), ids.size()));
  require(check_apart("scores", written, names.queries, footprint::of(queries)));
  require(check_apart("scores", written, "items", items));
}

inline void write_best(const ranking_results& results, std::int64_t query, std::span<const scored_item> best) {
  const auto& [ids, scores] = results;
  for (std::int64_t place = 0; place < scores.cols(); ++place) {
    const scored_item item = place < std::ssize(best) ? best.data()[place] : scored_item{-infinity<double>(), skipped};
    ids.data()[query * scores.cols() + place] = item.id;
    scores(query, place) = static_cast<float>(item.score);
  }
}

/// Throws errc::bad_value unless value_of(column) is finite for each.
template <std::invocable<std::int64_t> ValueOf>
void require_finite_row(const char* kind, std::int64_t id, const char* name, std::int64_t dim, const ValueOf& value_of,
                        const char* advice = "") {
  for (std::int64_t column = 0; column < dim; ++column) {
    if (!is_finite(value_of(column)))
      fail(status(errc::bad_value, {kind, id, " of ", name, " is not finite in column ", column, advice}, id));
  }
}

inline query_set read_queries(call<backend::host>& work, const any_matrix& queries,
                              const std::optional<bags<>>& exclude, const id_map& items, const ranking_names& names) {
  query_set read = {queries, nullptr, nullptr, nullptr};
  for (std::int64_t query = 0; query < queries.rows; ++query)
    require_finite_row("row ", query, names.queries, queries.cols,
                       [&](std::int64_t column) { return read.at(query, column); });
  if (!exclude) return read;

  const bag_arrays& bags = internals(*exclude);
  require(check_bags(bags));
  if (bags.weighted) fail(errc::bad_argument, {names.exclude, " takes no weights"});
  if (bags.count != queries.rows)
    fail(errc::bad_shape,
         {names.exclude, " has ", bags.count, " bags, but ", names.queries, " has ", queries.rows, " rows"});
  const feature_base& listed =
      *::new (work.scratch<feature_base>(1)) feature_base{.bags = bags, .rows = items.own_rows, .segments = bags.count};
  check_all_bags(listed, work.faults);
  work.stop_on_fault();

  auto* const sorted = work.scratch<std::int64_t>(bags.ids.size);
  auto* const ends = work.scratch<std::int64_t>(bags.count);
  for (std::int64_t query = 0; query < bags.count; ++query) {
    const range span = listed.positions(query);
    ends[query] = span.begin;
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      const std::int64_t id = bags.ids[position];
      if (items.has_keys() ? !bags.is_padding(id) : listed.is_row(id)) {
        sorted[ends[query]++] = id;
      } else {
        listed.reject(position, id, work.faults);
      }
    }
    std::sort(sorted + span.begin, sorted + ends[query]);
  }
  work.stop_on_fault();
  return {queries, &listed, sorted, ends};
}

/// Returns the distinct rows of the candidates.
inline std::span<const std::int64_t> read_candidates(call<backend::host>& work, array_view<const std::int64_t> ids,
                                                     const id_map& items) {
  require(check_array("candidates", ids.data(), ids.size()));
  auto* const rows = work.scratch<std::int64_t>(ids.size());
  // Deduplicate with a hash set, since sorting would take longer than scoring.
  const std::uint64_t slots = std::bit_ceil(2 * static_cast<std::uint64_t>(ids.size()));
  auto* const met = work.scratch<std::int64_t>(static_cast<std::int64_t>(slots));
  std::fill_n(met, slots, skipped);
  std::size_t count = 0;
  for (std::int64_t position = 0; position < ids.size(); ++position) {
    if (items.has_keys())
      prefetch_lines<1>(
          items.index.home(key_index::hash_of(ids.data()[smaller(position + index_lookahead, ids.size() - 1)])));
    const std::int64_t row = items.find(ids.data()[position]);
    if (row == skipped && !items.has_keys())
      fail(describe(
          fault{fault_kind::bad_id, {.ids_name = "candidates"}, position, ids.data()[position], items.own_rows}));
    std::uint64_t slot = scramble(static_cast<std::uint64_t>(row)) & (slots - 1);
    while (met[slot] != skipped && met[slot] != row) slot = (slot + 1) & (slots - 1);
    if (row != skipped && met[slot] == skipped) met[slot] = rows[count++] = row;
  }
  return {rows, count};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
