// The lookup's hot loop: pools some segments, in the columns of one tile. It reads ids and offsets in place, and checks
// each as it goes. It is compiled for each layout, combiner, instruction set, number of packs and pool_loop.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/tile_fold.hpp>
#include <embedbag/backend/host/tile_job.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// For wider tiles the prefetching loop's extra tests cost nothing noticeable, so it serves cached rows too.
inline constexpr int most_cached_loop_packs = 4;

constexpr tile_steps steps_of(pool_loop loop) {
  return loop == pool_loop::general ? tile_steps::doubling : tile_steps::by_cache_line;
}

/// Rounds a row of sums to 16 bits. It is shared by all the kernels that have no inline code for that output type.
struct narrow_kernel {
  template <simd::team Team, class Narrow>
  EMBEDBAG_LAMBDA static void run(Team team, const float* sums, Narrow* result, std::int64_t width) {
    team.template for_columns<float>(width, [&](auto at) EMBEDBAG_LAMBDA { at.store(result, at.load(sums)); });
  }
};

template <class Table, combiner Kind, pool_loop Loop, simd::team Team, int Packs>
class tile_pooler {
 public:
  EMBEDBAG_LAMBDA static void run(Team /*team*/, tile_job& job) {
    const fold rows(job.rows);
    const id_reader plain_ids = {{job.ids.data}, job.lookahead, job.prefetching_end};
    const any_int64* bound = job.bounds;
    char* result = job.results;
    std::int64_t position = *bound;
    if (position < 0) return refuse(job);

    // A fast path for bags of one id, which are common and would otherwise be dominated by per-bag overhead.
    if constexpr (Loop != pool_loop::general) {
      const bool may_copy = job.stores_sums && rows.columns().is_whole();
      const std::int64_t end =
          may_copy ? position + smaller<std::int64_t>(job.last_bound - bound, job.ids.size - position) : 0;
      for (; position < end && bound[1] == position + 1 && rows.has_row(plain_ids.ids[position]); ++position, ++bound) {
        sums bag;
        rows.add(bag, plain_ids.read(rows, position), 1);
        rows.finish(bag);
        prefetch_result<value>(job, rows.columns(), result);
        rows.columns().store_whole(reinterpret_cast<value*>(result), bag.packs);
        result += job.result_pitch;
      }
    }

    // Values needed once per bag are reloaded from the job, which leaves the registers for the loop over ids.
    for (; bound != job.last_bound; result += job.result_pitch) {
      const std::int64_t end = *++bound;
      if (__builtin_expect(!can_take(position, end) || end > job.ids.size, false)) return stop(job, bound - 1);
      sums bag;
      if constexpr (Loop == pool_loop::general) {
        add_general(job, rows, plain_ids, bag, position, end);
      } else {
        for (; position < end; ++position) add(job, rows, bag, plain_ids.read(rows, position), 1);
      }
      rows.finish(bag);
      if (__builtin_expect(!job.stores_sums, false) && divide_and_narrow(job, bag, result, bound)) continue;
      if (Packs <= most_cached_loop_packs || job.prefetches_results)
        prefetch_result<value>(job, rows.columns(), result);
      rows.columns().store(reinterpret_cast<value*>(result), bag.packs);
    }
  }

 private:
  using fold = tile_fold<Table, Kind, Team, Packs, steps_of(Loop)>;
  using tile_type = typename fold::tile_type;
  using sums = typename fold::sums;
  using value = typename Table::value_type;
  using plain_narrow = plain_narrow_result<typename Table::layout_type>;

  static constexpr int columns = tile_type::packs * fold::pack::width;
  static constexpr bool has_weighted_loop = Kind == combiner::add && is_tuned<Team>;

  struct id_reader {
    index_array ids;
    std::int64_t lookahead;
    std::int64_t prefetching_end;

    /// Also prefetches the row of a later id.
    EMBEDBAG_INLINE std::int64_t read(const fold& rows, std::int64_t position) const {
      if (Loop != pool_loop::cached && position < prefetching_end) rows.prefetch(ids[position + lookahead]);
      return ids[position];
    }
  };

  EMBEDBAG_INLINE static void refuse(tile_job& job) { job.met_bad_input = true; }

  EMBEDBAG_INLINE static bool can_take(std::int64_t begin, std::int64_t end) {
    if constexpr (Kind != combiner::add) return begin <= end;
    return static_cast<std::uint64_t>(end) - static_cast<std::uint64_t>(begin) <= fold::chunk_ids;
  }

  EMBEDBAG_INLINE static void stop(tile_job& job, const any_int64* bag) {
    if (bag[1] < bag[0] || bag[1] > job.ids.size) return refuse(job);
    job.long_bag = bag;
    job.chunk_ids = fold::chunk_ids;
  }

  EMBEDBAG_INLINE static void add(tile_job& job, const fold& rows, sums& bag, std::int64_t id, float weight) {
    if (__builtin_expect(rows.has_row(id), true) &&
        (Loop != pool_loop::general || __builtin_expect(id != job.padding_id, true))) {
      rows.add(bag, id, weight);
    } else if (!job.padded || id != job.padding_id) {
      refuse(job);
    }
  }

  /// Moves `position` to the bag's end.
  EMBEDBAG_INLINE static void add_general(tile_job& job, const fold& rows, const id_reader& plain_ids, sums& bag,
                                          std::int64_t& position, std::int64_t end) {
    const float* const weights = Kind == combiner::add ? job.weights : nullptr;
    if (has_weighted_loop && weights != nullptr && job.ids.type == index_type::int64) {
      for (; position < end; ++position) add(job, rows, bag, plain_ids.read(rows, position), weights[position]);
    } else {
      const id_reader ids = {job.ids, job.lookahead, job.prefetching_end};
      for (; position < end; ++position)
        add(job, rows, bag, ids.read(rows, position), weights != nullptr ? weights[position] : 1);
    }
  }

