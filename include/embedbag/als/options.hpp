// What alternating least squares minimises, and how.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/core/status.hpp>

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

namespace embedbag::inline EMBEDBAG_ABI {
namespace als {

/// The objective's hyperparameters. Let V be the fixed table, N its number of rows, and `a` the unobserved weight. A
/// row x whose history H holds the rows v of V is the solution of
///
///     (Σ v vᵀ + a VᵀV + λ I) x = Σ v                 or, if the batch has weights, which are confidences c,
///     (Σ (c - a) v vᵀ + a VᵀV + λ I) x = Σ c v       where λ = regularization (|H| + a N)^frequency_exponent.
struct objective {
  double regularization = 0.01;
  double unobserved_weight = 1;
  double frequency_exponent = 0;
};

/// What fit() passes to its callback after an epoch.
struct progress {
  std::int64_t epoch = 0;  ///< counted from 1
  double loss = 0;         ///< as loss() gives it
};

/// Options for fit().
struct fit_options {
  als::objective objective = {};
  std::int64_t epochs = 15;
  /// The seed for the tables' random initial values.
  std::uint64_t seed = 0;
  /// Starts from the tables' current values. `seed` must then be 0.
  bool resume = false;
  /// Called after each epoch, and returns false to stop. It may read the tables and use the back end. If it is not set,
  /// the loss is not computed.
  std::function<bool(const progress&)> on_epoch = {};
};

/// Options for the calls that take a communicator.
struct exchange_options {
  /// A rank fetches the rows of at most this many ids at a time. The default is 65,536 on the host, and 1,048,576 on a
  /// GPU, which a smaller round would leave idle.
  std::optional<std::int64_t> max_ids_per_round = std::nullopt;
};

}  // namespace als

namespace EMBEDBAG_DETAIL::als {

using embedbag::als::objective;

inline void require_sound(const objective& goal) {
  const auto check = [](const char* name, double value) {
    if (value >= 0 && value <= (std::numeric_limits<float>::max)()) return;
    fail(errc::bad_argument, {name, " is ", value, ", but must be finite and at least 0"});
  };
  check("regularization", goal.regularization);
  check("unobserved_weight", goal.unobserved_weight);
  check("frequency_exponent", goal.frequency_exponent);
}

/// λ, for a history of `count` ids in a table of `rows`.
EMBEDBAG_INLINE double regularizer(const objective& goal, std::int64_t count, std::int64_t rows) {
  const double frequency = static_cast<double>(count) + goal.unobserved_weight * static_cast<double>(rows);
  return goal.regularization * power(frequency, goal.frequency_exponent);
}

/// An observed pair's target is its confidence, or else 1. Its weight is this much less.
inline float excess_of(const objective& goal, bool has_confidences) {
  return has_confidences ? static_cast<float>(goal.unobserved_weight) : 0;
}

/// An observed pair's loss, less its part in the product of the Gramians.
template <class T>
EMBEDBAG_INLINE T pair_error(T score, float target, float weight) {
  return target * (1 - score) * (1 - score) + (weight - target) * score * score;
}

}  // namespace EMBEDBAG_DETAIL::als
}  // namespace embedbag::inline EMBEDBAG_ABI
