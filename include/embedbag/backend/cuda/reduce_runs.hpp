// The backward pass: one team per run sums the run's gradients in registers, and passes the sum to its target.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/cuda/long_runs.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The team that updates rows. Wider packs, 64-bit column numbers or the code of a trial step would take so many
/// registers that fewer bytes would be in flight.
template <bool TakesTrials>
struct delivering_team : warp_team<lanes_for<float>, std::uint32_t> {
  static constexpr bool takes_trials = TakesTrials;
};

/// All that a team needs to start a run. Finding it takes three dependent loads, so a warp finds many at once.
template <class Contribution, class Target>
struct run_head {
  Contribution first;
  std::uint32_t begin;
  std::uint32_t end;
  std::int32_t dim;
  /// The row and its state, for prefetching.
  std::uint16_t bytes[2];
  std::uintptr_t addresses[2];
  const Target* target;
  std::int64_t id;
};

template <class Gradients, class Target, bool TakesTrials>
struct deliver_runs {
  using value = typename Gradients::value_type;
  using team = delivering_team<TakesTrials>;
  using pack = simd::team_pack<team, value>;
  using columns = simd::columns<pack, int>;
  using head_type = run_head<typename Gradients::contribution_type, Target>;
  /// What a warp is working on. It is kept in the block's memory, since the targets need the registers.
  struct warp_work {
    head_type heads[gpu::warp_threads];
    value* wide_sum;
    std::uint32_t first;  // the run of heads[0]
    std::uint32_t last;   // one past the warp's last run
  };
  static constexpr int resident_blocks = sizeof(value) == 4 && !TakesTrials ? 3 : 2;
  static constexpr bool takes_whole_warps = true;
  static constexpr std::size_t block_bytes = sizeof(warp_work) * gpu::block_warps;

  loaded_gradients<Gradients> gradients;
  carried_list<Target> targets;
  chunk_sums<value> sums;
  value* wide_sums;  // by warp
  std::int64_t wide_stride;

  /// A warp takes some consecutive runs, and splits into teams that suit their tables.
  EMBEDBAG_INLINE void operator()(gpu::thread_group warp, grid_share share) const {
    if (targets[0].blocked()) return;
    auto& work = gpu::warp_memory<warp_work>();
    // Runs are numbered in 32 bits, as positions are.
    const auto count = static_cast<std::uint32_t>(*gradients.runs.count);
    const auto warps = static_cast<std::uint32_t>(share.step);
    const std::uint32_t each = (count + warps - 1) / warps;
    auto first = static_cast<std::uint32_t>(share.first * each);
    if (warp.rank() == 0) {
      work.wide_sum = wide_sums + share.first * wide_stride;
      work.last = smaller(first + each, count);
    }
    EMBEDBAG_NO_UNROLL
    for (warp.sync(); first < work.last; warp.sync()) {
      const auto size = static_cast<int>(smaller(work.last - first, gpu::warp_threads));
      if (warp.rank() == 0) work.first = first;
      const int own_shift =
          warp.rank() < size ? find_head(first + static_cast<std::uint32_t>(warp.rank()), work.heads[warp.rank()]) : 0;
      const int shift = warp.combine(own_shift, simd::greater_number{});
      const team threads = {{warp.split(shift)}};
      const int teams = gpu::warp_threads >> shift;
      const int lead = cuda_tuning::prefetched_turns * teams;
      EMBEDBAG_NO_UNROLL
      for (int index = (warp.rank() >> shift) - lead; index < size; index += teams) {
        if (index + lead < size) prefetch(threads, work.heads[index + lead]);
        if (index >= 0) deliver(threads, work, index);
      }
      first = work.first + gpu::warp_threads;
    }
  }

 private:
  /// Returns the log2 size of the team that the run needs.
  EMBEDBAG_INLINE int find_head(std::uint32_t run, head_type& head) const {
    const id_runs& runs = gradients.runs;
    const Target& target = targets[table_of_row(targets, runs.ids[run])];
    const std::int64_t id = runs.ids[run] - target.first_stacked_row;
    const touched_rows touched = touched_by(target);
    const auto address = [&](const strided_rows& rows) {
      return rows.start + static_cast<std::uintptr_t>(id) * rows.pitch;
    };
    const auto bytes = [](const strided_rows& rows) { return static_cast<std::uint16_t>(smaller(rows.bytes, 0xffff)); };
    head = {gradients.contributions[runs.positions[runs.starts[run]]],
            runs.starts[run],
            runs.starts[run + 1],
            static_cast<std::int32_t>(target.dim),
            {bytes(touched.values), bytes(touched.state)},
            {address(touched.values), address(touched.state)},
            &target,
            id};
    return team::shift_for(target.dim);
  }

  EMBEDBAG_INLINE static void prefetch(const team& threads, const head_type& head) {
    const int offset = threads.rank() * cuda_tuning::prefetched_bytes;
    EMBEDBAG_UNROLL
    for (int which = 0; which < 2; ++which) {
      if (offset < head.bytes[which]) gpu::prefetch(head.addresses[which] + static_cast<std::uintptr_t>(offset));
    }
  }

