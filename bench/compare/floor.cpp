// The floor under a lookup: read a byte of each cache line of its rows, write its output, and compute nothing.
#include <algorithm>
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

/// The trip count is the same for every row, so that no branch depends on where a row starts.
template <class Visit>
void for_each_line(const call& work, std::int64_t id, const Visit& visit) {
  const std::uint8_t* row = static_cast<const std::uint8_t*>(work.table) + id * work.row_bytes;
  for (std::int64_t byte = 0; byte < work.row_bytes; byte += line_bytes) visit(row + byte);
  if (work.row_bytes % line_bytes != 0) visit(row + work.row_bytes - 1);
  asm volatile("");  // or GCC drops a call that only prefetches
}

template <int Locality, bool Streaming>
__attribute__((flatten)) void touch_bags(const call work, std::int64_t first_bag, std::int64_t last_bag, std::int64_t distance) {
  const std::int64_t out_bytes = work.dim * (work.layout == layout_code::f16 ? 2 : 4);
  for (std::int64_t bag = first_bag; bag < last_bag; ++bag) {
    std::uint8_t seen = 0;
    for (std::int64_t position = work.offsets[bag]; position < work.offsets[bag + 1]; ++position) {
      if (distance > 0) {
        const std::int64_t later = work.ids[std::min(position + distance, work.id_count - 1)];
        for_each_line(work, later, [](const std::uint8_t* byte) { __builtin_prefetch(byte, 0, Locality); });
      }
      for_each_line(work, work.ids[position], [&](const std::uint8_t* byte) { seen ^= *byte; });
    }
    std::uint8_t* out = static_cast<std::uint8_t*>(work.pooled) + bag * out_bytes;
    for (std::int64_t byte = 0; byte < out_bytes; byte += line_bytes) fill_line<Streaming>(out + byte, seen);
  }
#ifdef __SSE2__
  if constexpr (Streaming) _mm_sfence();
#endif
}

}  // namespace

/// Output rows must be whole, aligned cache lines. `reused` says whether prefetched lines should stay in the caches.
EMBEDBAG_EXPORT void touch_rows(const call* work, std::int64_t distance, bool reused, bool streaming) {
  const auto keeping = streaming ? touch_bags<3, true> : touch_bags<3, false>;
  const auto passing = streaming ? touch_bags<0, true> : touch_bags<0, false>;
  const auto touch = reused ? keeping : passing;
  const std::int64_t tasks = 4 * std::int64_t{work->on->pool.concurrency()};
  work->on->pool.parallel_for(tasks, [&](std::int64_t task) {
    touch(*work, work->bag_count * task / tasks, work->bag_count * (task + 1) / tasks, distance);
  });
}

}  // namespace compare
