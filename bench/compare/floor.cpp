// The floor under a lookup: read a byte of each cache line of its rows, write its output, and compute nothing.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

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
  std::memset(line, value, line_bytes);
}

/// Each of a row's touches has an instruction of its own, and there are no others: on memory this far away, every
/// instruction between two requests costs time.
template <int Touches, bool Streaming>
void touch_bags(const call work, std::int64_t first_bag, std::int64_t last_bag, std::int64_t distance) {
  const auto* const table = static_cast<const std::uint8_t*>(work.table);
  const std::int64_t last_byte = work.row_bytes - 1;
  const std::int64_t out_bytes = work.dim * (work.layout == layout_code::f16 ? 2 : 4);
  auto* out = static_cast<std::uint8_t*>(work.pooled) + first_bag * out_bytes;
  std::int64_t position = work.offsets[first_bag];
  for (std::int64_t bag = first_bag; bag < last_bag; ++bag) {
    std::uint8_t seen = 0;
    const std::int64_t end = work.offsets[bag + 1];
    const std::int64_t* const later_ids = work.ids + std::min(distance, work.id_count - end);
    for (; position < end; ++position) {
      const std::uint8_t* const later = table + later_ids[position] * work.row_bytes;
      const std::uint8_t* const row = table + work.ids[position] * work.row_bytes;
      EMBEDBAG_UNROLL
      for (int touch = 0; touch < Touches - 1; ++touch) __builtin_prefetch(later + touch * line_bytes);
      __builtin_prefetch(later + last_byte);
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

template <bool Streaming>
auto toucher(std::int64_t row_bytes) {
  const std::int64_t touches = row_bytes / line_bytes + (row_bytes % line_bytes == 0 ? 0 : 2);
  constexpr std::array all = {touch_bags<1, Streaming>, touch_bags<2, Streaming>, touch_bags<3, Streaming>,
                              touch_bags<4, Streaming>, touch_bags<5, Streaming>, touch_bags<6, Streaming>,
                              touch_bags<7, Streaming>, touch_bags<8, Streaming>};
  return all.at(static_cast<std::size_t>(touches - 1));
}

}  // namespace

/// Rows may have up to 512 bytes, and output rows must be whole, aligned cache lines.
EMBEDBAG_EXPORT const char* touch_rows(const call* work, std::int64_t distance, bool streaming) {
  return repeated(work->repeats, [&] {
    const auto touch = streaming ? toucher<true>(work->row_bytes) : toucher<false>(work->row_bytes);
    const std::int64_t tasks = 4 * std::int64_t{work->on->pool.concurrency()};
    work->on->pool.parallel_for(tasks, [&](std::int64_t task) {
      touch(*work, work->bag_count * task / tasks, work->bag_count * (task + 1) / tasks, distance);
    });
  });
}

}  // namespace compare
