// The backward pass: a team for each run sums its gradients in registers, as its target asks for them.
#pragma once

#include <embedbag/backend/cuda/long_runs.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class Target>
inline constexpr int target_lanes = lanes_for<float>;

template <class Target>
  requires requires(Target target) { target.table.data(); }
inline constexpr int target_lanes<Target> = lanes_for<typename decltype(Target::table)::element_type>;

template <class Gradients, class Targets>
struct deliver_runs {
  using value = typename Gradients::value_type;
  using team = warp_team<target_lanes<item_of<Targets>>>;
  static constexpr int resident_blocks = 2;

  Gradients gradients;
  Targets targets;
  chunk_sums<value> sums;

  /// It takes three loads, each waiting for the one before, to learn where a run's first gradient is. So each thread
  /// does that for a run of its own, and then the team takes those runs in turn.
  EMBEDBAG_INLINE void operator()(gpu::thread_group threads, grid_share share) const {
    if (targets[0].blocked()) return;
    // Runs are numbered in 32 bits, as positions are, which spares registers.
    const auto count = static_cast<std::uint32_t>(*gradients.runs.count);
    const auto step = static_cast<std::uint32_t>(share.step);
    EMBEDBAG_NO_UNROLL
    for (auto run = static_cast<std::uint32_t>(share.first); run < count;) {
      const run_head own = head_of(smaller(run + static_cast<std::uint32_t>(threads.rank()) * step, count - 1));
      EMBEDBAG_NO_UNROLL
      for (int rank = 0; rank < threads.size() && run < count; ++rank, run += step) {
        deliver(team{threads}, run, threads.broadcast(own, rank));
      }
    }
  }

 private:
  struct run_head {
    typename Gradients::contribution_type first;
    std::int64_t id;
    std::uint32_t begin;
    std::uint32_t end;
    std::uint32_t first_position;
    std::int32_t table;
  };

  EMBEDBAG_INLINE run_head head_of(std::int64_t run) const {
    const id_runs& runs = gradients.runs;
    const std::uint32_t position = runs.positions[runs.starts[run]];
    return {gradients.contributions[position],
            runs.ids[run],
            runs.starts[run],
            runs.starts[run + 1],
            position,
            static_cast<std::int32_t>(table_of_row(targets, runs.ids[run]))};
  }

  EMBEDBAG_INLINE void deliver(const team& threads, std::int64_t run, const run_head& head) const {
    const auto& target = targets[head.table];
    const range span = {head.begin, head.end};
    target(threads, run, head.id - target.first_stacked_row, [&](auto at) {
      return gradients.adjust(sums.is_long(span) ? sums.total(span, at) : short_sum(head, at), span.size());
    });
  }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> short_sum(const run_head& head, Columns at) const {
    simd::pack_of<Columns> sum(0);
    auto next = head.first;
    std::uint32_t position = head.first_position;
    EMBEDBAG_NO_UNROLL
    for (std::uint32_t index = head.begin;;) {
      sum = gradients.add(sum, next, position, at);
      if (++index == head.end) return sum;
      position = gradients.runs.positions[index];
      next = gradients.contributions[position];
    }
  }
};

template <class Gradients, class Targets, class Commit>
void reduce_runs_on_device(gpu::stream queue, scratch_stack<memory::device>& scratch, const Gradients& gradients,
                           const Targets& targets, const Commit& commit) {
  using value = typename Gradients::value_type;
  const std::int64_t ids = targets.size() > 0 ? gradients.runs.capacity : 0;
  std::int64_t widest = 0;
  for (std::int64_t table = 0; table < targets.size(); ++table) widest = larger(widest, targets.peek(table).dim);

  constexpr int widest_pack = lanes_for<float16>;
  const std::int64_t stride = ceil_div(widest, widest_pack) * widest_pack;
  const int shift = shift_to_cover(
      clamped(stride / cuda_tuning::summed_values_per_id, cuda_tuning::least_long_run_ids, run_chunk_ids / 2));
  const std::int64_t slots = ceil_div(ids, std::int64_t{1} << shift);
  scratch_stack<memory::device>::frame frame(scratch);
  const chunk_sums<value> sums = {frame.take<value>(element_count(slots, stride)), stride, shift};
  auto* const jobs = frame.take<chunk_job>(slots);
  commit();

  if (slots > 1) {
    gpu::launch(queue, {1, slots, 0}, find_chunks<value, Targets>{targets, gradients.runs, sums, jobs});
    const sum_chunks<Gradients> summing = {gradients, sums, jobs, slots};
    gpu::launch(queue, {summing.group_slots(), summing.groups(), sum_chunks<Gradients>::team::shift_for(widest)},
                summing);
  }
  using delivery = deliver_runs<Gradients, Targets>;
  gpu::launch(queue, {1, ids, delivery::team::shift_for(widest)}, delivery{gradients, targets, sums});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
