// The version, and the few things that compilers spell differently.
#pragma once

#define EMBEDBAG_VERSION_MAJOR 2
#define EMBEDBAG_VERSION_MINOR 0
#define EMBEDBAG_VERSION_PATCH 0

// Freestanding types are smaller than the hosted ones, so the linker must never confuse the two.
#ifdef EMBEDBAG_FREESTANDING
#define EMBEDBAG_ABI v2_freestanding
#else
#define EMBEDBAG_ABI v2
#endif

// Threads, files and virtual memory.
#if !defined(EMBEDBAG_FREESTANDING) && !defined(__wasi__)
#define EMBEDBAG_HAS_SYSTEM
#endif

// The linker keeps one copy of an inline function, and a copy from a file with -march flags may use those instructions
// anywhere. So in such a file the library's functions get distinct names. Public types keep their names, so that files
// can share them.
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

// A function is compiled for a kernel's instruction set only if it is inlined into that kernel. GCC's `flatten` inlines
// at every depth, but Clang's inlines one level, so with Clang each function in the chain needs always_inline.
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

/// Inlines everything that a short call runs, so that its checks share loads and its descriptors stay in registers.
#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#define EMBEDBAG_FLAT __attribute__((flatten))
#else
#define EMBEDBAG_FLAT
#endif
/// Prevents inlining of a function that its callers' fast path does not need.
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

// nvcc unrolls other loops by default, which costs registers and build time.
#ifdef __CUDA_ARCH__
#define EMBEDBAG_NO_UNROLL _Pragma("unroll 1")
#else
#define EMBEDBAG_NO_UNROLL
#endif

/// Precedes an EMBEDBAG_INLINE template to which host code may pass a host-only callable.
#if defined(__NVCC__)
#define EMBEDBAG_MAY_CALL_HOST _Pragma("nv_exec_check_disable")
#else
#define EMBEDBAG_MAY_CALL_HOST
#endif
