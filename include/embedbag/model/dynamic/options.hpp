// What a user chooses about a dynamic table, and what it counts.
#pragma once

#include <embedbag/core/status.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// The greatest capacity of a dynamic table.
inline constexpr std::int64_t max_dynamic_keys = 2'000'000'000;

/// What happens when new keys do not fit the capacity.
enum class when_full : std::uint8_t {
  error,                 ///< the call is refused, with errc::too_large
  evict_least_recent,    ///< by the last call that used a key, then by key
  evict_least_frequent,  ///< by its uses, then by the last call that used it, then by key
};

/// How a lookup treats a key that has no row. Either way it gets no gradient.
enum class missing_key : std::uint8_t {
  skip,         ///< as padding
  default_row,  ///< as the table's default_row(), which counts in a mean
};

/// How a dynamic table takes, keeps and lacks keys.
struct dynamic_options {
  when_full on_full = when_full::error;
  missing_key on_miss = missing_key::skip;
  /// A key gets a row once training lookups have seen it this many times.
  std::int64_t admit_after = 1;
  /// Sightings share this many 4-byte counters, which exist only if admit_after is above 1. Sharing may admit a key
  /// early. All are halved each time that an eighth as many keys have been turned away.
  std::int64_t admission_counters = std::int64_t{1} << 20;
  /// No key is evicted that one of the last so many inserting calls has used, the present one included. Raise it if
  /// several lookups come before the backward pass of the first.
  std::int64_t calls_in_flight = 1;
  /// A key's uses count each time that it is in a batch, and not each call that has it.
  bool count_repeats = false;
  /// Evicted and expired entries stay in memory until take_evicted() hands them over.
  bool keep_evicted = false;

  bool operator==(const dynamic_options&) const = default;
};

/// Totals since the table was made.
struct dynamic_counters {
  std::int64_t inserts = 0;
  /// Ids, repeats too, whose key had no row when their lookup began.
  std::int64_t misses = 0;
  std::int64_t evictions = 0;
  /// Keys that a training lookup had no room for, since all rows were in flight.
  std::int64_t refusals = 0;
  /// Keys that a training lookup had not seen often enough.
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
