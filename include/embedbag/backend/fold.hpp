// How a bag's rows become its result, on every back end.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/pooling/pooling.hpp>
#include <embedbag/simd/columns.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A longer bag is added in chunks of this many positions, and then the chunks' sums in order, so that its rounding
/// error stays small. Results depend on this size.
inline constexpr std::int64_t bag_chunk_ids = 1024;

/// What a bag's fold starts from.
template <combiner Kind, simd::pack Pack>
EMBEDBAG_INLINE Pack fold_start() {
  if constexpr (Kind == combiner::add) return Pack(0);
  return Pack(Kind == combiner::max ? -infinity<float>() : infinity<float>());
}

/// Folds one more row into a bag's result.
template <combiner Kind, simd::pack Pack>
EMBEDBAG_INLINE Pack fold_row(const Pack& so_far, const Pack& row, [[maybe_unused]] const Pack& weight) {
  if constexpr (Kind == combiner::add) {
    return fma(weight, row, so_far);
  } else if constexpr (Kind == combiner::max) {
    return maximum(so_far, row);
  } else {
    return minimum(so_far, row);
  }
}

/// A bag's result, from its fold and its divisor.
template <simd::pack Pack>
EMBEDBAG_INLINE Pack divided(const Pack& folded, typename Pack::value_type divisor) {
  if (divisor == 1) return folded;
  return divisor == 0 ? Pack(0) : folded / divisor;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
