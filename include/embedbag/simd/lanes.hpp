// The pack of one GPU thread: a few scalars that are loaded and stored together. It runs on the host too.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/simd/columns.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

// Defines a friend function that computes each result lane from the same lane of its arguments.
#define EMBEDBAG_LANEWISE(signature, lane_value)            \
  EMBEDBAG_INLINE friend lanes signature {                  \
    lanes result;                                           \
    EMBEDBAG_UNROLL                                         \
    for (int i = 0; i < Width; ++i) result[i] = lane_value; \
    return result;                                          \
  }                                                         \
  static_assert(true)

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The widest load or store that a GPU thread can issue.
inline constexpr std::size_t widest_access_bytes = 16;

/// The alignment of a pack of `bytes` in an aligned row whose columns begin at byte `start`.
EMBEDBAG_INLINE constexpr int aligned_bytes(int bytes, int start) {
  const int both = bytes | start | int{widest_access_bytes};
  return both & -both;
}

/// `(bits & mask) | others`. Left to itself, nvcc spends an instruction on each constant.
EMBEDBAG_INLINE std::uint32_t masked_or(std::uint32_t bits, std::uint32_t mask, std::uint32_t others) {
#ifdef __CUDA_ARCH__
  constexpr int truth_table = (0xf0 & 0xcc) | 0xaa;
  asm("lop3.b32 %0, %0, %1, %2, %3;" : "+r"(bits) : "r"(mask), "r"(others), "n"(truth_table));
  return bits;
#else
  return (bits & mask) | others;
#endif
}

/// `Count` elements that are loaded and stored with as few instructions as possible.
template <class T, int Count>
struct alignas(smaller(sizeof(T) * Count, widest_access_bytes)) chunk {
  T items[Count];

  EMBEDBAG_INLINE static bool aligned(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % alignof(chunk) == 0;
  }

  EMBEDBAG_INLINE static chunk read(const T* from, simd::all_lanes /*count*/) {
#ifdef __CUDA_ARCH__
    return bits_as<chunk>(*reinterpret_cast<const raw*>(from));
#else
    return read_as<chunk>(__builtin_assume_aligned(from, alignof(chunk)));  // which a sanitizer checks
#endif
  }

  EMBEDBAG_INLINE static chunk read(const T* from, int count) {
    if (count == Count && aligned(from)) return read(from, simd::all_lanes{});
    return read_pieces<widest_piece>(from, count);
  }

  /// Reads from memory that is aligned only for `Piece` elements.
  template <int Piece>
  EMBEDBAG_INLINE static chunk read_aligned_to(const T* from) {
    chunk<chunk<T, Piece>, Count / Piece> pieces;
    EMBEDBAG_UNROLL
    for (int i = 0; i < Count / Piece; ++i)
      pieces.items[i] = chunk<T, Piece>::read(from + i * Piece, simd::all_lanes{});
    return bits_as<chunk>(pieces);
  }

  EMBEDBAG_INLINE void write(T* to, simd::all_lanes /*count*/) const {
#ifdef __CUDA_ARCH__
    const auto bits = bits_as<raw>(*this);
    if constexpr (sizeof(raw) % widest_access_bytes == 0) {
      // Left to itself, nvcc often splits a wide store into words.
      EMBEDBAG_UNROLL
      for (std::size_t piece = 0; piece < sizeof(raw) / widest_access_bytes; ++piece) {
        const word* const from = bits.words + 4 * piece;
        asm volatile("st.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<word*>(to) + 4 * piece), "r"(from[0]),
                     "r"(from[1]), "r"(from[2]), "r"(from[3])
                     : "memory");
      }
    } else {
      *reinterpret_cast<raw*>(to) = bits;
    }
#else
    std::memcpy(__builtin_assume_aligned(to, alignof(chunk)), items, sizeof(items));
#endif
  }

  EMBEDBAG_INLINE void write(T* to, int count) const {
    if (count == Count && aligned(to)) return write(to, simd::all_lanes{});
    write_pieces<widest_piece>(to, count);
  }

 private:
  /// A partial or misaligned chunk moves in 8-byte pieces if possible, then 4-byte pieces, then single elements.
  static constexpr int widest_piece = larger(smaller<int>(8 / sizeof(T), Count / 2), 1);
  template <int Piece>
  static constexpr int narrower = Piece * sizeof(T) > 4 ? Piece / 2 : 1;

