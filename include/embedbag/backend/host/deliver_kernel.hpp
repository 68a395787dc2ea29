// Hands summed runs to their target, and prefetches the rows that later runs will touch.
#pragma once

#include <embedbag/backend/host/sum_kernel.hpp>
#include <embedbag/backend/host/tile_kernels.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <new>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <std::floating_point T>
struct delivery {
  const std::int64_t* ids;
  range block;
  const T* sums;
  std::int64_t stride = 0;
  later_rows later = {};
};

template <std::floating_point T>
struct summed_row {
  const T* values;

  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> operator()(Columns at) const {
    return at.load(values);
  }
};

/// A team for rows that are scattered in memory. It takes a row's packs from its two ends in turn. If it went in order,
/// the processor would fetch the lines after the row too, which costs a large table's step a quarter of its speed.
///
/// If `WholePacks` is set, rows are one or more whole packs. The loop then runs at least once, so the compiler can
/// hoist a rule's constants out of it. Trial steps are rare, and use the general kernel.
template <simd::team Team, bool WholePacks>
struct scattered_team : Team {
  static constexpr bool takes_trials = !WholePacks;

  template <class T, class Function>
  EMBEDBAG_LAMBDA static void for_columns(std::int64_t dim, const Function& function) {
    using pack = simd::team_pack<Team, T>;
    const std::int64_t whole = WholePacks ? dim : dim - dim % pack::width;
    if (WholePacks || whole > 0) {
      for (std::int64_t first = 0, leap = whole - pack::width;; leap = (leap > 0 ? pack::width : -pack::width) - leap) {
        function(simd::columns<pack, simd::all_lanes>{first, {}});
        if (leap == 0) break;
        first += leap;
      }
    }
    if constexpr (!WholePacks) {
      if (whole < dim) function(simd::columns<pack, int>{whole, static_cast<int>(dim - whole)});
    }
  }
};

template <bool WholePacks>
struct deliver_kernel {
  template <simd::team Team, class Target, std::floating_point T>
  EMBEDBAG_LAMBDA static void run(Team /*team*/, const Target& shared, const delivery<T>& shared_job) {
    const scattered_team<Team, WholePacks> team;
    // Local copies, which no store can alias.
    Target target = shared;
    const delivery<T> job = shared_job;
    // An optimizer's target points to its step's constants, so copy those too.
    if constexpr (has_plan<Target>) {
      const auto plan = *target.plan;
      target.plan = &plan;
      if constexpr (Target::adapts) {
        adapt_and_update(team, target, job);
      } else {
        deliver_each(team, target, job);
      }
    } else {
      deliver_each(team, target, job);
    }
  }

 private:
  /// Calls function(run, id, gradient) for each run of the block.
  template <std::floating_point T, class Function>
  EMBEDBAG_LAMBDA static void for_each_run(const stacked_table& table, const delivery<T>& job, bool prefetches,
                                           const Function& function) {
    const std::int64_t* later_id = prefetches ? job.later.ids : nullptr;
    const T* sum = job.sums;
    std::int64_t run = job.block.begin;
    do {
      if (later_id != nullptr) {
        job.later.values.other_lines(*later_id);
        job.later.state.other_lines(*later_id++);
      }
      function(run, job.ids[run] - table.first_stacked_row, summed_row<T>{sum});
      sum += job.stride;
    } while (++run < job.block.end);
  }

  template <simd::team Team, class Target, std::floating_point T>
  EMBEDBAG_LAMBDA static void deliver_each(const Team& team, const Target& target, const delivery<T>& job) {
    for_each_run(target, job, true, [&](std::int64_t run, std::int64_t id, summed_row<T> gradient) EMBEDBAG_LAMBDA {
      target(team, run, id, gradient);
    });
  }

  /// A row's rule waits for a horizontal sum, a root and a division. In a loop of their own, many rows wait at once.
  template <simd::team Team, class Target, std::floating_point T>
  EMBEDBAG_LAMBDA static void adapt_and_update(const Team& team, const Target& target, const delivery<T>& job) {
    using step = decltype(target.step_for(team, 0, 0, summed_row<T>{}));
    alignas(step) std::byte room[host_tuning::block_runs * sizeof(step)];
    step* const steps = reinterpret_cast<step*>(room);
    for_each_run(target, job, false, [&](std::int64_t run, std::int64_t id, summed_row<T> gradient) EMBEDBAG_LAMBDA {
      ::new (steps + (run - job.block.begin)) step(target.step_for(team, run, id, gradient));
    });
    for_each_run(target, job, true, [&](std::int64_t run, std::int64_t id, summed_row<T> gradient) EMBEDBAG_LAMBDA {
      target.update(team, run, id, gradient, step(steps[run - job.block.begin]));
    });
  }
};

template <class Target, std::floating_point T>
struct deliver {
  static void run(isa set, const stacked_table& table, const delivery<T>& job) {
    const auto& target = static_cast<const Target&>(table);
    // A masked pack waits for every cache line under it, so avoid one that lies mostly past the row's end.
    constexpr std::int64_t wide_pack = cache_line_bytes / sizeof(T);
    if (set == isa::avx512 && (target.dim - 1) % wide_pack < wide_pack / 2) set = isa::avx2;
    with_team<void>(set, [&]<class Team>(Team /*team*/) {
      if constexpr (is_tuned<Team>) {
        bool is_trial = false;
        if constexpr (has_plan<Target>) is_trial = target.plan->is_trial(Team{});
        if (!is_trial && target.dim > 0 && target.dim % simd::team_pack<Team, T>::width == 0) {
          return Team::template enter<deliver_kernel<true>, const Target&, const delivery<T>&>(target, job);
        }
      }
      Team::template enter<deliver_kernel<false>, const Target&, const delivery<T>&>(target, job);
    });
  }
};

/// Not a lambda, since nvcc lets a target call only what is declared for the device too.
template <std::floating_point T>
struct deliver_chosen {
  isa set;
  const delivery<T>& job;

  EMBEDBAG_MAY_CALL_HOST
  template <class Chosen>
  EMBEDBAG_INLINE void operator()(const Chosen& chosen) const {
    entry<deliver<Chosen, T>>()(set, chosen, job);
  }
};

/// A type-erased list of targets, so that the code around the kernels is compiled once.
template <std::floating_point T>
struct any_targets {
  const void* list;
  std::int64_t count;
  const stacked_table& (*item)(const void* list, std::int64_t index);
  touched_rows (*touched)(const stacked_table&);
  void (*take)(isa, const stacked_table&, const delivery<T>&);

  template <class Targets, class Target = item_of<Targets>>
  static any_targets of(const Targets& targets) {
    return {&targets, targets.size(),
            [](const void* typed, std::int64_t index) -> const stacked_table& {
              return (*static_cast<const Targets*>(typed))[index];
            },
            [](const stacked_table& table) { return touched_by(static_cast<const Target&>(table)); },
            [](isa set, const stacked_table& table, const delivery<T>& job) {
              if constexpr (is_target_choice<Target>) {
                static_cast<const Target&>(table).visit(deliver_chosen<T>{set, job});
              } else {
                entry<deliver<Target, T>>()(set, table, job);
              }
            }};
  }

  EMBEDBAG_INLINE std::int64_t size() const { return count; }
  EMBEDBAG_INLINE const stacked_table& operator[](std::int64_t index) const { return item(list, index); }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