  EMBEDBAG_INLINE void deliver(const team& threads, const warp_work& work, int index) const {
    const head_type& head = work.heads[index];
    // The whole gradient is summed before the target needs its registers. Each thread holds one pack of it, unless the
    // row is wider than a warp, in which case the packs are kept in scratch.
    constexpr int strip_columns = gpu::warp_threads * pack::width;
    int column = threads.rank() * pack::width;
    pack sum(0);
    if (head.end - head.begin == 1 && head.dim <= strip_columns && gradients.has_whole_packs) {
      // Most runs are of this kind, and the instructions of the general case would limit their speed.
      const simd::columns<pack, simd::all_lanes> whole = {column, {}};
      if (column < head.dim)
        sum = gradients.adjust(gradients.add(sum, head.first, gradients.runs.positions + head.begin, whole), 1);
    } else {
      EMBEDBAG_NO_UNROLL
      for (; column < head.dim; column += strip_columns) {
        sum = sum_of(head, {column, smaller(head.dim - column, pack::width)});
        if (head.dim > strip_columns) sum.store(work.wide_sum + column, simd::all_lanes{});
      }
    }
    (*head.target)(threads, work.first + static_cast<std::uint32_t>(index), head.id, [&](auto at) {
      if (head.dim > strip_columns) sum = pack::load(work.wide_sum + at.first, simd::all_lanes{});
      return sum;
    });
  }

  EMBEDBAG_INLINE pack sum_of(const head_type& head, columns at) const {
    const range span = {head.begin, head.end};
    if (sums.is_long(span)) return gradients.adjust(sums.total(span, at), span.size());
    const std::uint32_t* const positions = gradients.runs.positions + head.begin;
    pack sum = gradients.add(pack(0), head.first, positions, at);
    if (span.size() > 1) {
      sum = gradients.template add_in_order<cuda_tuning::short_run_gradients_in_flight>(
          sum, head.begin + 1, static_cast<int>(span.size() - 1), at,
          [&](int index) { return gradients.contributions[positions[1 + index]]; });
    }
    return gradients.adjust(sum, span.size());
  }
};

template <class Gradients, class Target, class Commit>
void reduce_runs_on_device(gpu::stream queue, scratch_stack<memory::device>& scratch, const any_gradients& plain,
                           const shared_list<Target>& targets, const Commit& commit) {
  using value = typename Gradients::value_type;
  const std::int64_t ids = targets.size() > 0 ? plain.runs.capacity : 0;
  std::int64_t widest = 0;
  for (std::int64_t table = 0; table < targets.size(); ++table) widest = larger(widest, targets.peek(table).dim);
  // A team counts columns in 32 bits.
  if (widest > INT32_MAX / 2)
    fail(errc::too_large, {"a row has ", widest, " columns, and a device sums at most ", INT32_MAX / 2});

  const std::int64_t stride = ceil_div(widest, lanes_for<float>) * lanes_for<float>;
  const int shift = shift_to_cover(
      clamped(stride / cuda_tuning::summed_values_per_id, cuda_tuning::least_long_run_ids, run_chunk_ids / 2));
  const std::int64_t slots = ceil_div(ids, std::int64_t{1} << shift);
  scratch_stack<memory::device>::frame frame(scratch);
  const chunk_sums<value> sums = {frame.take<value>(element_count(slots, stride)), stride, shift};
  const std::int64_t wide_stride = widest > lanes_for<float> * gpu::warp_threads ? stride : 0;
  const std::int64_t teams_of_warp = gpu::warp_threads >> warp_team<>::shift_for(widest);
  // Whole blocks, unless each run has its own team, so that no warp beyond these gets a run.
  const std::int64_t busy_warps = smaller(
      ceil_div(ids, teams_of_warp),
      larger<std::int64_t>(ceil_div(ids, gpu::block_threads) * gpu::block_warps, cuda_tuning::least_updating_warps));
  const std::int64_t warps = wide_stride > 0 ? smaller(busy_warps, cuda_tuning::most_warps_on_wide_rows) : busy_warps;
  auto* const wide_sums = frame.take<value>(element_count(warps, wide_stride));
  commit();

  const auto gradients = loaded_gradients<Gradients>::of(plain);
  if (slots > 1) {
    const std::int64_t windows = ceil_div(ids, run_chunk_ids);
    const auto parts = static_cast<int>(clamped(cuda_tuning::least_summing_warps / windows, 1, 8));
    gpu::launch(
        queue, {parts, windows, gpu::warp_shift},
        sum_chunks<Gradients>{gradients, carried_list<stacked_table>(targets), sums, targets.peek(0).faults, parts});
  }
  constexpr bool is_trial = std::same_as<Commit, do_nothing> && has_plan<Target>;
  gpu::launch(queue, {1, warps, gpu::warp_shift},
              deliver_runs<Gradients, Target, is_trial>{gradients, carried_list<Target>(targets), sums, wide_sums,
                                                        wide_stride});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
