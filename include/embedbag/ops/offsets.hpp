// Computes offsets from bag lengths, or from each id's bag number.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/entry.hpp>
#include <embedbag/core/index_array.hpp>

#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct sum_all_lengths {
  static void run(Backend& backend, index_array lengths, index_array offsets);
};

template <back_end Backend>
struct find_bag_starts {
  static void run(Backend& backend, index_array bag_numbers, index_array offsets);
};

template <back_end Backend, integer_array Offsets>
index_array offsets_to_fill(Offsets& offsets) {
  static_assert(!std::is_const_v<element_of<Offsets>>, "this call writes the offsets, which are const");
  return indices_in<typename Backend::space_type>(offsets);
}

}  // namespace EMBEDBAG_DETAIL

/// Fills `offsets` with the running sum of `lengths`, starting at 0. It must be one element longer than `lengths`.
/// Throws errc::bad_offsets on a negative length, or on a sum that the offsets' type cannot hold.
template <back_end Backend, integer_array Lengths, integer_array Offsets>
EMBEDBAG_API void offsets_from_lengths(Backend& backend, const Lengths& lengths, Offsets&& offsets) {
  detail::entry<detail::sum_all_lengths<Backend>>()(backend, detail::indices_in<typename Backend::space_type>(lengths),
                                                    detail::offsets_to_fill<Backend>(offsets));
}

/// Fills `offsets` from each id's bag number, such as the row indices of a sorted COO matrix. `offsets` must have one
/// element more than there are bags. Throws errc::bad_offsets if the numbers are unsorted or out of range.
template <back_end Backend, integer_array Numbers, integer_array Offsets>
EMBEDBAG_API void offsets_from_bag_numbers(Backend& backend, const Numbers& bag_numbers, Offsets&& offsets) {
  detail::entry<detail::find_bag_starts<Backend>>()(backend,
                                                    detail::indices_in<typename Backend::space_type>(bag_numbers),
                                                    detail::offsets_to_fill<Backend>(offsets));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
