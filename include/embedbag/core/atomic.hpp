// Atomic operations for kernels on any back end, relaxed unless stated otherwise. Freestanding builds use plain loads,
// stores and additions: they have one thread, and the processor may lack 64-bit atomics.
#pragma once

#include <embedbag/core/config.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <std::unsigned_integral Word>
EMBEDBAG_INLINE Word load_shared(const Word& word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile Word*>(&word);
#elif defined(EMBEDBAG_FREESTANDING)
  return word;
#else
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
#endif
}

/// On the host, an acquire load that pairs with the 32-bit replace_shared(). A device needs no such ordering.
template <std::integral Word>
EMBEDBAG_INLINE Word load_in_order(const Word& word) {
#ifdef __CUDA_ARCH__
  return word;
#else
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
#endif
}

template <std::integral Word>
EMBEDBAG_INLINE void store_shared(Word& word, std::type_identity_t<Word> value) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile Word*>(&word) = value;
#elif defined(EMBEDBAG_FREESTANDING)
  word = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
#endif
}

/// Compare and swap. Returns true if the word was `expected` and has been replaced.
EMBEDBAG_INLINE bool replace_shared(std::uint32_t& word, std::uint32_t expected, std::uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(&word, expected, value) == expected;
#else
  return __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
#endif
}

EMBEDBAG_INLINE bool replace_shared(std::uint64_t& word, std::uint64_t expected, std::uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(reinterpret_cast<unsigned long long*>(&word), expected, value) == expected;
#else
  return __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
}

/// Returns the previous value.
template <std::unsigned_integral Word>
EMBEDBAG_INLINE Word add_shared(Word& word, std::type_identity_t<Word> value) {
#ifdef __CUDA_ARCH__
  using native = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  return atomicAdd(reinterpret_cast<native*>(&word), native{value});
#elif defined(EMBEDBAG_FREESTANDING)
  return (word += value) - value;
#else
  return __atomic_fetch_add(&word, value, __ATOMIC_RELAXED);
#endif
}

EMBEDBAG_INLINE void set_shared_bits(std::uint32_t& word, std::uint32_t bits) {
  for (std::uint32_t old = load_shared(word); (old & bits) != bits; old = load_shared(word)) {
    if (replace_shared(word, old, old | bits)) return;
  }
}

EMBEDBAG_INLINE void raise_shared(std::uint32_t& word, std::uint32_t least) {
  for (std::uint32_t old = load_shared(word); old < least; old = load_shared(word)) {
    if (replace_shared(word, old, least)) return;
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
