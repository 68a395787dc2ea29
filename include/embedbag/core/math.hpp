// The few functions of <cmath> that kernels call. That header would add a quarter to the time that a file takes.
#pragma once

#include <embedbag/core/config.hpp>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

#ifdef __CUDA_ARCH__
#define EMBEDBAG_MATH(name) ::name
#else
#define EMBEDBAG_MATH(name) __builtin_##name
#endif

EMBEDBAG_INLINE float square_root(float value) { return EMBEDBAG_MATH(sqrtf)(value); }
EMBEDBAG_INLINE double square_root(double value) { return EMBEDBAG_MATH(sqrt)(value); }
EMBEDBAG_INLINE float fused_multiply_add(float a, float b, float c) { return EMBEDBAG_MATH(fmaf)(a, b, c); }
EMBEDBAG_INLINE double fused_multiply_add(double a, double b, double c) { return EMBEDBAG_MATH(fma)(a, b, c); }
EMBEDBAG_INLINE double power(double base, double exponent) { return EMBEDBAG_MATH(pow)(base, exponent); }
EMBEDBAG_INLINE double magnitude(double value) { return EMBEDBAG_MATH(fabs)(value); }

#undef EMBEDBAG_MATH

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
