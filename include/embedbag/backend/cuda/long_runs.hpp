// Sums the chunks of long runs in parallel, before the update, so that a hot id cannot stall the grid.
#pragma once

#include <embedbag/backend/cuda/gradient_loads.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/backend/runs.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Slot `s` corresponds to sorted position `s << shift`, and a run is long if it is longer than that spacing. A long
/// run's first chunk uses the first slot inside it, and every other chunk uses the last slot at or before its start. So
/// no two chunks share a slot, and a chunk's slot is found without a search.
template <std::floating_point T>
struct chunk_sums {
  T* values;
  std::int64_t stride;
  int shift;

  EMBEDBAG_INLINE std::int64_t spacing() const { return std::int64_t{1} << shift; }
  EMBEDBAG_INLINE bool is_long(range run) const { return run.size() > spacing(); }

  EMBEDBAG_INLINE std::int64_t slot_of(range run, std::int64_t chunk_start) const {
    return (chunk_start + (chunk_start == run.begin ? spacing() - 1 : 0)) >> shift;
  }

  /// The sum of a long run: its chunks' sums, in order.
  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> total(range run, Columns at) const {
    constexpr int slots = cuda_tuning::chunk_sums_in_flight * sizeof(float) / sizeof(T);
    const simd::columns<simd::pack_of<Columns>, simd::all_lanes> whole = {at.first, {}};
    const std::int64_t step = (run_chunk_ids >> shift) * stride;
    auto sum = whole.load(values + slot_of(run, run.begin) * stride);
    const T* next = values + slot_of(run, run.begin + run_chunk_ids) * stride;
    auto left = static_cast<int>((run.size() - 1) / run_chunk_ids);
    EMBEDBAG_NO_UNROLL
    for (; left >= slots; left -= slots) {
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < slots; ++slot, next += step) sum = sum + whole.load(next);
    }
    EMBEDBAG_NO_UNROLL
    for (; left > 0; --left, next += step) sum = sum + whole.load(next);
    return at.padded(sum, 0);
  }
};

/// A warp takes a window of run_chunk_ids sorted positions, and sums the chunks that start in it. The launch's parts
/// take turns at those chunks, and at the strips of a row that is wider than a warp.
template <class Gradients>
struct sum_chunks {
  using value = typename Gradients::value_type;
  using pack = typename loaded_gradients<Gradients>::pack;
  static constexpr int resident_blocks = 2;
  static constexpr bool takes_whole_warps = true;
  static constexpr int strip_columns = gpu::warp_threads * pack::width;

  loaded_gradients<Gradients> gradients;
  carried_list<stacked_table> tables;
  chunk_sums<value> sums;
  fault_reporter faults;
  int parts;

  EMBEDBAG_INLINE void operator()(gpu::thread_group warp, grid_share share) const {
    const id_runs& runs = gradients.runs;
    if (faults.any() && faults.any_before(fault_kind::non_finite_gradient)) return;
    const auto count = static_cast<std::uint32_t>(*runs.count);
    const std::uint32_t positions = runs.starts[count];
    if (positions - count < sums.spacing()) return;
    EMBEDBAG_NO_UNROLL
    for (std::int64_t start = share.first * run_chunk_ids; start < positions; start += share.step * run_chunk_ids) {
      const auto window = static_cast<std::uint32_t>(start);
      auto turn = static_cast<int>(share.part);
      EMBEDBAG_NO_UNROLL
      for (std::uint32_t first = run_at(warp, window, count, positions - count), later = 0; later == 0;
           first += gpu::warp_threads) {
        const std::uint32_t run = smaller(first + static_cast<std::uint32_t>(warp.rank()), count);
        const range span = {runs.starts[run], runs.starts[smaller(run + 1, count)]};
        const std::int64_t chunk = chunk_from(span, start);
        later = warp.ballot(span.end >= smaller<std::int64_t>(start + run_chunk_ids, positions));
        EMBEDBAG_NO_UNROLL
        for (std::uint32_t found = warp.ballot(sums.is_long(span) && chunk < smaller(span.end, start + run_chunk_ids));
             found != 0; found &= found - 1)
          sum_strips(warp, first + gpu::count_bits(~found & (found - 1)), start, turn);
      }
    }
  }

