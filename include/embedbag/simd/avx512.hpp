// Packs of 64 bytes: AVX-512 F, BW, DQ and VL.
#pragma once

#include <embedbag/simd/isa.hpp>
#include <embedbag/simd/target.hpp>

#if defined(EMBEDBAG_HAS_X86_KERNELS) && !defined(__CUDA_ARCH__)
#include <immintrin.h>

#define EMBEDBAG_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")))

namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE::avx512 {

inline constexpr int register_bytes = 64;
inline constexpr int accumulator_registers = 8;
inline constexpr bool has_fast_fma = true;

using floats = vector_of<float, 16>;
using doubles = vector_of<double, 8>;
using words = vector_of<std::uint32_t, 16>;
using halves = vector_of<std::uint16_t, 16>;
using bytes = vector_of<std::uint8_t, 16>;

// The unmasked intrinsics are the same instructions, but make GCC 12 warn of an uninitialised variable of its own.
inline constexpr __mmask16 all = 0xffff;

EMBEDBAG_TARGET inline floats fused_multiply_add(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
EMBEDBAG_TARGET inline doubles fused_multiply_add(doubles a, doubles b, doubles c) { return _mm512_fmadd_pd(a, b, c); }
EMBEDBAG_TARGET inline floats square_root(floats a) { return _mm512_maskz_sqrt_ps(all, a); }
EMBEDBAG_TARGET inline doubles square_root(doubles a) { return _mm512_maskz_sqrt_pd(0xff, a); }
EMBEDBAG_TARGET inline floats to_floats(words a) { return _mm512_maskz_cvtepi32_ps(all, reinterpret_cast<__m512i>(a)); }
EMBEDBAG_TARGET inline floats from_halves(halves a) { return _mm512_maskz_cvtph_ps(all, reinterpret_cast<__m256i>(a)); }

EMBEDBAG_TARGET inline halves to_halves(floats a) {
  return reinterpret_cast<halves>(_mm512_maskz_cvtps_ph(all, a, _MM_FROUND_TO_NEAREST_INT));
}

EMBEDBAG_TARGET inline words widen(halves a) {
  return reinterpret_cast<words>(_mm512_maskz_cvtepu16_epi32(all, reinterpret_cast<__m256i>(a)));
}

EMBEDBAG_TARGET inline words widen(bytes a) {
  return reinterpret_cast<words>(_mm512_maskz_cvtepu8_epi32(all, reinterpret_cast<__m128i>(a)));
}

EMBEDBAG_TARGET inline halves narrow(words a) {
  return reinterpret_cast<halves>(_mm512_maskz_cvtepi32_epi16(all, reinterpret_cast<__m512i>(a)));
}

inline std::uint64_t first_bytes(int size) { return (std::uint64_t{1} << size) - 1; }

template <int Bytes>
EMBEDBAG_TARGET void read_first(void* vector, const void* from, int size) {
  if constexpr (Bytes == 64) {
    _mm512_storeu_si512(vector, _mm512_maskz_loadu_epi8(first_bytes(size), from));
  } else if constexpr (Bytes == 32) {
    _mm256_storeu_si256(static_cast<__m256i*>(vector),
                        _mm256_maskz_loadu_epi8(static_cast<__mmask32>(first_bytes(size)), from));
  } else {
    _mm_storeu_si128(static_cast<__m128i*>(vector),
                     _mm_maskz_loadu_epi8(static_cast<__mmask16>(first_bytes(size)), from));
  }
}

template <int Bytes>
EMBEDBAG_TARGET void write_first(void* to, const void* vector, int size) {
  if constexpr (Bytes == 64) {
    _mm512_mask_storeu_epi8(to, first_bytes(size), _mm512_loadu_si512(vector));
  } else {
    _mm256_mask_storeu_epi8(to, static_cast<__mmask32>(first_bytes(size)),
                            _mm256_loadu_si256(static_cast<const __m256i*>(vector)));
  }
}

template <int Bytes>
EMBEDBAG_TARGET void stream_vector(void* to, const void* vector) {
  if constexpr (Bytes == register_bytes) {
    _mm512_stream_si512(static_cast<__m512i*>(to), _mm512_loadu_si512(vector));
  } else {
    _mm256_stream_si256(static_cast<__m256i*>(to), _mm256_loadu_si256(static_cast<const __m256i*>(vector)));
  }
}

EMBEDBAG_TARGET inline void stream_fence() { _mm_sfence(); }

#include <embedbag/simd/pack.inl>

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE::avx512

#undef EMBEDBAG_TARGET
#endif
