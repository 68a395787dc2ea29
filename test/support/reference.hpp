// What each operation computes, in doubles and plain loops. It shares no code with the library.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "support/grid.hpp"

namespace test {

enum class pool { sum, mean, mean_by_count, sqrtn, max, min, none };

inline constexpr std::array every_pool{pool::sum, pool::mean, pool::mean_by_count, pool::sqrtn,
                                       pool::max, pool::min,  pool::none};

inline const char* name(pool rule) {
  constexpr std::array names{"sum", "mean", "mean_by_count", "sqrtn", "max", "min", "none"};
  return at(names, static_cast<int>(rule));
}

inline bool picks(pool rule) { return rule == pool::max || rule == pool::min; }

enum class integer { int64, int32, uint32, uint64 };

/// How a batch's offsets reach the library: all of them, all but the last, or only the length of the first bag.
enum class form { offsets, starts, fixed };

struct batch {
  std::vector<std::int64_t> ids = {};
  std::vector<std::int64_t> offsets = {};
  std::optional<std::vector<float>> weights = {};
  std::optional<std::int64_t> padding_id = {};
  bool skip_bad_ids = false;
  form given_as = form::offsets;
  integer id_type = integer::int64;
  integer offset_type = integer::int64;

  std::int64_t size() const { return offsets.empty() ? 0 : count(offsets) - 1; }
  bool has_spare_room() const { return (offsets.empty() ? 0 : offsets.back()) < count(ids); }
  std::int64_t output_rows(pool rule) const { return rule == pool::none ? count(ids) : size(); }
  double weight(std::int64_t position) const { return weights ? at(*weights, position) : 1; }
};

inline batch fixed_batch(const std::vector<std::int64_t>& ids, std::int64_t length) {
  batch bags{.ids = ids, .given_as = form::fixed};
  for (std::int64_t start = 0; start <= count(ids); start += length) bags.offsets.push_back(start);
  return bags;
}

struct slices {
  std::vector<std::int64_t> ids = {};
  grid values = {};
  std::int64_t dense_rows = 0;
};

enum class rule { sgd, adagrad, rowwise_adagrad, adam, ftrl };

inline constexpr std::array every_rule{rule::sgd, rule::adagrad, rule::rowwise_adagrad, rule::adam, rule::ftrl};

/// The hyperparameters of any optimizer. Those left out keep their defaults.
struct settings {
  rule kind = rule::sgd;
  double learning_rate = 0.125;
  double weight_decay = 0;
  std::optional<double> epsilon = {};
  std::optional<double> initial_accumulator = {};
  std::optional<double> beta1 = {};
  std::optional<double> beta2 = {};
  bool as_sparse_adam = false;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  bool round_to_nearest = false;
  std::uint64_t seed = 0;
};

namespace reference {

/// The positions, in bags, of ids that are neither rows nor padding.
std::vector<std::int64_t> bad_positions(const batch& bags, std::int64_t rows);

grid lookup(pool rule, const grid& table, const batch& bags);

slices backward(pool rule, const grid& table, const batch& bags, const grid& d_out, bool by_frequency = false);

grid weight_gradient(pool rule, const grid& table, const batch& bags, const grid& d_out);

grid dense(const slices& gradient);

slices coalesce(const slices& gradient);

grid renorm(grid table, const batch& bags, double max_norm, double p);

/// The bags that pool row j of the values into output row segment_ids[j].
batch segments(const std::vector<std::int64_t>& segment_ids, std::int64_t segment_count);

class optimizer {
 public:
  optimizer(const grid& table, const settings& chosen)
      : with(chosen),
        squares_(table.rows, table.cols, with.initial_accumulator.value_or(with.kind == rule::ftrl ? 0.1 : 0)),
        sums_(table.rows, table.cols) {}

  /// The gradient's ids must be distinct.
  void update(grid& table, const slices& gradient, double scale = 1, double clip = HUGE_VAL);

  settings with;

 private:
  double moved(double x, double g, double mean_square, double& squares, double& sum) const;

  grid squares_;
  grid sums_;
  double step_ = 0;
};

}  // namespace reference
}  // namespace test
