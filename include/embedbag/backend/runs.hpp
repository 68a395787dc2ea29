// Positions grouped into runs of one id, and how a run's gradient is summed on every back end.
#pragma once

#include <embedbag/backend/any_matrix.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/simd/columns.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Positions are 32 bits wide while they are sorted.
inline constexpr std::int64_t most_grouped_ids = 2'000'000'000;

inline void require_groupable(std::int64_t count, const char* what) {
  if (count > most_grouped_ids) {
    fail(errc::too_large, {"there are ", count, " ", what, ", and the limit is ", most_grouped_ids});
  }
}

/// A run is summed in chunks of this many ids, and the chunk sums are then added in order. Results depend on this size.
inline constexpr std::int64_t run_chunk_ids = 256;

/// No id to be grouped exceeds `greatest`. If `drops_greatest` is set, ids equal to it mark skipped positions.
struct id_range {
  std::uint64_t greatest;
  bool drops_greatest;
};

/// Arrays in the back end's space, with room for `capacity` positions.
struct id_runs {
  std::uint32_t* positions;  // by id, and ascending within an id
  std::uint32_t* starts;     // of each run in `positions`, and the end of the last
  std::int64_t* ids;         // of each run, ascending as unsigned numbers
  std::int64_t* count;       // of runs
  std::int64_t capacity;

  EMBEDBAG_INLINE range span(std::int64_t run) const { return {starts[run], starts[run + 1]}; }

  /// The first run whose id is at least `id`.
  EMBEDBAG_INLINE std::int64_t first_run_from(std::int64_t id) const {
    return partition_point(std::int64_t{0}, *count, [&](std::int64_t run) { return ids[run] < id; });
  }
};

inline constexpr std::uint32_t no_winners = 0xffffffffU;

/// What one position adds to its row's gradient.
template <std::floating_point T, floating_element Gradient>
struct alignas(16) contribution {
  const Gradient* row;
  T coefficient;
  std::uint32_t winners;  // for max and min, the index of the row that records which position won each column
};

/// Encodes a position as a floating-point number that compares equal to no other position's.
template <std::floating_point T>
EMBEDBAG_INLINE T position_tag(std::int64_t position) {
  constexpr std::uint32_t least_normal = 0x00800000U;
  return bits_as<float>(static_cast<std::uint32_t>(position) + least_normal);
}

/// A sparse gradient that has not been summed yet, whatever its types.
struct any_gradients {
  id_runs runs;
  const void* contributions = nullptr;  // by tag; null if tags are element offsets from `tagged_rows`
  std::uintptr_t tagged_rows = 0;
  std::int64_t row_bytes = 0;           // of all the gradients that are read
  std::uintptr_t row_address_bits = 0;  // every bit that is set in the address of any of their rows, or more
  const void* winners = nullptr;
  std::int64_t winners_stride = 0;
  bool by_frequency = false;
  double scale = 1;
  double clip = 0;  // none if zero
  bool clips_overflow = true;
  const void* sum_kernels = nullptr;  // the host's, which know the gradients' type
};

/// What happens to a row's gradient once it is summed.
template <std::floating_point T>
struct gradient_adjustment {
  bool by_frequency = false;
  T scale = 1;
  T clip = 0;  // none if zero
  /// Otherwise a sum that has overflowed becomes NaN, for a trial step to find.
  bool clips_overflow = true;

  EMBEDBAG_INLINE static gradient_adjustment of(const any_gradients& gradients) {
    return {gradients.by_frequency, static_cast<T>(gradients.scale), static_cast<T>(gradients.clip),
            gradients.clips_overflow};
  }

  EMBEDBAG_INLINE bool any() const { return by_frequency || scale != 1 || clip != 0; }