  template <int Piece>
  EMBEDBAG_INLINE static chunk read_pieces(const T* from, int count) {
    using piece = chunk<T, Piece>;
    if constexpr (Piece > 1) {
      if (count % Piece != 0 || !piece::aligned(from)) return read_pieces<narrower<Piece>>(from, count);
    }
    chunk<piece, Count / Piece> pieces;
    EMBEDBAG_UNROLL
    for (int i = 0; i < Count / Piece; ++i)
      pieces.items[i] = i * Piece < count ? piece::read(from + i * Piece, simd::all_lanes{}) : piece{};
    return bits_as<chunk>(pieces);
  }

  template <int Piece>
  EMBEDBAG_INLINE void write_pieces(T* to, int count) const {
    using piece = chunk<T, Piece>;
    if constexpr (Piece > 1) {
      if (count % Piece != 0 || !piece::aligned(to)) return write_pieces<narrower<Piece>>(to, count);
    }
    const auto pieces = bits_as<chunk<piece, Count / Piece>>(*this);
    EMBEDBAG_UNROLL
    for (int i = 0; i < Count / Piece; ++i) {
      if (i * Piece < count) pieces.items[i].write(to + i * Piece, simd::all_lanes{});
    }
  }

  // nvcc merges 32-bit words into one wide access more reliably than it merges 16-bit values or bytes.
  using word = std::conditional_t<sizeof(T) * Count >= 4, std::uint32_t, T>;
  struct alignas(smaller(sizeof(T) * Count, widest_access_bytes)) raw {
    word words[sizeof(T) * Count / sizeof(word)];
  };
};

/// So many bytes, in the registers' own size where they fill one.
template <int Bytes>
using words_of =
    std::conditional_t<Bytes == 1, chunk<std::uint8_t, 1>,
                       std::conditional_t<Bytes == 2, chunk<std::uint16_t, 1>, chunk<std::uint32_t, (Bytes + 3) / 4>>>;

/// The same operations as the host's packs, with the same results.
template <class T, int Width>
class lanes {
 public:
  using value_type = T;
  using bits_type = lanes<std::uint32_t, Width>;
  static constexpr int width = Width;

  lanes() = default;
  template <simd::scalar Scalar>
  EMBEDBAG_INLINE lanes(Scalar scalar) : lanes(make([&](int) { return static_cast<T>(scalar); })) {}

  EMBEDBAG_INLINE static lanes from_lanes(const T* values) {
    return make([&](int i) { return values[i]; });
  }
  EMBEDBAG_INLINE static lanes lane_numbers() {
    return make([](int i) { return static_cast<T>(i); });
  }

  template <class Stored, class Count>
  EMBEDBAG_INLINE static lanes load(const Stored* from, Count count) {
    const auto stored = chunk<Stored, Width>::read(from, count);
    return make([&](int i) { return element_cast<T>(stored.items[i]); });
  }

  template <int Bits, int Start = 0, class Count>
  EMBEDBAG_INLINE static lanes load_packed(const std::uint8_t* from, Count count) {
    return from_packed<Bits>(read_packed<Bits>(from + Start, simd::columns<lanes, Count>{0, count}.size()));
  }

  /// The bytes of `count` codes, at any alignment.
  template <int Bits>
  EMBEDBAG_INLINE static auto read_packed(const std::uint8_t* from, int count) {
    constexpr int size = Width * Bits / 8;
    return bits_as<words_of<size>>(chunk<std::uint8_t, size>::read(from, (count * Bits + 7) / 8));
  }

  template <int Bits>
  EMBEDBAG_INLINE static lanes from_packed(const words_of<Width * Bits / 8>& words) {
    return make([&](int i) {
      // A GPU adds several times faster than it converts an integer. So a code stays where it is in its half of the
      // word, and gets the exponent under which its lowest bit is worth 1.
      const int start = i * Bits % 32;
      const int place = start % 16;
      const std::uint32_t power = (150U - static_cast<std::uint32_t>(place)) << 23U;
      const std::uint32_t half = std::uint32_t{words.items[i * Bits / 32]} >> (start - place);
      return static_cast<T>(bits_as<float>(masked_or(half, ((1U << Bits) - 1) << place, power)) -
                            bits_as<float>(power));
    });
  }

  EMBEDBAG_INLINE static float_pair load_two_halves(const void* from) {
    float16 both[2];
    std::memcpy(both, from, sizeof(both));
    return {both[0], both[1]};
  }

  template <class Stored, class Count>
  EMBEDBAG_INLINE void store(Stored* to, Count count) const {
    chunk<Stored, Width> stored;
    EMBEDBAG_UNROLL
    for (int i = 0; i < Width; ++i) stored.items[i] = element_cast<Stored>(values_[i]);
    stored.write(to, count);
  }

