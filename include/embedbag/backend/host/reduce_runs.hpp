// The backward pass: sums a few runs into a buffer that stays in the first-level cache, then hands them to their
// target. The two kernels are apart so that neither is compiled for the other's policies.
#pragma once

#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/backend/host/tiles.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <concepts>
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
    constexpr int most_packs = is_plain_sum ? Team::plain_sum_packs : Team::tile_packs;
    for_tiles<simd::team_pack<Team, value>, most_packs>({0, dim}, [&](auto part) EMBEDBAG_LAMBDA { sum_runs(part); });
    for (std::int64_t run = block.begin; gradients.adjust.any() && run < block.end; ++run) {
      value* const sum = sums + (run - block.begin) * dim;
      const std::int64_t length = gradients.runs.span(run).size();
      team.template for_columns<value>(
          dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(sum, gradients.adjust(at.load(sum), length)); });
    }
  }

 private:
  static constexpr bool is_plain_sum = std::same_as<Gradients, run_gradients<value, value, false>>;

  template <class Tile>
  EMBEDBAG_INLINE void sum_runs(Tile part) const {
    Gradients in_tile = gradients;
    if (in_tile.winners != nullptr) in_tile.winners += part.first;
    const std::uint32_t* const starts = gradients.runs.starts;
    const std::int64_t last_prefetching = starts[*gradients.runs.count] - 2 * host_tuning::lookahead_contributions;
    value* sum = sums + part.first;
    for (std::int64_t run = block.begin; run < block.end; ++run, sum += dim) {
      const range span = {starts[run], starts[run + 1]};
      for (std::int64_t first = span.begin; first < span.end; first += run_chunk_ids) {
        const range chunk = {first, smaller(first + run_chunk_ids, span.end)};
        add_chunk(in_tile, chunk, part, first == span.begin, last_prefetching, opaque(sum));
      }
    }
  }

  template <class Tile>
  EMBEDBAG_INLINE static void add_chunk(const Gradients& in_tile, range chunk, Tile part, bool is_first,
                                        std::int64_t last_prefetching, value* sum) {
    using pack = typename Tile::pack_type;
    constexpr std::int64_t distance = host_tuning::lookahead_contributions;
    const std::uint32_t* const positions = in_tile.runs.positions;
    pack total[Tile::packs];
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) total[i] = pack(0);
    for (std::int64_t index = chunk.begin; index < chunk.end; ++index) {
      if (index < last_prefetching) {
        prefetch_lines<1>(in_tile.contributions + positions[index + 2 * distance]);
        // It may be the next table's, and narrower.
        const auto* const ahead = in_tile.contributions[positions[index + distance]].row;
        prefetch_lines<Tile::packs * pack::width * sizeof(*ahead)>(
            ahead, static_cast<std::size_t>(part.first) * sizeof(*ahead));
      }
      auto next = in_tile.contributions[positions[index]];
      next.row = opaque(next.row + part.first);
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) total[i] = in_tile.add(total[i], next, positions[index], part.local(i));
    }
    if (__builtin_expect(!is_first, false)) {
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

inline std::int64_t runs_per_block(std::int64_t dim) {
  return clamped(host_tuning::block_run_columns / larger(dim, 1), 1, host_tuning::block_runs);
}

template <class Gradients, class Target>
void reduce_table_runs(isa set, const Gradients& gradients, const Target& target, range runs,
                       typename Gradients::value_type* sums) {
  sum_runs_kernel<Gradients> sum{gradients, {}, target.dim, sums};
  deliver_kernel<Target, typename Gradients::value_type> deliver{target, gradients.runs.keys, {}, sums};
  [[maybe_unused]] const bool is_cached =
      target.rows * target.dim * std::int64_t{sizeof(*sums)} <= host_tuning::cached_table_bytes;
  const std::int64_t step = runs_per_block(target.dim);
  for (std::int64_t run = runs.begin; run < runs.end; run += step) {
    sum.block = deliver.block = {run, smaller(run + step, runs.end)};
    // Rows are asked for twice: a processor drops some of the first requests while it looks up their pages.
    if constexpr (requires { target.prefetch(deliver.keys, 0); }) {
      if (!is_cached) {
        target.prefetch(deliver.keys + run, sum.block.size());
        target.prefetch(deliver.keys + sum.block.end, smaller(step, runs.end - sum.block.end));
      }
    }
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
  const std::int64_t block_values =
      (larger(widest, host_tuning::block_run_columns) / 32 + 1) * 32;  // in whole cache lines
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
