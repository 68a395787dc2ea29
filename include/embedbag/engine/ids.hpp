// How a model's ids find their rows. Here they are row numbers, and nothing has to be done; model/dynamic/ids.hpp has
// the same members for keys.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/runs.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A call that writes before its own kernels have seen the ids of static tables must have them checked first.
enum class static_ids : std::uint8_t { unchecked, checked };

/// In place of an optimizer, in a call that may have one.
struct no_optimizer {};

template <class Optimizer>
inline constexpr bool is_optimizer = !std::same_as<std::remove_cvref_t<Optimizer>, no_optimizer>;

/// The rows whose optimizer state has been started: all, or those with a flag in words that stand `stride` apart. The
/// others will get the state of row 0.
struct started_rows {
  const std::uint64_t* words = nullptr;
  std::int64_t stride = 0;
  std::uint64_t flag = 0;

  EMBEDBAG_INLINE bool operator()(std::int64_t row) const {
    return words == nullptr || (words[row * stride] & flag) != 0;
  }
};

struct ids_are_rows {
  static constexpr bool may_be_keys = false;
  /// What convert() works out for a table before it writes any.
  struct conversion {};

  template <back_end Backend>
  struct finder {
    explicit finder(call<Backend>& /*work*/) {}

    template <class Tables, class Features>
    static status find(const Tables& /*tables*/, const Features& /*features*/, static_ids /*others*/) {
      return {};
    }

    /// After find(): the same features, with ids that are row numbers.
    template <class Features>
    static Features by_row(const Features& features) {
      return features;
    }

    /// Makes rows for the ids that have none. It calls before_writing() once nothing else can fail.
    template <class Tables, std::invocable BeforeWriting>
    static void insert(const Tables& /*tables*/, const BeforeWriting& before_writing) {
      before_writing();
    }

    static void count_misses() {}
  };

  /// Where each run's slice goes, or null if they stay in order.
  template <back_end Backend, class Stack>
  static const std::int32_t* slice_places(call<Backend>& /*work*/, const Stack& /*stack*/, const id_runs& /*runs*/) {
    return nullptr;
  }

  template <class Part, class Optimizer>
  static started_rows started(const Part& /*part*/, Optimizer& /*optimizer*/, std::int64_t /*table*/) {
    return {};
  }

  /// It may throw, and changes nothing. It returns what to call before the runs' rows and state are written.
  template <back_end Backend, class Stack, class Optimizer>
  static do_nothing prepare_write(call<Backend>& /*work*/, const Stack& /*stack*/, const id_runs& /*runs*/,
                                  Optimizer& /*optimizer*/) {
    return {};
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