  template <int Bits, class Count>
  EMBEDBAG_INLINE void store_packed(std::uint8_t* to, Count count) const {
    const bits_type codes = bits();
    EMBEDBAG_UNROLL
    for (int lane = 0; lane < Width; lane += 8 / Bits) {
      std::uint32_t byte = 0;
      for (int i = 0; i < 8 / Bits; ++i) byte |= codes[lane + i] << (i * Bits);
      if (lane < simd::columns<lanes, Count>{0, count}.size()) to[lane * Bits / 8] = static_cast<std::uint8_t>(byte);
    }
  }

  /// Reduces the lanes as a binary tree, which keeps dependency chains short.
  template <class Operation>
  EMBEDBAG_INLINE T fold(Operation operation) const {
    T tree[2 * Width];
    EMBEDBAG_UNROLL
    for (int lane = 0; lane < Width; ++lane) tree[Width + lane] = values_[lane];
    EMBEDBAG_UNROLL
    for (int node = Width - 1; node > 0; --node) tree[node] = operation(tree[2 * node], tree[2 * node + 1]);
    return tree[1];
  }

  EMBEDBAG_INLINE T operator[](int lane) const { return values_[lane]; }
  EMBEDBAG_INLINE T& operator[](int lane) { return values_[lane]; }
  EMBEDBAG_INLINE lanes<T, 1> lane(int index) const { return values_[index]; }
  EMBEDBAG_INLINE bits_type bits() const { return bits_as<bits_type>(*this); }
  EMBEDBAG_INLINE static lanes from_bits(const bits_type& bits) {
    return make([&](int i) { return bits_as<T>(bits[i]); });
  }
  EMBEDBAG_INLINE static lanes from_integers(const bits_type& integers) {
    return make([&](int i) { return static_cast<T>(integers[i]); });
  }

  EMBEDBAG_LANEWISE(operator+(lanes a, lanes b), a[i] + b[i]);
  EMBEDBAG_LANEWISE(operator-(lanes a, lanes b), a[i] - b[i]);
  EMBEDBAG_LANEWISE(operator*(lanes a, lanes b), a[i] * b[i]);
  EMBEDBAG_LANEWISE(operator/(lanes a, lanes b), a[i] / b[i]);
  EMBEDBAG_LANEWISE(operator&(lanes a, lanes b), a[i] & b[i]);
  EMBEDBAG_LANEWISE(operator|(lanes a, lanes b), a[i] | b[i]);
  EMBEDBAG_LANEWISE(operator^(lanes a, lanes b), a[i] ^ b[i]);
  EMBEDBAG_LANEWISE(operator>>(lanes a, unsigned shift), a[i] >> shift);
  EMBEDBAG_LANEWISE(operator-(lanes a), -a[i]);
  EMBEDBAG_LANEWISE(sqrt(lanes a), square_root(a[i]));
  EMBEDBAG_LANEWISE(exact_fma(lanes a, lanes b, lanes c), fused_multiply_add(a[i], b[i], c[i]));
  EMBEDBAG_LANEWISE(fma(lanes a, lanes b, lanes c), fused_multiply_add(a[i], b[i], c[i]));
  EMBEDBAG_LANEWISE(if_less(lanes a, lanes b, lanes then, lanes otherwise), a[i] < b[i] ? then[i] : otherwise[i]);
  EMBEDBAG_LANEWISE(if_equal(lanes a, lanes b, lanes then, lanes otherwise), a[i] == b[i] ? then[i] : otherwise[i]);
  EMBEDBAG_LANEWISE(either(bool first, lanes a, lanes b), first ? a[i] : b[i]);
  EMBEDBAG_LANEWISE(greater_or_first(lanes a, lanes b), a[i] < b[i] ? b[i] : a[i]);
  EMBEDBAG_LANEWISE(maximum(lanes a, lanes b), simd::greater_of{}(a[i], b[i]));
  EMBEDBAG_LANEWISE(minimum(lanes a, lanes b), simd::lesser_of{}(a[i], b[i]));

 private:
  template <class Function>
  EMBEDBAG_INLINE static lanes make(const Function& value_of) {
    lanes made;
    EMBEDBAG_UNROLL
    for (int i = 0; i < Width; ++i) made.values_[i] = value_of(i);
    return made;
  }

  T values_[Width];
};

/// The columns type that concepts use to test a policy's members.
template <class T>
using probe_columns = simd::columns<lanes<T, 4>, int>;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL

#undef EMBEDBAG_LANEWISE