  template <simd::pack Pack>
  EMBEDBAG_INLINE Pack operator()(const Pack& sum, std::int64_t run_length) const {
    if (!any()) return sum;
    const Pack scaled = (by_frequency ? sum / run_length : sum) * scale;
    if (clip == 0) return scaled;
    // Finite gradients can add up to NaN, if parts of the sum overflow with opposite signs.
    const Pack clipped =
        -greater_or_first(-greater_or_first(if_equal(scaled, scaled, scaled, 0), Pack(-clip)), Pack(-clip));
    return clips_overflow ? clipped : fma(scaled, 0, clipped);
  }
};

/// any_gradients, as kernels see them.
template <floating_element Gradient, bool MayPick, std::floating_point T = arithmetic_of<Gradient>>
struct run_gradients {
  using value_type = T;
  using element_type = Gradient;
  using contribution_type = contribution<T, Gradient>;
  static constexpr bool may_pick = MayPick;

  id_runs runs;
  const contribution_type* contributions;
  const T* winners;
  std::int64_t winners_stride;
  gradient_adjustment<T> adjust;

  EMBEDBAG_INLINE static run_gradients of(const any_gradients& plain) {
    return {plain.runs, static_cast<const contribution_type*>(plain.contributions),
            static_cast<const T*>(plain.winners), plain.winners_stride, gradient_adjustment<T>::of(plain)};
  }

  /// Adds one position's contribution. A chunk's sum starts at zero, and adds its positions in order. Only max and min
  /// read `position`.
  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> add(const simd::pack_of<Columns>& sum, const contribution_type& next,
                                             const std::uint32_t* position, Columns at) const {
    return add(sum, at.load(next.row), next, position, at);
  }

  /// The same, for a caller that has already loaded these columns of next.row.
  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> add(const simd::pack_of<Columns>& sum, simd::pack_of<Columns> values,
                                             const contribution_type& next,
                                             [[maybe_unused]] const std::uint32_t* position,
                                             [[maybe_unused]] Columns at) const {
    if constexpr (MayPick) {
      if (next.winners != no_winners) {
        values = if_equal(at.load(winners + next.winners * winners_stride), position_tag<T>(*position), values, 0);
      }
    }
    return fma(values, next.coefficient, sum);
  }
};

/// A call's tables are stacked, so that one sort serves them all. This is one table's part of the stack. A target,
/// which receives a table's summed runs, derives from this and has:
///
///     operator()(team, run, id, gradient)   receives row `id` as gradient(columns); the whole team calls it together
///     blocked()                             true after a fault, when none of the call's data may be read or written
///     touched()                             optional: the memory to prefetch for each row
///     is_choice, visit(function)            optional: calls `function` with the target that this one stands for
struct stacked_table {
  std::int64_t first_stacked_row = 0;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  fault_site site = {};
  row_names names = {};
};

/// The base of targets that write, and so must stop after any fault.
struct guarded_table : stacked_table {
  fault_reporter faults;

  EMBEDBAG_INLINE bool blocked() const { return faults.any(); }
};

EMBEDBAG_INLINE range runs_of_table(const id_runs& runs, const stacked_table& stacked) {
  return {runs.first_run_from(stacked.first_stacked_row),
          runs.first_run_from(stacked.first_stacked_row + stacked.rows)};
}

struct touched_rows {
  strided_rows values = {};
  strided_rows state = {};
};

// Named concepts, since nvcc mistranslates a requires expression inside a lambda.

/// A target that takes an optimizer's step, which may be a trial.
template <class Target>
concept has_plan = requires(Target target) { target.plan; };

template <class Target>
concept is_target_choice = Target::is_choice;

template <class Target>
EMBEDBAG_INLINE touched_rows touched_by([[maybe_unused]] const Target& target) {
  if constexpr (requires { target.touched(); }) {
    return target.touched();
  } else {
    return {};
  }
}

/// Returns the index of the table that contains `stacked_row`.
template <class Tables>
EMBEDBAG_INLINE std::int64_t table_of_row(const Tables& tables, std::int64_t stacked_row) {
  return partition_point(std::int64_t{0}, tables.size() - 1, [&](std::int64_t table) {
    return tables[table].first_stacked_row + tables[table].rows <= stacked_row;
  });
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
