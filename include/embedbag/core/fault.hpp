// How a kernel, which can neither throw nor wait, reports bad input.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/atomic.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/status.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

enum class fault_kind : std::uint8_t {
  stale_graph,
  offset_below,   // limit: the least allowed
  offset_beyond,  // limit: the id count
  ids_left_over,  // limit: the id count
  bad_length,     // limit: the greatest allowed
  short_lengths,  // value: their sum; limit: the id count
  bad_bag_number,
  bag_too_long,
  output_rows,  // value: the matrix's row count; limit: the id count
  bad_id,       // limit: the row count
  stale_sort,
  slices_capacity,
  non_finite_gradient,  // limit: 1 if `value` is the row's key
  unencodable_row,      // limit: 1 if `value` is the row's key
};

/// Names the argument that a fault is about. The strings are in host memory, and only the host reads them.
struct fault_site {
  const char* ids_name = "ids";
  const char* kind = "feature";
  const char* name = nullptr;
  std::int32_t index = -1;  // of the feature or table, in a call that has several
};

struct fault {
  fault_kind kind = fault_kind::bad_id;
  fault_site site = {};
  std::int64_t position = 0;
  std::int64_t value = 0;
  std::int64_t limit = 0;
};

/// Lives in the back end's memory. All zeros means no fault.
struct fault_log {
  std::uint64_t precedence;  // of `first` among the faults of its call; the highest wins
  std::uint64_t call;        // the call that reported `first`
  std::uint64_t skipped_bad_ids;
  std::uint32_t lock;
  fault first;
  std::uint32_t* alarm;  // null, or a word of host memory that a report sets, so that the host can poll it
};

/// A kernel's handle on the fault log. Calls run one after another, and the first call that reports owns the log. Its
/// threads report in any order, and the log keeps the fault with the highest precedence.
struct fault_reporter {
  fault_log* log = nullptr;
  std::uint64_t call = 0;  // zero if the back end takes the fault at the end of each call

  /// Whether any fault has been logged. For kernels that write results and report nothing themselves.
  EMBEDBAG_INLINE bool any() const { return log->precedence != 0; }

  /// Whether an earlier call or an earlier check has failed. A kernel that reports `kind` may stop early only in those
  /// cases: otherwise it might never reach the lowest bad position.
  EMBEDBAG_INLINE bool any_before(fault_kind kind) const {
    return is_taken() || load_shared(log->precedence) > precedence_of({.kind = kind});
  }

  // Not cold on a GPU, where a function call would cost the kernel more registers than the inlined code.
#ifndef __CUDA_ARCH__
  EMBEDBAG_COLD
#endif
  EMBEDBAG_HOST_DEVICE void
  report(fault found) const {
    if (is_taken()) return;
    const std::uint64_t precedence = precedence_of(found);
    while (precedence > load_shared(log->precedence)) {
      if (!try_lock()) continue;
      if (precedence > load_shared(log->precedence)) {
        log->first = found;
        store_shared(log->call, call);
        store_shared(log->precedence, precedence);
        if (log->alarm != nullptr) store_shared(*log->alarm, 1U);
      }
      unlock();
    }
  }

  EMBEDBAG_INLINE void count_skipped(std::int64_t count) const {
    if (count != 0) add_shared(log->skipped_bad_ids, static_cast<std::uint64_t>(count));
  }

 private:
  EMBEDBAG_INLINE bool is_taken() const {
    const std::uint64_t taker = call != 0 ? load_shared(log->call) : 0;
    return taker != 0 && taker != call;
  }