 private:
  /// The start of the run's first chunk at or after `position`.
  EMBEDBAG_INLINE static std::int64_t chunk_from(range run, std::int64_t position) {
    return run.begin + ceil_div(larger(position - run.begin, 0), run_chunk_ids) * run_chunk_ids;
  }

  /// The run that has this sorted position. In each round of the search, every thread tries one place.
  EMBEDBAG_INLINE std::uint32_t run_at(const gpu::thread_group& warp, std::uint32_t position, std::uint32_t count,
                                       std::uint32_t repeats) const {
    std::uint32_t low = position - smaller(position, repeats);
    std::uint32_t high = smaller(position, count - 1);
    while (low < high) {
      const std::uint32_t gap = (high - low + gpu::warp_threads) / (gpu::warp_threads + 1);
      const std::uint32_t tried = low + gap * static_cast<std::uint32_t>(warp.rank() + 1);
      const std::uint32_t passed =
          gpu::count_bits(warp.ballot(tried <= high && gradients.runs.starts[tried] <= position));
      low += gap * passed;
      if (passed < gpu::warp_threads) high = smaller(high, low + gap - 1);
    }
    return low;
  }

  /// Sums those strips of the run's chunk for which `turn` comes to zero.
  EMBEDBAG_INLINE void sum_strips(const gpu::thread_group& warp, std::uint32_t run, std::int64_t window,
                                  int& turn) const {
    const range span = gradients.runs.span(run);
    const std::int64_t begin = chunk_from(span, window);
    const auto end = static_cast<std::uint32_t>(smaller(begin + run_chunk_ids, span.end));
    const auto dim = static_cast<int>(tables[table_of_row(tables, gradients.runs.ids[run])].dim);
    value* const slot = sums.values + sums.slot_of(span, begin) * sums.stride;
    EMBEDBAG_NO_UNROLL
    for (int strip = 0; strip < dim; strip += strip_columns) {
      if (turn-- > 0) continue;
      turn = parts - 1;
      const int column = strip + warp.rank() * pack::width;
      const pack sum =
          sum_of(warp, static_cast<std::uint32_t>(begin), end, {column, clamped(dim - column, 0, pack::width)});
      if (column < dim) sum.store(slot + column, simd::all_lanes{});
    }
  }

  /// Each thread loads one position's contribution a round ahead, and they broadcast them in turn.
  EMBEDBAG_INLINE pack sum_of(const gpu::thread_group& warp, std::uint32_t begin, std::uint32_t end,
                              simd::columns<pack, int> at) const {
    constexpr int slots = smaller<int>(
        cuda_tuning::long_run_gradients_in_flight * sizeof(float) / sizeof(value) / (Gradients::may_pick ? 2 : 1),
        gpu::warp_threads);
    const auto position_from = [&](std::uint32_t first) {
      return gradients.runs.positions[smaller(first + static_cast<std::uint32_t>(warp.rank()), end - 1)];
    };
    std::uint32_t position = position_from(begin + gpu::warp_threads);
    auto next = gradients.contributions[position_from(begin)];
    pack sum(0);
    EMBEDBAG_NO_UNROLL
    for (std::uint32_t first = begin; first < end; first += gpu::warp_threads) {
      const auto own = next;
      next = gradients.contributions[position];
      position = position_from(first + 2 * gpu::warp_threads);
      sum =
          gradients.template add_in_order<slots>(sum, first, static_cast<int>(smaller(end - first, gpu::warp_threads)),
                                                 at, [&](int index) { return warp.broadcast(own, index); });
    }
    return sum;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
