// The sort of a batch's ids, done ahead of the backward pass.
#pragma once

#include <embedbag/core/any_buffer.hpp>
#include <embedbag/seam/arguments.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

struct kept_sort {
  any_buffer halves;  // the positions, then the runs' starts
  any_buffer words;   // the runs' rows, their count, then each position's row
  moving_size<-1> size = -1;

  explicit kept_sort(const any_allocator& allocator) : halves(allocator, 0, 1), words(allocator, 0, 1) {}
};

template <back_end Backend>
struct keep_sort {
  static void run(Backend& backend, const batch_call& arguments, kept_sort& sorted);
};

}  // namespace EMBEDBAG_DETAIL

/// Holds the result of sort_batch(), and reuses its storage for the next batch. A call that receives it checks that it
/// was made from the same ids.
template <memory_space Space = memory::host>
class sorted_batch {
 public:
  using space_type = Space;

  EMBEDBAG_API sorted_batch() : sorted_batch(allocator_ref<Space>()) {}
  EMBEDBAG_API explicit sorted_batch(allocator_ref<Space> allocator)
      : internals_(detail::any_allocator::of(allocator)) {}

 private:
  friend detail::access;

  detail::kept_sort internals_;
};

/// Sorts a batch's ids ahead of backward() or backward_update(). Throws on a bad offset or id.
///
/// For a static table it reads only the shape, so it can run on another back end while the dense layers run. For a
/// dynamic table it reads the index of keys, so it must come after the batch's lookup_or_insert(), and must not run
/// concurrently with any call that writes the table.
template <back_end Backend, model_like Model, collection_batch Batch, memory_space Space>
EMBEDBAG_API void sort_batch(Backend& backend, const Model& model, const Batch& batch, sorted_batch<Space>& sorted) {
  static_assert(detail::local_model<Model>, "the owners of a sharded collection sort what they are sent");
  detail::require_reachable<Backend, sorted_batch<Space>>();
  detail::entry<detail::keep_sort<Backend>>()(backend, detail::describe_call<Backend>(model, batch),
                                              detail::internals(sorted));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
