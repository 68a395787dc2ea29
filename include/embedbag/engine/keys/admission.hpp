// Counts how often each key without a row has been seen, in a count-min sketch. A call reads all its estimates before
// it raises any counter, so the result does not depend on thread order.
#pragma once

#include <embedbag/engine/keys/key_store.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct sightings {
  std::uint32_t* counters = nullptr;
  std::int64_t counter_count = 0;
  std::int64_t needed = 1;
  const std::int64_t* keys = nullptr;
  distinct_keys seen = {};
  std::uint32_t* estimates = nullptr;  // by position in `keys`

  static constexpr int counters_per_key = 4;

  EMBEDBAG_INLINE std::uint32_t& counter(std::int32_t position, int which) const {
    const std::uint64_t hash = scramble(key_index::hash_of(keys[position]) + static_cast<std::uint64_t>(which));
    return counters[(hash >> 32U) * static_cast<std::uint64_t>(counter_count) >> 32U];
  }

  /// Whether the key has been seen often enough.
  EMBEDBAG_INLINE bool operator()(std::int32_t position) const { return estimates[position] >= needed; }
};

struct estimate_sightings {
  sightings sketch;

  EMBEDBAG_INLINE void operator()(std::int64_t run) const {
    const std::int32_t position = sketch.seen.positions[run];
    std::uint32_t before = sketch.counter(position, 0);
    for (int which = 1; which < sightings::counters_per_key; ++which) {
      before = smaller(before, sketch.counter(position, which));
    }
    sketch.estimates[position] =
        static_cast<std::uint32_t>(smaller(before + sketch.seen.runs.span(run).size(), sketch.needed));
  }
};

struct note_sightings {
  sightings sketch;

  EMBEDBAG_INLINE void operator()(std::int64_t run) const {
    const std::int32_t position = sketch.seen.positions[run];
    for (int which = 0; which < sightings::counters_per_key && !sketch(position); ++which) {
      raise_shared(sketch.counter(position, which), sketch.estimates[position]);
    }
  }
};

struct halve_counter {
  std::uint32_t* counters;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { counters[index] /= 2; }
};

template <back_end Backend>
sightings count_sightings(call<Backend>& work, key_store& store, const std::int64_t* keys, const distinct_keys& seen) {
  const sightings sketch = {store.sightings.data(),
                            store.sightings.size(),
                            store.options.admit_after,
                            keys,
                            seen,
                            work.template scratch<std::uint32_t>(seen.runs.capacity)};
  work.primitives.for_each(seen.positions.size, estimate_sightings{sketch});
  return sketch;
}

/// Records the `deferred` keys that were not admitted. Without periodic halving, the sketch would saturate and admit
/// every key.
template <back_end Backend>
void remember_sightings(Backend& backend, key_store& store, const sightings& sketch, std::int64_t deferred) {
  if (deferred == 0) return;
  if (8 * store.deferrals_since_halving >= sketch.counter_count) {
    primitives_of(backend).for_each(sketch.counter_count, halve_counter{sketch.counters});
    store.deferrals_since_halving = 0;
  }
  primitives_of(backend).for_each(sketch.seen.positions.size, note_sightings{sketch});
  store.deferrals_since_halving += deferred;
  store.counters.deferrals += deferred;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