  /// A store to an uncached line would stall all the stores after it.
  template <class T>
  EMBEDBAG_INLINE static void prefetch_result([[maybe_unused]] const tile_job& job,
                                              [[maybe_unused]] const tile_type& part,
                                              [[maybe_unused]] const char* result) {
    if constexpr (Loop != pool_loop::cached && host_tuning::lookahead_ids > 0) {
      prefetch_tile<cache::first, 8 * sizeof(T)>(
          part, result, static_cast<std::size_t>(job.result_pitch) * host_tuning::lookahead_results);
    }
  }

  /// Returns whether it has stored the result. It reads everything from the job, so it takes no register from the loop.
  EMBEDBAG_INLINE static bool divide_and_narrow(const tile_job& job, sums& bag, [[maybe_unused]] char* result,
                                                const any_int64* end_bound) {
    if (job.divisors != nullptr) bag.divide(static_cast<const value*>(job.divisors)[end_bound - job.bounds - 1]);
    if constexpr (std::same_as<value, float>) {
      if (job.result_kind == kind_of<value>) return false;
      const tile_type part(job.rows.width);
      if (Loop != pool_loop::general || (is_tuned<Team> && job.result_kind == kind_of<plain_narrow>)) {
        prefetch_result<plain_narrow>(job, part, result);
        part.store(reinterpret_cast<plain_narrow*>(result), bag.packs);
      } else {
        value row[columns];
        part.store_whole(row, bag.packs);
        if (job.result_kind == element_kind::f16) {
          narrow(row, reinterpret_cast<float16*>(result), job.rows.width);
        } else {
          narrow(row, reinterpret_cast<bfloat16*>(result), job.rows.width);
        }
      }
    }
    return std::same_as<value, float>;
  }

  template <class Narrow>
  EMBEDBAG_LAMBDA static void narrow(const float* row, Narrow* result, std::int64_t width) {
    Team::template enter<narrow_kernel>(row, result, width);
  }
};

template <class Table, combiner Kind, pool_loop Loop>
struct pool_kernel {
  using value = typename Table::value_type;
  using signature = void(tile_job&);

  /// A partial pack is slow enough to hide a few extra tests, especially without masked loads.
  static constexpr pool_loop loop_for(int packs, int pack_bytes) {
    if (packs == partial_pack && pack_bytes < 64) return pool_loop::general;
    return Loop == pool_loop::cached && (packs > most_cached_loop_packs || packs == partial_pack)
               ? pool_loop::prefetching
               : Loop;
  }

  template <class Team>
  static constexpr tile_steps steps = steps_of(Loop);
  template <class Team, int Packs>
  using sized = tile_pooler<Table, Kind, loop_for(Packs, sizeof(simd::team_pack<Team, value>)), Team, Packs>;
};

/// The general loop replaces the other two where they are not worth their code size.
template <class Table, combiner Kind, class Team>
inline constexpr pool_kernels pool_kernels_on = [] {
  constexpr auto general = tile_kernels_on<pool_kernel<Table, Kind, pool_loop::general>, Team>;
  if constexpr (Kind == combiner::add && is_tuned<Team>) {
    return pool_kernels{{tile_kernels_on<pool_kernel<Table, Kind, pool_loop::cached>, Team>,
                         tile_kernels_on<pool_kernel<Table, Kind, pool_loop::prefetching>, Team>, general},
                        true};
  } else {
    return pool_kernels{{general, general, general}, false};
  }
}();

template <row_layout Layout, combiner Kind>
struct find_pool_kernels {
  static const pool_kernels* run(isa set) {
    return with_team<const pool_kernels*>(
        set, []<class Team>(Team /*team*/) { return &pool_kernels_on<table_view<const Layout>, Kind, Team>; });
  }
};

/// Names only the kernels that `Pooling` may need.
template <row_layout Layout, pooling_rule Pooling>
pool_policies policies_of(isa set, [[maybe_unused]] const any_rows& rows, [[maybe_unused]] combiner kind) {
  if constexpr (variant_layout<Layout>) {
    return static_cast<const Layout*>(rows.layout)->visit([&]<class Chosen>(Chosen /*layout*/) {
      return policies_of<Chosen, Pooling>(set, rows, kind);
    });
  } else {
    pool_policies found = {nullptr, column_bits<Layout>, kind_of<typename Layout::value_type>,
                           kind_of<plain_narrow_result<Layout>>};
    const auto choose = [&](auto chosen) { found.kernels = entry<find_pool_kernels<Layout, chosen()>>()(set); };
    if constexpr (fixed_combiner<Pooling> && !is_of_features<Pooling>) {
      choose(std::integral_constant<combiner, may_pick_a_row<Pooling> ? Pooling::combines : combiner::add>{});
    } else {
      struct {
        combiner combines;
      } const rule = {kind};
      with_combiner(rule, choose);
    }
    return found;
  }
}

template <row_layout Layout, pooling_rule Pooling>
host_pooler host_pooler_for() {
  if constexpr (has_divisor<Pooling> || may_pick_a_row<Pooling>) {
    return {policies_of<Layout, Pooling>, entry<find_divisors<typename Layout::value_type>>()};
  } else {
    return {policies_of<Layout, Pooling>, nullptr};
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
