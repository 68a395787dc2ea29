// The host's primitives that only the engine calls.
#pragma once

#include <embedbag/backend/host/group_ids.hpp>
#include <embedbag/backend/host/pool.hpp>
#include <embedbag/backend/host/primitives.hpp>
#include <embedbag/backend/host/reduce_runs.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void host_primitives::pool(list_ref<any_feature> features, const pooler& kernels, fault_reporter faults) {
  split_segments(executor_, features, /*touches_rows=*/true,
                 [&](const any_feature& feature, const feature_share& share) {
                   pool_share(isa_, feature, kernels, share, faults);
                 });
}

template <class Features>
void host_primitives::check_bags(const Features& features, fault_reporter faults) {
  for (std::int64_t index = 0; index < features.size(); ++index) check_all_bags(features[index], faults);
}

inline void host_primitives::group(std::uint64_t* ids, id_range limits, id_runs runs) {
  group_array(executor_, scratch_, ids, limits, runs);
}

inline void host_primitives::group_ids(shared_list<any_feature> features, const id_tags& tags, id_runs runs,
                                       fault_reporter faults) {
  scratch_stack<memory::host>::frame frame(scratch_);
  auto** const listed = frame.take<const feature_base*>(features.size());
  for (std::int64_t index = 0; index < features.size(); ++index) listed[index] = &features[index];
  id_grouper(executor_, frame, listed, features.size(), tags, runs, faults).group();
}

template <std::floating_point T>
void reduce_on_host<T>::run(const executor_ref& threads, isa set, scratch_stack<memory::host>& scratch,
                            const any_gradients& gradients, const any_targets<T>& targets, step_ref commit) {
  scratch_stack<memory::host>::frame frame(scratch);
  const run_reducer<T> reducer(threads, set, frame, gradients, targets);
  commit();
  reducer.reduce();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
