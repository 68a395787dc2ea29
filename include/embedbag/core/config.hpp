// The version, and the few things that compilers spell differently.
#pragma once

#define EMBEDBAG_VERSION_MAJOR 1
#define EMBEDBAG_VERSION_MINOR 0
#define EMBEDBAG_VERSION_PATCH 0

// Freestanding types are smaller, so they must never be taken for the hosted ones by the linker.
#ifdef EMBEDBAG_FREESTANDING
#define EMBEDBAG_ABI v1_freestanding
#else
#define EMBEDBAG_ABI v1
#endif

// A linker keeps one copy of an inline function, and a copy from a file with -march flags may use them anywhere. So in
// such a file the library's functions get names of their own. Its public types keep theirs, so files can share them.
#if defined(__AVX512F__)
#define EMBEDBAG_BASELINE built_for_avx512
#elif defined(__AVX2__)
#define EMBEDBAG_BASELINE built_for_avx2
#elif defined(__AVX__)
#define EMBEDBAG_BASELINE built_for_avx
#elif defined(__SSE3__)
#define EMBEDBAG_BASELINE built_for_sse3
#elif defined(__ARM_FEATURE_SVE)
#define EMBEDBAG_BASELINE built_for_sve
#endif

#ifdef EMBEDBAG_BASELINE
#define EMBEDBAG_DETAIL detail::inline EMBEDBAG_BASELINE
#define EMBEDBAG_QUOTE(name) #name
#define EMBEDBAG_TAG(name) __attribute__((abi_tag(EMBEDBAG_QUOTE(name))))
/// Marks a function outside `detail`. EMBEDBAG_INLINE includes this mark.
#define EMBEDBAG_API EMBEDBAG_TAG(EMBEDBAG_BASELINE)
#else
#define EMBEDBAG_DETAIL detail
#define EMBEDBAG_API
#endif

#ifdef __CUDACC__
#define EMBEDBAG_HOST_DEVICE __host__ __device__
#else
#define EMBEDBAG_HOST_DEVICE
#endif

// A function gets a kernel's instruction set only by being inlined into it. GCC's `flatten` reaches every depth;
// Clang's reaches one, so there each function on the way has to ask.
#if defined(__clang__) && defined(__OPTIMIZE__) && !defined(__CUDA_ARCH__)
#define EMBEDBAG_LAMBDA __attribute__((always_inline))
#else
#define EMBEDBAG_LAMBDA
#endif

/// Marks a function that kernels call, on any back end. EMBEDBAG_LAMBDA does the same for a lambda inside one.
#ifdef __CUDA_ARCH__
#define EMBEDBAG_INLINE __host__ __device__ __forceinline__
#else
#define EMBEDBAG_INLINE EMBEDBAG_API EMBEDBAG_HOST_DEVICE EMBEDBAG_LAMBDA inline
#endif

/// Inlines all that a short call runs, so that its checks share their loads and what it describes stays in registers.
#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define EMBEDBAG_FLAT __attribute__((flatten))
#else
#define EMBEDBAG_FLAT
#endif
/// Keeps a function out of its callers, whose quick path does not need it.
#define EMBEDBAG_APART __attribute__((noinline))
#define EMBEDBAG_COLD __attribute__((cold, noinline))

// Arrays of packs stay in registers only if the loops over them are unrolled.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define EMBEDBAG_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define EMBEDBAG_UNROLL _Pragma("nv_diag_suppress 1675") _Pragma("GCC unroll 16")
#else
#define EMBEDBAG_UNROLL _Pragma("GCC unroll 16")
#endif

// nvcc unrolls other loops unasked, which costs registers and build time.
#ifdef __CUDA_ARCH__
#define EMBEDBAG_NO_UNROLL _Pragma("unroll 1")
#else
#define EMBEDBAG_NO_UNROLL
#endif

/// Goes before an EMBEDBAG_INLINE template that host code may give a host-only function to call.
#if defined(__NVCC__)
#define EMBEDBAG_MAY_CALL_HOST _Pragma("nv_exec_check_disable")
#else
#define EMBEDBAG_MAY_CALL_HOST
#endif
