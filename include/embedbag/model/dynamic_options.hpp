// The options and counters of a dynamic table.
#pragma once

#include <embedbag/core/status.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// The greatest capacity of a dynamic table.
inline constexpr std::int64_t max_dynamic_keys = 2'000'000'000;

/// What happens when new keys would exceed the capacity.
enum class when_full : std::uint8_t {
  error,                 ///< the call fails with errc::too_large
  evict_least_recent,    ///< LRU: by the last call that used a key, then by key
  evict_least_frequent,  ///< LFU: by use count, then by the last call that used a key, then by key
};

/// How a lookup treats a key that has no row. In both cases the key gets no gradient.
enum class missing_key : std::uint8_t {
  skip,         ///< skips it, like a padding id
  default_row,  ///< reads the table's default_row(), which counts in a mean
};

/// How a dynamic table admits keys, evicts them, and treats missing ones.
struct dynamic_options {
  when_full on_full = when_full::error;
  missing_key on_miss = missing_key::skip;
  /// A key gets a row once training lookups have seen it this many times.
  std::int64_t admit_after = 1;
  /// The size of the count-min sketch that counts keys for admit_after, in 4-byte counters. It is allocated only if
  /// admit_after is above 1. Keys share counters, so a key may be admitted early. All counters are halved after every
  /// `admission_counters / 8` deferrals.
  std::int64_t admission_counters = std::int64_t{1} << 20;
  /// A key is never evicted if any of the last `calls_in_flight` inserting calls used it, including the current call.
  /// Raise this if several lookups run before the backward pass of the first.
  std::int64_t calls_in_flight = 1;
  /// A key's use count goes up for each occurrence in a batch, instead of once for each call.
  bool count_repeats = false;
  /// Evicted and expired entries stay in memory until take_evicted() returns them.
  bool keep_evicted = false;

  bool operator==(const dynamic_options&) const = default;
};

/// Totals since the table was made.
struct dynamic_counters {
  std::int64_t inserts = 0;
  /// Ids, including repeats, whose key had no row when the lookup began.
  std::int64_t misses = 0;
  std::int64_t evictions = 0;
  /// Keys that a training lookup could not insert, because the table was full and all its rows were in flight.
  std::int64_t refusals = 0;
  /// Keys that a training lookup did not insert, because they had been seen fewer than admit_after times.
  std::int64_t deferrals = 0;

  bool operator==(const dynamic_counters&) const = default;
};

namespace EMBEDBAG_DETAIL {

inline status check_dynamic(std::int64_t capacity, const dynamic_options& options) {
  const auto check = [](const char* name, std::int64_t value, std::int64_t least) -> status {
    if (value >= least && value <= max_dynamic_keys) return {};
    return {errc::bad_argument, {name, " is ", value, ", but must be from ", least, " to ", max_dynamic_keys}};
  };
  EMBEDBAG_TRY(check("the capacity", capacity, 0));
  EMBEDBAG_TRY(check("admit_after", options.admit_after, 1));
  EMBEDBAG_TRY(check("admission_counters", options.admission_counters, 1));
  return check("calls_in_flight", options.calls_in_flight, 1);
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
