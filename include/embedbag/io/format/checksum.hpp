// The checksum of a tensor is the pair `sum(w[i])` and `sum(i * w[i])` modulo 2^64, where `w` is its 32-bit words,
// padded with zeros. Like Fletcher's checksum, it detects any damage to one or two words. It runs at memory speed on
// every instruction set.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/simd/dispatch.hpp>
#include <embedbag/simd/isa.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct checksum {
  std::uint64_t sum = 0;
  std::uint64_t weighted_sum = 0;

  /// Adds the checksum of a run of words that starts at word `first`.
  EMBEDBAG_INLINE void add(const checksum& part, std::uint64_t first) {
    sum += part.sum;
    weighted_sum += part.weighted_sum + first * part.sum;
  }

  struct hexadecimal {
    char digits[32];

    operator std::string_view() const { return {digits, sizeof(digits)}; }
  };

  hexadecimal text() const {
    hexadecimal made = {};
    for (int i = 0; i < 32; ++i)
      made.digits[i] = "0123456789abcdef"[(i < 16 ? sum : weighted_sum) >> (60 - i % 16 * 4) & 15U];
    return made;
  }
};

inline constexpr std::size_t checksum_word_bytes = 4;

/// Sums whole cache lines' worth of bytes, which must start at a word boundary of the tensor.
struct sum_lines {
  std::span<const std::byte> bytes;

  /// Each lane holds two words. Summing the running sums weights each step by its distance from the end.
  template <simd::team Team>
  EMBEDBAG_INLINE checksum operator()(Team /*team*/) const {
    using pack = simd::team_pack<Team, std::uint64_t>;
    constexpr std::uint64_t step_words = 2 * pack::width;
    const std::uint64_t steps = bytes.size() / sizeof(pack);
    pack pairs(0U);
    pack highs(0U);
    pack pair_totals(0U);
    pack high_totals(0U);
    for (const std::byte* line = bytes.data(); line != bytes.data() + bytes.size(); line += cache_line_bytes) {
      prefetch_lines<1>(line, 4096);  // The processor's own prefetching stops at the end of each page.
      EMBEDBAG_UNROLL
      for (std::size_t at = 0; at < cache_line_bytes; at += sizeof(pack)) {
        const pack next = pack::from_lanes(reinterpret_cast<const std::uint64_t*>(line + at));
        pairs = pairs + next;
        highs = highs + (next >> 32U);
        pair_totals = pair_totals + pairs;
        high_totals = high_totals + highs;
      }
    }
    checksum total;
    for (int lane = 0; lane < pack::width; ++lane) {
      const auto add_words = [&](std::uint64_t sum, std::uint64_t running, int word) {
        total.add({sum, step_words * (steps * sum - running)}, static_cast<std::uint64_t>(word));
      };
      add_words(pairs[lane] - (highs[lane] << 32U), pair_totals[lane] - (high_totals[lane] << 32U), 2 * lane);
      add_words(highs[lane], high_totals[lane], 2 * lane + 1);
    }
    return total;
  }
};

/// Checksums a tensor that is given in pieces of any length.
class running_checksum {
 public:
  void add(std::span<const std::byte> bytes) {
    const std::size_t before = smaller(bytes.size(), static_cast<std::size_t>(-position_ % checksum_word_bytes));
    const std::size_t lines = (bytes.size() - before) / cache_line_bytes * cache_line_bytes;
    add_each(bytes.first(before));
    total_.add(run_kernel<checksum>(best_isa(isa::avx512), sum_lines{bytes.subspan(before, lines)}),
               position_ / checksum_word_bytes);
    position_ += lines;
    add_each(bytes.subspan(before + lines));
  }

  checksum total() const { return total_; }

 private:
  void add_each(std::span<const std::byte> bytes) {
    for (const std::byte next : bytes) {
      total_.add({static_cast<std::uint64_t>(next) << 8 * (position_ % checksum_word_bytes)},
                 position_ / checksum_word_bytes);
      ++position_;
    }
  }

  checksum total_;
  std::uint64_t position_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
