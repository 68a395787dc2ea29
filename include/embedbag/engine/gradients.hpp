// Groups a batch's ids, and works out what each contributes to its row's gradient. backward() and the fused update
// share this.
#pragma once

#include <embedbag/engine/sorted_batch.hpp>
#include <embedbag/ops/backward.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns the cheapest form of tag that can distinguish these features' contributions.
inline id_tags cheapest_tags(const placed_features& placed) {
  bool divides = false;
  std::uint64_t lowest = ~std::uint64_t{0};
  std::uint64_t highest = 0;
  std::uint64_t element_bytes = 1;
  for (std::int64_t index = 0; index < placed.features.size(); ++index) {
    const auto& feature = placed.features.peek(index);
    if (feature.bags.weighted || picks_a_row(feature.pooling.combines)) return {};
    divides = divides || needs_divisor(feature.pooling);
    const footprint rows = footprint::of(feature.matrix);
    if (rows.empty()) continue;
    lowest = smaller(lowest, rows.address());
    highest = larger(highest, rows.end());
    element_bytes = rows.bytes(1);
  }
  if (!divides && lowest < highest && highest - lowest <= element_bytes << 32U) {
    return {tag_form::gradient, static_cast<std::uintptr_t>(lowest)};
  }
  return {placed.segments < placed.positions ? tag_form::segment : tag_form::position};
}

struct placed_gradients : any_gradients {
  placed_features placed;
  std::uint64_t common_flags = 0;  // as from find_rows_of()
};

/// Checks the offsets and ids of features whose ids are rows, and returns their gradients, ready to be summed.
template <back_end Backend>
placed_gradients gradients_of(call<Backend>& work, feature_list features, std::int64_t stacked_rows,
                              const gradient_kernels<Backend>& kernels, const summing_options& options = {}) {
  const placed_features placed = place(work, features);
  const id_tags tags =
      options.sorted == nullptr && takes_any_tags<Backend>(stacked_rows) ? cheapest_tags(placed) : id_tags{};
  any_gradients gradients = {.runs = options.sorted != nullptr ? kept_runs(work, *options.sorted, placed, stacked_rows)
                                                               : group_ids(work, placed, stacked_rows, tags),
                             .tagged_rows = tags.gradients,
                             .by_frequency = options.by_frequency};
  for (const any_feature& feature : features) {
    const std::int64_t element_bytes = feature.matrix.element_bytes();
    gradients.row_bytes += feature.segments * feature.dim * element_bytes;
    gradients.row_address_bits |= reinterpret_cast<std::uintptr_t>(feature.matrix.data) |
                                  static_cast<std::uintptr_t>((feature.matrix.stride | feature.dim) * element_bytes);
  }
  kernels.contribute(work, placed, tags.form, gradients);
  if (placed.winner_rows > 0) kernels.note_winners(work, placed, gradients);
  return {gradients, placed};
}

/// Like find_rows_of(), for ids that get a gradient. It then places the features in the stack.
template <back_end Backend>
std::uint64_t find_trained_rows(call<Backend>& work, const table_list& tables, const table_stack& stack,
                                feature_list features) {
  for (const any_feature& feature : features) {
    const table_part part = tables[feature.table_index];
    if (feature.bags.ids.size == 0 || !part.takes_keys() || part.dynamic->store.clock > 0 ||
        part.dynamic->store.size() > 0)
      continue;
    fail(located(
        part.site,
        {errc::bad_argument,
         {"no key has ever been inserted, so nothing would be learnt: train with lookup_or_insert, not lookup"}}));
  }
  const std::uint64_t common_flags = find_rows_of(work, tables, features);
  stack.place(tables, features);
  return common_flags;
}

/// Begins a backward pass: returns its batch, with the shapes checked.
template <back_end Backend>
given_batch accept_gradient(call<Backend>& work, pass<Backend>& steps, const batch_call& arguments,
                            const summing_options& options) {
  steps.agree_on({options.by_frequency ? 1.0 : 0.0});
  batch_ref batch = arguments.batch;
  if (options.sorted != nullptr) batch.kept = options.sorted;
  steps.agree_on_batch(batch);
  given_batch given(arguments);
  require(given.check(work, "d_out"));
  // Routes carry the whole batch. A sort depends only on the rows, which kept_runs() checks.
  const bool has_routes = options.sorted != nullptr && arguments.model.origins != nullptr;
  if (has_routes && !holds(work, *options.sorted, described_features(work, given)))
    fail(errc::bad_argument, {"the sorted batch was made from other ids, offsets, weights or options"});
  return given;
}

/// The sort that was done ahead for this process's rows, if any.
inline const kept_batch* sort_for(const given_batch& given, const summing_options& options) {
  if (given.tables.model.origins != nullptr) return nullptr;
  if (options.sorted != nullptr) return options.sorted;
  // A lookup may since have given the batch's keys other rows.
  const kept_batch* const kept = given.kept();
  return kept != nullptr && kept->routes == nullptr && !kept->has_keys ? kept : nullptr;
}

/// Returns the gradients of this process's rows. The owners sort their ids before the gradients are sent, so that a
/// single agreement also covers the sort.
template <back_end Backend>
placed_gradients gradients_at_rows(call<Backend>& work, pass<Backend>& steps, const given_batch& given,
                                   const table_stack& stack, const gradient_kernels<Backend>& kernels,
                                   const summing_options& options) {
  const feature_list features = steps.send_ids(
      work, given, options.by_frequency ? batch_purpose::backward_by_frequency : batch_purpose::backward);
  const std::uint64_t common_flags = find_trained_rows(work, given.tables, stack, features);
  steps.prepare_gradients(work, features);
  placed_gradients gradients =
      gradients_of(work, features, stack.rows(), kernels, {options.by_frequency, sort_for(given, options)});
  gradients.common_flags = common_flags;
  return gradients;
}

inline stacked_table stacked_table_of(const feature_base& feature) { return {0, feature.rows, feature.dim}; }

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
