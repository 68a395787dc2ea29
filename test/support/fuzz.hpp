// How many cases the tests tagged [fuzz] run. EMBEDBAG_FUZZ_CASES is the number for calls on one table, and
// EMBEDBAG_FUZZ_FIRST the number of the first case, which is also its seed.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>

#include "support/catch.hpp"

namespace test {

inline std::int64_t from_environment(const char* variable, std::int64_t otherwise) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? std::stoll(value) : otherwise;
}

/// A case that takes as long as `cost` calls on one table is run so many times less often.
inline void for_each_seed(std::int64_t cost, const std::function<void(std::uint64_t)>& run_case) {
  const std::int64_t first = from_environment("EMBEDBAG_FUZZ_FIRST", 0);
  const std::int64_t end = first + from_environment("EMBEDBAG_FUZZ_CASES", 5000) / cost;
  for (std::int64_t number = first; number < end; ++number) {
    INFO("case " << number);
    run_case(static_cast<std::uint64_t>(number));
  }
}

}  // namespace test
