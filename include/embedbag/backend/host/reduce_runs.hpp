// The backward pass: sums a few runs into a buffer that stays in the first-level cache, then hands them to their
// target. The two kernels are apart so that neither is compiled for the other's policies.
#pragma once

#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/backend/host/tiles.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <class Gradients>
struct sum_runs_kernel {
  using value = typename Gradients::value_type;

  Gradients gradients;
  range block;
  std::int64_t dim;
  value* sums;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    const std::int64_t last_index = std::int64_t{gradients.runs.starts[*gradients.runs.count]} - 1;
    for (std::int64_t run = block.begin; run < block.end; ++run) {
      const range span = gradients.runs.span(run);
      value* const sum = sums + (run - block.begin) * dim;
      for (std::int64_t first = span.begin; first < span.end; first += run_chunk_ids) {
        const range chunk = {first, smaller(first + run_chunk_ids, span.end)};
        for_tiles<simd::team_pack<Team, value>, Team::tile_packs>(
            {0, dim}, [&](auto part) EMBEDBAG_LAMBDA { add_chunk(chunk, part, first == span.begin, last_index, sum); });
      }
      if (gradients.adjust.any()) {
        team.template for_columns<value>(
            dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(sum, gradients.adjust(at.load(sum), span.size())); });
      }
    }
  }

 private:
  template <class Tile>
  EMBEDBAG_INLINE void add_chunk(range chunk, Tile part, bool is_first, std::int64_t last_index, value* sum) const {
    using pack = typename Tile::pack_type;
    const auto contribution_at = [&](std::int64_t index) EMBEDBAG_LAMBDA {
      return gradients.contributions + gradients.runs.positions[smaller(index, last_index)];
    };
    Gradients in_tile = gradients;
    if (in_tile.winners != nullptr) in_tile.winners += part.first;
    sum = opaque(sum + part.first);
    pack total[Tile::packs];
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) total[i] = pack(0);
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
      __builtin_prefetch(contribution_at(index + 2 * host_tuning::lookahead_contributions));
      const auto* const ahead = contribution_at(index + host_tuning::lookahead_contributions)->row;
      prefetch_lines<Tile::packs * pack::width * sizeof(*ahead)>(opaque(ahead + part.first));

      const std::uint32_t position = gradients.runs.positions[index];
      auto next = gradients.contributions[position];
      next.row = opaque(next.row + part.first);
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) total[i] = in_tile.add(total[i], next, position, part.local(i));
    }
    if (!is_first) {
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) total[i] = part.local(i).load(sum) + total[i];
    }
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) part.local(i).store(sum, total[i]);
  }
};

template <class Target, class T>
struct deliver_kernel {
  Target target;
  const std::int64_t* keys;
  range block;
  const T* sums;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    for (std::int64_t run = block.begin; run < block.end; ++run) {
      const T* const sum = sums + (run - block.begin) * target.dim;
      target(team, run, keys[run] - target.first_key, [sum](auto at) EMBEDBAG_LAMBDA { return at.load(sum); });
    }
  }
};

template <class Gradients, class Target>
void reduce_table_runs(isa set, const Gradients& gradients, const Target& target, range runs,
                       typename Gradients::value_type* sums) {
  sum_runs_kernel<Gradients> sum{gradients, {}, target.dim, sums};
  deliver_kernel<Target, typename Gradients::value_type> deliver{target, gradients.runs.keys, {}, sums};
  for (std::int64_t run = runs.begin; run < runs.end; run += host_tuning::block_runs) {
    sum.block = deliver.block = {run, smaller(run + host_tuning::block_runs, runs.end)};
    // The rows arrive while their gradients are summed.
    if constexpr (requires { target.prefetch(deliver.keys, 0); }) target.prefetch(deliver.keys + run, sum.block.size());
    run_kernel(set, sum);
    run_kernel(set, deliver);
  }
}

template <class Gradients, class Targets, class Commit>
void reduce_all_runs(const executor_ref& threads, isa set, scratch_stack<memory::host>& scratch,
                     const Gradients& gradients, const Targets& targets, const Commit& commit) {
  using value = typename Gradients::value_type;
  const id_runs& runs = gradients.runs;
  std::int64_t widest = 0;
  for (std::int64_t table = 0; table < targets.size(); ++table) widest = larger(widest, targets[table].dim);

  // A run's row is far away in memory, and its ids' gradients are near.
  constexpr std::int64_t run_cost = 4;
  const auto cost_before = [&](std::int64_t run) { return runs.starts[run] + run_cost * run; };
  const std::int64_t tasks = task_count(threads, runs.capacity * (widest + host_tuning::item_overhead));
  const std::int64_t block_values = (host_tuning::block_runs * widest / 32 + 1) * 32;  // in whole cache lines
  scratch_stack<memory::host>::frame frame(scratch);
  auto* const sums = frame.take<value>(tasks * block_values);
  commit();

  threads.parallel_for(tasks, [&](std::int64_t task) {
    const range share = even_share(cost_before(*runs.count), task, tasks);
    const auto cut = [&](std::int64_t cost) {
      return partition_point(std::int64_t{0}, *runs.count, [&](std::int64_t run) { return cost_before(run) < cost; });
    };
    range mine = tasks == 1 ? range{0, *runs.count} : range{cut(share.begin), cut(share.end)};
    while (mine.size() > 0) {
      const auto& target = targets[table_of_key(targets, runs.keys[mine.begin])];
      const std::int64_t end =
          targets.size() == 1 ? mine.end : smaller(runs.first_run_from(target.first_key + target.rows), mine.end);
      reduce_table_runs(set, gradients, target, {mine.begin, end}, sums + task * block_values);
      mine.begin = end;
    }
  });
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
