// Hands summed runs to their target, and prefetches the rows that later runs will touch.
#pragma once

#include <embedbag/backend/host/tile_kernels.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <std::floating_point T>
struct delivery {
  const std::int64_t* ids;
  range block;
  const T* sums;
  std::int64_t stride = 0;
  touched_rows touched = {};  // by id
  std::int64_t lookahead = 0;
  std::int64_t prefetching_end = 0;  // runs before this one prefetch the row of the run `lookahead` later

  EMBEDBAG_INLINE void prefetch(std::int64_t run) const {
    touched.values.prefetch(ids[run]);
    if (touched.state.bytes > 0) touched.state.prefetch(ids[run]);
  }
};

/// A team for rows of one or more whole packs. Its loop runs at least once, so the compiler can hoist a rule's
/// constants out of it. Trial steps are rare, and use the general kernel.
template <simd::team Team>
struct whole_pack_team : Team {
  static constexpr bool takes_trials = false;

  template <class T, class Function>
  EMBEDBAG_LAMBDA static void for_columns(std::int64_t dim, const Function& function) {
    using pack = simd::team_pack<Team, T>;
    std::int64_t first = 0;
    do {
      function(simd::columns<pack, simd::all_lanes>{first, {}});
    } while ((first += pack::width) < dim);
  }
};

struct deliver_kernel {
  template <simd::team Team, class Target, std::floating_point T>
  EMBEDBAG_LAMBDA static void run(Team team, const Target& shared, const delivery<T>& shared_job) {
    // Local copies, which no store can alias.
    Target target = shared;
    const delivery<T> job = shared_job;
    const auto deliver_all = [&]() EMBEDBAG_LAMBDA {
      const T* sum = job.sums;
      std::int64_t run = job.block.begin;
      do {
        if (run < job.prefetching_end) job.prefetch(run + job.lookahead);
        target(team, run, job.ids[run] - target.first_stacked_row,
               [sum](auto at) EMBEDBAG_LAMBDA { return at.load(sum); });
        sum += job.stride;
      } while (++run < job.block.end);
    };
    // An optimizer's target points to its step's constants, so copy those too.
    if constexpr (has_plan<Target>) {
      const auto plan = *target.plan;
      target.plan = &plan;
      deliver_all();
    } else {
      deliver_all();
    }
  }
};

struct deliver_whole_packs {
  template <simd::team Team, class Target, std::floating_point T>
  EMBEDBAG_LAMBDA static void run(Team /*team*/, const Target& target, const delivery<T>& job) {
    deliver_kernel::run(whole_pack_team<Team>{}, target, job);
  }
};

template <class Target, std::floating_point T>
struct deliver {
  static void run(isa set, const stacked_table& table, const delivery<T>& job) {
    const auto& target = static_cast<const Target&>(table);
    with_team<void>(set, [&]<class Team>(Team /*team*/) {
      if constexpr (is_tuned<Team>) {
        bool is_trial = false;
        if constexpr (has_plan<Target>) is_trial = target.plan->is_trial(Team{});
        if (!is_trial && target.dim > 0 && target.dim % simd::team_pack<Team, T>::width == 0) {
          return Team::template enter<deliver_whole_packs, const Target&, const delivery<T>&>(target, job);
        }
      }
      Team::template enter<deliver_kernel, const Target&, const delivery<T>&>(target, job);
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
