// Packs of 32 bytes: AVX2 with FMA and F16C.
#pragma once

#include <embedbag/simd/isa.hpp>
#include <embedbag/simd/target.hpp>

#if defined(EMBEDBAG_HAS_X86_KERNELS) && !defined(__CUDA_ARCH__)
#include <immintrin.h>

#define EMBEDBAG_TARGET __attribute__((target("avx2,fma,f16c")))

namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE::avx2 {

inline constexpr int register_bytes = 32;
inline constexpr int accumulator_registers = 8;
inline constexpr bool has_fast_fma = true;

using floats = vector_of<float, 8>;
using doubles = vector_of<double, 4>;
using words = vector_of<std::uint32_t, 8>;
using halves = vector_of<std::uint16_t, 8>;
using bytes = vector_of<std::uint8_t, 8>;

EMBEDBAG_TARGET inline floats fused_multiply_add(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
EMBEDBAG_TARGET inline doubles fused_multiply_add(doubles a, doubles b, doubles c) { return _mm256_fmadd_pd(a, b, c); }
EMBEDBAG_TARGET inline floats square_root(floats a) { return _mm256_sqrt_ps(a); }
EMBEDBAG_TARGET inline doubles square_root(doubles a) { return _mm256_sqrt_pd(a); }
EMBEDBAG_TARGET inline floats to_floats(words a) { return _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(a)); }
EMBEDBAG_TARGET inline floats from_halves(halves a) { return _mm256_cvtph_ps(reinterpret_cast<__m128i>(a)); }

EMBEDBAG_TARGET inline halves to_halves(floats a) {
  return reinterpret_cast<halves>(_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}

EMBEDBAG_TARGET inline words widen(halves a) {
  return reinterpret_cast<words>(_mm256_cvtepu16_epi32(reinterpret_cast<__m128i>(a)));
}

EMBEDBAG_TARGET inline words widen(bytes a) {
  return reinterpret_cast<words>(_mm256_cvtepu8_epi32(_mm_loadu_si64(&a)));
}

EMBEDBAG_TARGET inline halves narrow(words a) {
  const auto all = reinterpret_cast<__m256i>(a);
  return reinterpret_cast<halves>(_mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}

/// Reads from `Piece` to twice as many bytes. Not by a masked load, which on AMD processors also waits for the cache
/// lines of the lanes that it leaves out.
template <int Piece>
EMBEDBAG_TARGET words read_both_ends(const void* from, int size) {
  const void* const last = static_cast<const char*>(from) + size - Piece;
  const __m256i ends = Piece == 16
                           ? _mm256_loadu2_m128i(static_cast<const __m128i*>(last), static_cast<const __m128i*>(from))
                           : _mm256_set_m128i(_mm_loadu_si64(last), _mm_loadu_si64(from));
  const vector_of<int, 8> lanes = {0, 1, 2, 3, 4, 5, 6, 7};
  const auto sources = lanes < Piece / 4 ? lanes : lanes + (16 + Piece - size) / 4;
  return reinterpret_cast<words>(_mm256_permutevar8x32_epi32(ends, reinterpret_cast<__m256i>(sources))) &
         reinterpret_cast<words>(lanes < size / 4);
}

template <int Bytes>
EMBEDBAG_TARGET void read_first(void* vector, const void* from, int size) {
  if constexpr (Bytes == register_bytes) {
    const words loaded = size >= 16  ? read_both_ends<16>(from, size)
                         : size >= 8 ? read_both_ends<8>(from, size)
                                     : words{read_as<std::uint32_t>(from), 0};  // nvcc refuses a list of one
    std::memcpy(vector, &loaded, Bytes);
  } else {
    const two_words read = read_two_words(from, size);
    const vector_of<std::uint64_t, 2> loaded = {read.low, read.high};
    std::memcpy(vector, &loaded, Bytes);
  }
}

// Not a masked store, which takes dozens of cycles on AMD processors.
template <int Bytes>
EMBEDBAG_TARGET void write_first(void* to, const void* vector, int size) {
  copy_short<Bytes / 2>(to, vector, size);
}

template <int Bytes>
EMBEDBAG_TARGET void stream_vector(void* to, const void* vector) {
  if constexpr (Bytes == register_bytes) {
    _mm256_stream_si256(static_cast<__m256i*>(to), _mm256_loadu_si256(static_cast<const __m256i*>(vector)));
  } else {
    _mm_stream_si128(static_cast<__m128i*>(to), _mm_loadu_si128(static_cast<const __m128i*>(vector)));
  }
}

EMBEDBAG_TARGET inline void stream_fence() { _mm_sfence(); }

#include <embedbag/simd/pack.inl>

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE::avx2

#undef EMBEDBAG_TARGET
#endif
