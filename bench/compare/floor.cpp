// A lookup's memory traffic alone: read a byte of each cache line of its rows, write its output, and compute nothing.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "engine.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace compare {

namespace {

constexpr std::int64_t line_bytes = 64;

template <bool Streaming>
void fill_line(std::uint8_t* line, std::uint8_t value) {
#ifdef __SSE2__
  if constexpr (Streaming) {
    const __m128i values = _mm_cvtsi32_si128(value);
    EMBEDBAG_UNROLL
    for (int part = 0; part < 4; ++part) _mm_stream_si128(reinterpret_cast<__m128i*>(line) + part, values);
    return;
  }
#endif
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the output
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(line) + 16 * line_bytes));
  std::memset(line, value, line_bytes);
}

/// Each of a row's touches has an instruction of its own, and there are no others: on memory this far away, every
/// instruction between two requests costs time.
template <int Touches, int Locality, bool Streaming>
void touch_bags(const call work, std::int64_t first_bag, std::int64_t last_bag, std::int64_t distance) {
  const auto* const table = static_cast<const std::uint8_t*>(work.table);
  const auto* const ids = static_cast<const std::int64_t*>(work.ids);
  const auto* const offsets = static_cast<const std::int64_t*>(work.offsets);
  const std::int64_t last_byte = work.row_bytes - 1;
  const std::int64_t out_bytes = work.dim * work.pooled_bytes;
  auto* out = static_cast<std::uint8_t*>(work.pooled) + first_bag * out_bytes;
  std::int64_t position = offsets[first_bag];
  for (std::int64_t bag = first_bag; bag < last_bag; ++bag) {
    std::uint8_t seen = 0;
    const std::int64_t end = offsets[bag + 1];
    const std::int64_t* const later_ids = ids + std::min(distance, work.id_count - end);
    for (; position < end; ++position) {
      const std::uint8_t* const later = table + later_ids[position] * work.row_bytes;
      const std::uint8_t* const row = table + ids[position] * work.row_bytes;
      EMBEDBAG_UNROLL
      for (int touch = 0; touch < Touches - 1; ++touch) __builtin_prefetch(later + touch * line_bytes, 0, Locality);
      __builtin_prefetch(later + last_byte, 0, Locality);
      EMBEDBAG_UNROLL
      for (int touch = 0; touch < Touches - 1; ++touch) seen ^= row[touch * line_bytes];
      seen ^= row[last_byte];
    }
    for (const auto* const next = out + out_bytes; out < next; out += line_bytes) fill_line<Streaming>(out, seen);
  }
#ifdef __SSE2__
  if constexpr (Streaming) _mm_sfence();
#endif
}

template <int Locality, bool Streaming, int... Index>
constexpr auto by_touches(std::integer_sequence<int, Index...> /*indices*/) {
  return std::array{touch_bags<Index + 1, Locality, Streaming>...};
}

/// A prefetch hint is part of the instruction, so each needs a function of its own.
template <bool Streaming>
auto toucher(std::int64_t row_bytes, int locality) {
  constexpr std::make_integer_sequence<int, 8> counts;
  static constexpr std::array all = {by_touches<0, Streaming>(counts), by_touches<1, Streaming>(counts),
                                     by_touches<2, Streaming>(counts), by_touches<3, Streaming>(counts)};
  const std::int64_t touches = row_bytes / line_bytes + (row_bytes % line_bytes == 0 ? 0 : 2);
  return all.at(static_cast<std::size_t>(locality)).at(static_cast<std::size_t>(touches - 1));
}

}  // namespace

/// Rows may have up to 512 bytes, ids must have 64 bits, and output rows must be whole, aligned cache lines.
/// `locality` is the prefetch hint, from 0 to 3.
EMBEDBAG_EXPORT const char* touch_rows(const call* work, std::int64_t distance, int locality, bool streaming) {
  return repeated(work->repeats, [&] {
    const auto touch = streaming ? toucher<true>(work->row_bytes, locality) : toucher<false>(work->row_bytes, locality);
    const std::int64_t tasks = 4 * std::int64_t{work->on->pool.concurrency()};
    work->on->pool.parallel_for(tasks, [&](std::int64_t task) {
      touch(*work, work->bag_count * task / tasks, work->bag_count * (task + 1) / tasks, distance);
    });
  });
}

}  // namespace compare
