// Features that all the samples of a lookup share, such as a user's among many candidates.
#pragma once

#include <embedbag/seam/arguments.hpp>

#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// The result of broadcast(). `Batch` is a reference type if the batch is borrowed.
template <class Batch>
class broadcast_batch {
 public:
  template <integer_array Features>
  EMBEDBAG_API broadcast_batch(Batch&& batch, Features&& features)
      : internals_{std::forward<Batch>(batch), detail::indices_in<memory::host>(std::forward<Features>(features))} {}

 private:
  friend detail::access;

  struct parts {
    Batch batch;
    detail::index_array features;
  } internals_;
};

/// Wraps a batch for a collection's lookup into one wide matrix. Each feature whose index is in `features` has a single
/// bag, which is pooled once and copied to that feature's columns in every row. The other features have one bag per
/// row. The result borrows `features`, which must be in host memory.
template <class Batch, integer_array Features>
  requires collection_batch<std::remove_cvref_t<Batch>>
EMBEDBAG_API broadcast_batch<Batch> broadcast(Batch&& batch, Features&& features) {
  return {std::forward<Batch>(batch), std::forward<Features>(features)};
}

/// A collection_batch, or the result of broadcast() on one.
template <class Batch>
concept lookup_batch = collection_batch<Batch> || detail::broadcasting<Batch>;

}  // namespace embedbag::inline EMBEDBAG_ABI
