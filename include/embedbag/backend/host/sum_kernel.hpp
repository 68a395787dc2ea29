// The backward pass's hot loop: sums the gradients of some runs in registers, in the columns of one tile. It is
// compiled for each type of gradient, instruction set and number of packs.
#pragma once

#include <embedbag/backend/host/tile_kernels.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/core/prefetch.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The rows that later runs will update. The summing kernel, whose loop is short, asks for their first lines, and the
/// updating kernel for the others. So the memory is busy during both.
struct later_rows {
  const std::int64_t* ids = nullptr;  // one for each run of a block; null if nothing is prefetched
  row_prefetcher values = {};
  row_prefetcher state = {};
};

template <std::floating_point T>
struct sum_job {
  const any_gradients* gradients;
  const std::uint32_t* bounds;  // sorted positions of `count` runs or chunks, each at most one chunk long
  std::int64_t count;
  range columns;
  T* sums;  // column 0 of the first sum
  std::int64_t stride;
  std::int64_t prefetching_end;  // positions before this one prefetch the gradients of later ones
  const later_rows* later;
};

template <class Gradients>
struct sum_kernel {
  using value = typename Gradients::value_type;
  using signature = void(const sum_job<value>&);

  template <class Team>
  static constexpr tile_steps steps = is_tuned<Team> ? tile_steps::by_cache_line : tile_steps::doubling;

  template <simd::team Team, int Packs>
  struct sized {
    EMBEDBAG_LAMBDA static void run(Team /*team*/, const sum_job<value>& job) {
      const any_gradients& shared = *job.gradients;
      const tile<simd::team_pack<Team, value>, Packs, steps<Team>> part(job.columns.size());
      const std::uint32_t* const tags = shared.runs.positions;
      const std::int64_t first = job.columns.begin;
      const std::int64_t prefetching_end = job.prefetching_end;
      constexpr std::int64_t ahead = host_tuning::lookahead_gradients;
      if (shared.contributions == nullptr) {
        const std::uintptr_t start = shared.tagged_rows + static_cast<std::uintptr_t>(first) * sizeof(element);
        const auto row_at = [=](std::int64_t index) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the rows may be in several arrays
          return reinterpret_cast<const element*>(start + tags[index] * sizeof(element));
        };
        return sum_each(job, part, [&](auto* sum, std::int64_t index) EMBEDBAG_LAMBDA {
          if (index < prefetching_end) prefetch_tile<cache::first, bits>(part, row_at(index + ahead));
          const element* const row = opaque(row_at(index));
          EMBEDBAG_UNROLL
          for (int i = 0; i < part.packs; ++i) sum[i] = sum[i] + part[i].load(row);
        });
      }
      Gradients gradients = Gradients::of(shared);
      if (gradients.winners != nullptr) gradients.winners += first;
      sum_each(job, part, [&](auto* sum, std::int64_t index) EMBEDBAG_LAMBDA {
        if (index < prefetching_end) {
          prefetch_lines<1>(gradients.contributions + tags[index + 2 * ahead]);
          // This gradient may belong to the next table, and be narrower.
          prefetch_tile<cache::first, bits>(part, gradients.contributions[tags[index + ahead]].row,
                                            static_cast<std::size_t>(first) * sizeof(element));
        }
        auto next = gradients.contributions[tags[index]];
        next.row = opaque(next.row + first);
        EMBEDBAG_UNROLL
        for (int i = 0; i < part.packs; ++i) sum[i] = gradients.add(sum[i], next, tags + index, part[i]);
      });
    }
  };

 private:
  using element = typename Gradients::element_type;
  static constexpr int bits = 8 * sizeof(element);

  template <class Tile, class Add>
  EMBEDBAG_LAMBDA static void sum_each(const sum_job<value>& job, const Tile& part, const Add& add) {
    using pack = typename Tile::pack_type;
    const std::int64_t stride = job.stride;
    value* sums = job.sums + job.columns.begin;
    std::int64_t index = job.bounds[0];
    later_rows later = job.columns.begin == 0 ? *job.later : later_rows{};
    for (const std::uint32_t *bound = job.bounds, *last = bound + job.count; bound != last; sums += stride) {
      if (later.ids != nullptr) {
        later.values.first_line(*later.ids);
        later.state.first_line(*later.ids++);
      }
      pack sum[Tile::packs];
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) sum[i] = pack(0);
      const std::int64_t end = *++bound;
      do {
        add(sum, index);
      } while (++index < end);
      part.store(sums, sum);
    }
  }
};

template <std::floating_point T>
using sum_kernels = tile_kernels<void(const sum_job<T>&)>;

template <class Gradients>
struct find_sum_kernels {
  using kernels = sum_kernels<typename Gradients::value_type>;

  static const kernels* run(isa set) {
    return with_team<const kernels*>(
        set, []<class Team>(Team /*team*/) { return &tile_kernels_on<sum_kernel<Gradients>, Team>; });
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
