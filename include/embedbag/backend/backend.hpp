// The back end concept: the few primitives that every operation is built on.
//
//   pooler_for<Layout, Pooling>()      returns a `pooler`, the lookup's kernels for those policies
//   pool(features, pooler, faults)     runs the lookup, and checks all offsets and ids; `features` is a list_ref
//   check_bags(features, faults)       calls feature.check_bag() for every bag
//   for_each_position(features, count, f, faults)
//                                      does the same, and calls f(features, positions, step) on shares of `count`
//                                      positions. A device does both at once, so `f` cannot trust the offsets
//   for_each(count, f)                  calls f(index); a third argument gives the work per index, if it is not small
//   for_each_row(count, dim, f)        calls f(team, index), with a team sized for rows of up to `dim` columns
//   for_each_segment(features, f)      calls f(team, feature, segment), with a team that splits the segment's ids
//   for_each_segment_row(features, f)  like for_each_segment, but the team splits the columns
//   scan(count, value_of, sums)        sets sums[i] = value_of(0) + ... + value_of(i - 1), for i from 0 to count
//   group(ids, range, runs)            stably sorts runs.capacity ids into runs; it may overwrite the ids
//   group_ids(features, tags, runs, faults)
//                                      optional: checks and groups the ids of bags whose offsets are valid
//   prepare_sums<Gradients>(gradients) chooses the kernels that will sum them
//   reduce_runs<Gradients>(gradients, targets)
//                                      sums each run, adjusts the sum, and passes it to its table's target
//   reduce_runs<Gradients>(gradients, targets, commit)
//                                      also calls commit() first, once nothing is left to allocate. A real optimizer
//                                      step must pass a commit, and a call that may be a trial step must not
//
// Functors are named structs, so that they can be passed to a device. All lists except pool()'s come from
// call::share() or call::lend().
#pragma once

#include <embedbag/backend/list.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/core/access.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>

#include <concepts>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <class Primitives, class Space>
concept primitives_in = requires(Primitives& primitives, std::uint64_t* ids, id_range range, id_runs runs) {
  // Whether a primitive has finished when it returns.
  { Primitives::is_synchronous } -> std::convertible_to<bool>;
  { primitives.begin_call() } -> std::same_as<fault_reporter>;
  // Throws the fault of an earlier call if it has been reported by now. Otherwise it does not wait.
  primitives.throw_earlier_fault();
  // Returns a fault of this call that is already known, without waiting.
  { primitives.take_fault() } -> std::same_as<status>;
  { primitives.scratch() } -> std::same_as<scratch_stack<Space>&>;
  primitives.group(ids, range, runs);
};

}  // namespace EMBEDBAG_DETAIL

/// backend::host or backend::cuda. A back end names a memory space and runs the operations. It owns its scratch memory,
/// and serves one call at a time.
template <class Backend>
concept back_end = detail::primitives_in<detail::internals_of<Backend>, typename Backend::space_type> &&
                   requires(Backend& backend) { backend.synchronize(); };

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
internals_of<Backend>& primitives_of(Backend& backend) {
  return internals(backend);
}

template <back_end Backend>
inline constexpr bool is_synchronous = internals_of<Backend>::is_synchronous;

template <class Backend>
concept groups_ids = internals_of<Backend>::groups_ids;

template <class Backend>
concept pools_samples = internals_of<Backend>::pools_samples;

template <back_end Backend>
using pooler_of = typename internals_of<Backend>::pooler;

struct do_nothing {
  void operator()() const {}
};

/// Gives the back end an empty scratch stack for this object's lifetime, and then frees it. For rare calls whose
/// scratch grows with the size of a whole table.
template <back_end Backend>
class temporary_scratch {
 public:
  explicit temporary_scratch(Backend& backend)
      : primitives_(primitives_of(backend)), other_(primitives_.scratch().allocator()) {
    primitives_.scratch() = std::move(other_);
  }
  temporary_scratch(const temporary_scratch&) = delete;
  temporary_scratch& operator=(const temporary_scratch&) = delete;
  ~temporary_scratch() {
    static_cast<void>(outcome_of([&] { primitives_.wait(); }));
    primitives_.scratch() = std::move(other_);
  }

 private:
  internals_of<Backend>& primitives_;
  scratch_stack<typename Backend::space_type> other_;
};

template <class Item>
struct list_room {
  Item* on_host;
  Item* for_kernels;
  std::int64_t count;
};

/// One operation's use of a back end: its scratch, and its faults.
template <back_end Backend>
class call {
 public:
  using space_type = typename Backend::space_type;

