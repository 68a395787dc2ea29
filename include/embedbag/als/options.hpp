// What alternating least squares minimises, and how.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace als {

/// With V the fixed table of N rows and a the unobserved weight, a row x with the history H solves
///
///     (Σ v vᵀ + a VᵀV + λ I) x = Σ v                 or, if the batch has weights, which are confidences c,
///     (Σ (c - a) v vᵀ + a VᵀV + λ I) x = Σ c v       where λ = regularization (|H| + a N)^frequency_exponent.
struct objective {
  double regularization = 0.01;
  double unobserved_weight = 1;
  double frequency_exponent = 0;
};

/// What fit() tells its callback after an epoch.
struct progress {
  std::int64_t epoch = 0;  ///< counted from 1
  double loss = 0;         ///< as loss() gives it
};

/// For fit().
struct fit_options {
  als::objective objective = {};
  std::int64_t epochs = 15;
  /// The seed of the tables' random start.
  std::uint64_t seed = 0;
  /// Start from what the tables hold, and take no seed.
  bool resume = false;
  /// Returns false to stop. It may read the tables and use the back end. Without it no loss is computed.
  std::function<bool(const progress&)> on_epoch = {};
};

/// For the calls that take a communicator.
struct exchange_options {
  /// A rank fetches the rows of at most this many ids at a time.
  std::int64_t max_ids_per_round = 65'536;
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
inline double regularizer(const objective& goal, std::int64_t count, std::int64_t rows) {
  const double frequency = static_cast<double>(count) + goal.unobserved_weight * static_cast<double>(rows);
  return goal.regularization * std::pow(frequency, goal.frequency_exponent);
}

}  // namespace EMBEDBAG_DETAIL::als
}  // namespace embedbag::inline EMBEDBAG_ABI
