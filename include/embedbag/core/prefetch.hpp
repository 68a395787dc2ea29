// Software prefetching. Prefetching a bad address is harmless.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/memory.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The cache level that a prefetch fills. Many processors keep about twice as many requests in flight for L2.
enum class cache : std::uint8_t { second = 2, first = 3 };

/// Prefetches `Bytes` bytes from `start + lead`. If that address is unaligned, the last cache line may be missed. Does
/// nothing on a GPU.
template <int Bytes, cache Level = cache::first>
EMBEDBAG_INLINE void prefetch_lines([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t lead = 0) {
#ifndef __CUDA_ARCH__
  EMBEDBAG_UNROLL
  for (std::size_t offset = 0; offset < Bytes; offset += cache_line_bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the lines need not be part of any array
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(start) + lead + offset), 0,
                       static_cast<int>(Level));
  }
  asm volatile("");  // otherwise GCC sees no side effect, and removes every call
#endif
}

/// Prefetches every cache line that overlaps `bytes` bytes from `start + lead`.
template <cache Level = cache::first>
EMBEDBAG_INLINE void prefetch(const void* start, std::int64_t bytes, std::size_t lead = 0) {
  for (std::int64_t offset = 0; offset < bytes; offset += cache_line_bytes) {
    prefetch_lines<1, Level>(start, lead + static_cast<std::size_t>(offset));
  }
  if (bytes > 0) prefetch_lines<1, Level>(start, lead + static_cast<std::size_t>(bytes) - 1);
}

/// Rows that start `pitch` bytes apart, described for prefetching.
struct strided_rows {
  std::uintptr_t start = 0;
  std::uintptr_t pitch = 0;
  std::int64_t bytes = 0;

  template <class T>
  EMBEDBAG_INLINE static strided_rows of(const T* data, std::int64_t stride, std::int64_t size) {
    return {reinterpret_cast<std::uintptr_t>(data), static_cast<std::uintptr_t>(stride) * sizeof(T),
            size * std::int64_t{sizeof(T)}};
  }
};

/// Prefetches rows into the second-level cache, in two parts. Ids need not have been checked.
class row_prefetcher {
 public:
  row_prefetcher() = default;
  explicit row_prefetcher(const strided_rows& rows)
      : start_(rows.start), pitch_(rows.pitch), last_(static_cast<std::uintptr_t>(rows.bytes - 1)) {
    // Prefetching a line twice has a cost, so the last byte has a request of its own only if a row may need it.
    const std::uintptr_t bits = start_ | pitch_ | cache_line_bytes;
    if (rows.bytes > 0) rest_ = last_ / cache_line_bytes + (last_ % cache_line_bytes >= (bits & -bits) ? 1 : 0);
  }

  /// This request waits for the row's page walk. Walks overlap only if their requests are a few instructions apart.
  EMBEDBAG_LAMBDA void first_line(std::int64_t id) const { fetch(id, 0); }

  /// Each line has an instruction of its own. The processor would take one that went from line to line for the start
  /// of a stream, and fetch the lines after the row too.
  template <std::uintptr_t Line = 1>
  EMBEDBAG_LAMBDA void other_lines(std::int64_t id) const {
    if (Line == 1 && rest_ == 0) return;
    if constexpr (Line == 8) {
      for (std::uintptr_t line = Line; line < rest_; ++line) fetch(id, line * cache_line_bytes);
    } else if (Line < rest_) {
      fetch(id, Line * cache_line_bytes);
      other_lines<Line + 1>(id);
    }
    if (Line == 1) fetch(id, last_);
  }

  EMBEDBAG_LAMBDA void whole(std::int64_t id) const {
    first_line(id);
    other_lines(id);
  }

 private:
  EMBEDBAG_LAMBDA void fetch(std::int64_t id, std::uintptr_t byte) const {
    prefetch_lines<1, cache::second>(nullptr, start_ + static_cast<std::uintptr_t>(id) * pitch_ + byte);
  }

  std::uintptr_t start_ = 0;
  std::uintptr_t pitch_ = 0;
  std::uintptr_t last_ = 0;
  std::uintptr_t rest_ = 0;  // requests after the first
};

/// Prefetches `bytes` bytes from each `start_of(index)`: the first cache line of every row, then the second, and so on.
/// A processor overlaps the page walks of several rows only if their requests are a few instructions apart. Host only.
template <class StartOf>
EMBEDBAG_LAMBDA inline void prefetch_rows(std::int64_t count, std::int64_t bytes, const StartOf& start_of) {
  if (bytes <= 0) return;
  for (std::int64_t offset = 0; offset < bytes + std::int64_t{cache_line_bytes} - 1; offset += cache_line_bytes) {
    const std::int64_t byte = offset < bytes ? offset : bytes - 1;
    for (std::int64_t index = 0; index < count; ++index) {
      prefetch_lines<1>(reinterpret_cast<const char*>(start_of(index)) + byte);
    }
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