  Backend& backend;
  internals_of<Backend>& primitives;
  const fault_reporter faults;

  explicit call(Backend& used) : call(used, primitives_of(used).scratch(), primitives_of(used).host_scratch()) {}

  /// Takes the call's arrays from the given stacks, where they stay valid until the next call allocates from them.
  call(Backend& used, scratch_stack<space_type>& arrays, scratch_stack<memory::host>& host_arrays)
      : backend(used),
        primitives(primitives_of(used)),
        faults(primitives.begin_call()),
        frame_(arrays),
        host_frame_(host_arrays) {}

  /// Uninitialised, and valid until the call ends.
  template <class T>
  T* scratch(std::int64_t count) {
    return frame_.template take<T>(count);
  }

  /// Like scratch(), but in host memory.
  template <class T>
  T* host_scratch(std::int64_t count) {
    return host_frame_.template take<T>(count);
  }

  EMBEDBAG_APART id_runs scratch_runs(std::int64_t capacity) {
    return {scratch<std::uint32_t>(capacity), scratch<std::uint32_t>(capacity + 1), scratch<std::int64_t>(capacity),
            scratch<std::int64_t>(1), capacity};
  }

  /// Builds the list `make(0)`, `make(1)` and so on, in that order, in host memory.
  template <std::invocable<std::int64_t> Make, class Item = std::invoke_result_t<Make, std::int64_t>>
  array_view<Item> list(std::int64_t count, const Make& make) {
    Item* const items = host_scratch<Item>(count);
    for (std::int64_t index = 0; index < count; ++index) ::new (items + index) Item(make(index));
    return {items, count};
  }

  /// Like list(), but where kernels can read it.
  template <std::invocable<std::int64_t> Make>
  auto share(std::int64_t count, const Make& make) {
    return share(room_for<std::invoke_result_t<Make, std::int64_t>>(count), make);
  }

  /// The host's kernels read the list in place.
  template <class Item>
  shared_list<Item> share(array_view<Item> items) {
    if constexpr (is_synchronous<Backend>) {
      return {items.data(), items.data(), items.size()};
    } else {
      return share(items.size(), [&](std::int64_t index) { return items[index]; });
    }
  }

  /// Like share(), for a list that is given only to primitives, and is in no functor. A device's primitives pass a
  /// single item as a kernel's argument, which saves the launch that would upload it.
  template <std::invocable<std::int64_t> Make>
  auto lend(std::int64_t count, const Make& make) {
    if constexpr (!is_synchronous<Backend>) {
      if (count == 1) {
        const auto* const item = list(1, [&](std::int64_t index) { return lasting(make(index)); }).data();
        return shared_list<std::invoke_result_t<Make, std::int64_t>>{nullptr, item, 1};
      }
    }
    return share(count, make);
  }

  template <class Item>
  shared_list<Item> lend(array_view<Item> items) {
    if constexpr (is_synchronous<Backend>) {
      return share(items);
    } else {
      return lend(items.size(), [&](std::int64_t index) { return items[index]; });
    }
  }

  template <class Item>
  list_room<Item> room_for(std::int64_t count) {
    Item* const items = host_scratch<Item>(count);
    return {items, is_synchronous<Backend> ? items : scratch<Item>(count), count};
  }

  /// This overload takes no scratch, so it is safe after a commit.
  template <class Item, std::invocable<std::int64_t> Make>
  shared_list<Item> share(list_room<Item> room, const Make& make) {
    for (std::int64_t index = 0; index < room.count; ++index) ::new (room.on_host + index) Item(lasting(make(index)));
    if constexpr (!is_synchronous<Backend>) primitives.upload(room.for_kernels, room.on_host, room.count);
    return {room.for_kernels, room.on_host, room.count};
  }

  /// If the call is being captured, makes each replay first check a graph_guard, unless it is null.
  template <class Guard>
  void guard_graph([[maybe_unused]] const Guard* guard, [[maybe_unused]] const fault_site& site = {}) {
    if constexpr (!is_synchronous<Backend>) {
      if (guard != nullptr && primitives.is_capturing()) primitives.guard_graph(*guard, site, faults);
    }
  }

  /// Throws if a fault is known. On a device none is known yet, so each later kernel must check the log itself.
  EMBEDBAG_APART void stop_on_fault() { require(primitives.take_fault()); }

 private:
  template <class Item>
  Item lasting(Item item) {
    if constexpr (requires { item.site; }) item.site.name = primitives.keep_name(item.site.name);
    return item;
  }

  typename scratch_stack<space_type>::frame frame_;
  scratch_stack<memory::host>::frame host_frame_;
};

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
