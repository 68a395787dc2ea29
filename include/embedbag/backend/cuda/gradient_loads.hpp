// Adds up the gradients of consecutive sorted positions, in order, with several loads in flight.
#pragma once

#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/runs.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// What the kernels that sum runs know of the gradients.
template <class Gradients>
struct loaded_gradients : Gradients {
  using pack = lanes<typename Gradients::value_type, lanes_for<float>>;
  using columns = simd::columns<pack, int>;

  /// Whether every pack of every gradient is full and aligned.
  bool has_whole_packs;

  static loaded_gradients of(const any_gradients& plain) {
    constexpr std::size_t pack_bytes = pack::width * sizeof(typename Gradients::element_type);
    return {Gradients::of(plain), plain.row_address_bits % pack_bytes == 0 && plain.winners_stride % pack::width == 0};
  }

  /// Adds the `count` positions from `first` on, of which number `index` has contribution_at(index). A thread with no
  /// columns calls contribution_at() as the others do.
  template <int Slots, class ContributionAt>
  EMBEDBAG_INLINE pack add_in_order(pack sum, std::uint32_t first, int count, columns at,
                                    const ContributionAt& contribution_at) const {
    const std::uint32_t* const positions = this->runs.positions + first;
    if (!has_whole_packs) {
      EMBEDBAG_NO_UNROLL
      for (int index = 0; index < count; ++index) sum = this->add(sum, contribution_at(index), positions + index, at);
      return sum;
    }
    const simd::columns<pack, simd::all_lanes> whole = {at.count > 0 ? at.first : 0, {}};
    EMBEDBAG_NO_UNROLL
    for (int done = 0; done < count; done += Slots) {
      // A slot with no position repeats the last, since a branch would serialise the loads.
      typename Gradients::contribution_type next[Slots];
      pack values[Slots];
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) next[slot] = contribution_at(smaller(done + slot, count - 1));
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) values[slot] = whole.load(next[slot].row);
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) {
        const pack added = this->add(sum, values[slot], next[slot], positions + smaller(done + slot, count - 1), whole);
        sum = either(done + slot < count, added, sum);
      }
    }
    return at.count > 0 ? sum : 0;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
