// A batch given by the length of each bag.
#pragma once

#include <embedbag/core/bags.hpp>

#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

struct length_arrays : bag_arrays {
  index_array lengths;
};

}  // namespace EMBEDBAG_DETAIL

/// A feature-major batch given by the length of each bag, as in TorchRec. It borrows its arrays. Each call computes the
/// offsets in its back end's scratch memory.
template <memory_space Space = memory::host>
class jagged_lengths {
 public:
  using space_type = Space;

  template <contiguous_array Ids, contiguous_array Lengths>
  EMBEDBAG_API jagged_lengths(Ids&& ids, Lengths&& lengths,
                              const std::type_identity_t<bag_options<Space>>& options = {})
      : internals_{
            detail::describe_bags(detail::indices_in<Space>(std::forward<Ids>(ids)), {}, std::ssize(lengths), options),
            detail::indices_in<Space>(std::forward<Lengths>(lengths))} {}

  /// The total number of bags, over all features.
  EMBEDBAG_API std::int64_t size() const { return internals_.count; }
  EMBEDBAG_API std::int64_t id_count() const { return internals_.ids.size; }

 private:
  friend detail::access;

  detail::length_arrays internals_;
};

template <contiguous_array Ids, contiguous_array Lengths>
jagged_lengths(Ids&&, Lengths&&, const bag_options<detail::space_of<Ids>>& = {})
    -> jagged_lengths<detail::space_of<Ids>>;

}  // namespace embedbag::inline EMBEDBAG_ABI
