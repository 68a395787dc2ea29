// What resources_test.cpp's replacement of operator new counts, and can be told.
#pragma once

#include <atomic>
#include <cstdint>

namespace test::heap {

inline std::atomic<std::int64_t> allocations = 0;
inline std::atomic<std::int64_t> live_blocks = 0;
/// The number, counted as `allocations` is, of the one that fails.
inline std::atomic<std::int64_t> failing = -1;

}  // namespace test::heap