  // Bad offsets rank before the faults that they may have caused. Ties go to the lowest feature, then position.
  EMBEDBAG_INLINE static std::uint64_t precedence_of(const fault& found) {
    const bool is_of_offsets = found.kind >= fault_kind::offset_below && found.kind <= fault_kind::bad_bag_number;
    std::int64_t order = static_cast<int>(is_of_offsets ? fault_kind::offset_below : found.kind);
    order = order << 23 | clamped<std::int64_t>(found.site.index, 0, 0x7fffff);
    order = order << 36 | clamped(found.position, 0, 0xfffffffff);
    return ~static_cast<std::uint64_t>(order);
  }

#if defined(__CUDA_ARCH__)
  __device__ bool try_lock() const {
    const bool taken = atomicExch(&log->lock, 1U) == 0;
    __threadfence();
    return taken;
  }
  __device__ void unlock() const {
    __threadfence();
    atomicExch(&log->lock, 0U);
  }
#elif defined(EMBEDBAG_FREESTANDING)
  static bool try_lock() { return true; }
  static void unlock() {}
#else
  bool try_lock() const { return __atomic_exchange_n(&log->lock, 1U, __ATOMIC_ACQUIRE) == 0; }
  void unlock() const { __atomic_store_n(&log->lock, 0U, __ATOMIC_RELEASE); }
#endif
};

/// Prefixes a failure's message with the name of its feature or table, or with the index if there is no name.
inline status located(const fault_site& site, const status& failure) {
  if (failure.ok()) return {};
  if (site.index < 0) return failure;
  if (site.name == nullptr) {
    return {failure.code(), {site.kind, " ", site.index, ": ", failure.message()}, failure.position()};
  }
  return {failure.code(), {site.kind, " \"", site.name, "\": ", failure.message()}, failure.position()};
}

EMBEDBAG_COLD inline status describe(const fault& found) {
  const auto entry = [&](errc code, const char* array, const char* problem, const char* unit) {
    return status(code, {array, "[", found.position, "] is ", found.value, problem, found.limit, unit}, found.position);
  };
  const auto of_row = [&](const char* by_key, const char* by_number, const char* problem) {
    if (found.limit != 0) return status(errc::bad_value, {by_key, found.value, problem});
    return status(errc::bad_value, {by_number, found.position, problem}, found.position);
  };
  const auto unlocated = [&]() -> status {
    switch (found.kind) {
      case fault_kind::stale_graph:
        return {errc::bad_argument,
                {"keys were added or removed, an optimizer's settings changed, or publishing began, since this graph "
                 "was captured"}};
      case fault_kind::offset_below:
        return entry(errc::bad_offsets, "offsets", ", but must be at least ", ": offsets never decrease");
      case fault_kind::offset_beyond:
        return entry(errc::bad_offsets, "offsets", ", past the end of the ", " ids");
      case fault_kind::ids_left_over:
        return entry(errc::bad_offsets, "offsets", ", but the last offset must be the id count, ",
                     ". If the offsets have no closing one, use bags_from_starts. If the other ids are unused, set "
                     "has_spare_room");
      case fault_kind::short_lengths:
        return {errc::bad_offsets,
                {"the lengths add up to ", found.value, ", but there are ", found.limit,
                 " ids. If the others are unused, set has_spare_room"}};
      case fault_kind::bad_length:
        return entry(errc::bad_offsets, "lengths", ", but lengths must be at least 0 and add up to at most ", "");
      case fault_kind::bad_bag_number:
        return entry(errc::bad_offsets, "bag_numbers", ", but they must be sorted, at least 0 and below ", "");
      case fault_kind::bag_too_long:
        return entry(errc::bad_offsets, "the length of bags", ", over the max_length of ", "");
      case fault_kind::bad_id:
        return entry(errc::bad_id, found.site.ids_name, ", outside the ", " rows");
      case fault_kind::output_rows:
        return {errc::bad_shape, {"the matrix has ", found.value, " rows, but there are ", found.limit, " ids"}};
      case fault_kind::stale_sort:
        return {errc::bad_argument,
                {"the sorted batch was made from other ids or tables: they differ at position ", found.position},
                found.position};
      case fault_kind::slices_capacity:
        return {errc::bad_shape, {"there are ", found.value, " slices, but room for ", found.limit}};
      case fault_kind::non_finite_gradient:
        return of_row("the gradient of key ", "the gradient of row ",
                      " is not finite, or its step overflows, so no step was taken");
      case fault_kind::unencodable_row:
        break;
    }
    return of_row("the row of key ", "row ",
                  " does not fit the layout: a value is too large, or is not finite and so cannot be quantised");
  };
  return located(found.site, unlocated());
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
