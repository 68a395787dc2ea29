// What each operation computes, in doubles and plain loops. It shares no code with the library.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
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

/// A bag's unskipped positions.
inline std::vector<std::int64_t> kept(const batch& bags, std::int64_t bag, std::int64_t rows) {
  std::vector<std::int64_t> positions;
  for (std::int64_t p = at(bags.offsets, bag); p < at(bags.offsets, bag + 1); ++p) {
    const std::int64_t id = at(bags.ids, p);
    if (id != bags.padding_id && id >= 0 && id < rows) positions.push_back(p);
  }
  return positions;
}

/// The positions, in bags, of ids that are neither rows nor padding.
inline std::vector<std::int64_t> bad_positions(const batch& bags, std::int64_t rows) {
  std::vector<std::int64_t> positions;
  if (bags.size() == 0) return positions;
  for (std::int64_t p = bags.offsets.front(); p < bags.offsets.back(); ++p) {
    const std::int64_t id = at(bags.ids, p);
    if (id != bags.padding_id && (id < 0 || id >= rows)) positions.push_back(p);
  }
  return positions;
}

/// One over a bag's divisor, or 0 if that is 0.
inline double factor(pool rule, const batch& bags, const std::vector<std::int64_t>& positions) {
  if (rule != pool::mean && rule != pool::mean_by_count && rule != pool::sqrtn) return 1;
  double total = 0;
  for (const std::int64_t p : positions) {
    total += rule == pool::mean_by_count ? 1 : bags.weight(p) * (rule == pool::sqrtn ? bags.weight(p) : 1);
  }
  if (total == 0) return 0;
  return 1 / (rule == pool::sqrtn ? std::sqrt(total) : total);
}

/// The first position that holds a column's maximum or minimum, or its first NaN.
inline std::int64_t winner(pool rule, const grid& table, const batch& bags, const std::vector<std::int64_t>& positions,
                           std::int64_t col) {
  std::int64_t best = positions.front();
  for (const std::int64_t p : positions) {
    const double value = table(at(bags.ids, p), col);
    const double held = table(at(bags.ids, best), col);
    if (std::isnan(value)) return p;
    if (rule == pool::max ? value > held : value < held) best = p;
  }
  return best;
}

/// A lookup is linear once its winners are known: calls term(output row, id, column, coefficient) for each product.
template <class Term>
void for_each_term(pool rule, const grid& table, const batch& bags, const Term& term) {
  for (std::int64_t bag = 0; bag < bags.size(); ++bag) {
    const std::vector<std::int64_t> positions = kept(bags, bag, table.rows);
    const double scale = factor(rule, bags, positions);
    if (positions.empty() || scale == 0) continue;
    if (picks(rule)) {
      for (std::int64_t c = 0; c < table.cols; ++c)
        term(bag, at(bags.ids, winner(rule, table, bags, positions, c)), c, 1);
      continue;
    }
    for (const std::int64_t p : positions) {
      const double coefficient = scale * bags.weight(p);
      for (std::int64_t c = 0; c < table.cols; ++c) term(rule == pool::none ? p : bag, at(bags.ids, p), c, coefficient);
    }
  }
}

inline grid lookup(pool rule, const grid& table, const batch& bags) {
  grid out(bags.output_rows(rule), table.cols);
  for_each_term(rule, table, bags, [&](std::int64_t row, std::int64_t id, std::int64_t col, double coefficient) {
    out(row, col) += coefficient * table(id, col);
  });
  return out;
}

/// How often each unskipped id is in the batch.
inline std::map<std::int64_t, double> frequencies(const batch& bags, std::int64_t rows) {
  std::map<std::int64_t, double> found;
  for (std::int64_t bag = 0; bag < bags.size(); ++bag) {
    for (const std::int64_t p : kept(bags, bag, rows)) found[at(bags.ids, p)] += 1;
  }
  return found;
}

inline slices backward(pool rule, const grid& table, const batch& bags, const grid& d_out, bool by_frequency = false) {
  grid sums(table.rows, table.cols);
  for_each_term(rule, table, bags, [&](std::int64_t row, std::int64_t id, std::int64_t col, double coefficient) {
    sums(id, col) += coefficient * d_out(row, col);
  });
  const auto touched = frequencies(bags, table.rows);
  slices gradient{.values = grid(count(touched), table.cols), .dense_rows = table.rows};
  for (const auto& [id, times] : touched) {
    for (std::int64_t c = 0; c < table.cols; ++c) {
      gradient.values(count(gradient.ids), c) = sums(id, c) / (by_frequency ? times : 1);
    }
    gradient.ids.push_back(id);
  }
  return gradient;
}

inline grid weight_gradient(pool rule, const grid& table, const batch& bags, const grid& d_out) {
  const grid out = lookup(rule, table, bags);
  grid gradient(1, count(bags.ids));
  for (std::int64_t bag = 0; bag < bags.size(); ++bag) {
    const std::vector<std::int64_t> positions = kept(bags, bag, table.rows);
    const double scale = factor(rule, bags, positions);
    for (const std::int64_t p : positions) {
      const std::int64_t row = rule == pool::none ? p : bag;
      double slope = rule == pool::mean ? 1 : 0;
      if (rule == pool::sqrtn) slope = bags.weight(p) * scale;
      for (std::int64_t c = 0; c < table.cols; ++c) {
        gradient(0, p) += d_out(row, c) * scale * (table(at(bags.ids, p), c) - slope * out(row, c));
      }
    }
  }
  return gradient;
}

inline grid dense(const slices& gradient) {
  grid sums(gradient.dense_rows, gradient.values.cols);
  for (std::int64_t i = 0; i < count(gradient.ids); ++i) {
    for (std::int64_t c = 0; c < sums.cols; ++c) sums(at(gradient.ids, i), c) += gradient.values(i, c);
  }
  return sums;
}

inline slices coalesce(const slices& gradient) {
  const grid shape(gradient.dense_rows, gradient.values.cols);
  return backward(pool::none, shape, fixed_batch(gradient.ids, 1), gradient.values);
}

inline grid renorm(grid table, const batch& bags, double max_norm, double p) {
  for (const auto& [id, times] : frequencies(bags, table.rows)) {
    double norm = 0;
    for (std::int64_t c = 0; c < table.cols; ++c) {
      const double size = std::fabs(table(id, c));
      norm = std::isinf(p) ? std::fmax(norm, size) : norm + std::pow(size, p);
    }
    if (!std::isinf(p)) norm = std::pow(norm, 1 / p);
    for (std::int64_t c = 0; c < table.cols && norm > max_norm; ++c) table(id, c) *= max_norm / (norm + 1e-7);
  }
  return table;
}

/// The bags that pool row j of the values into output row segment_ids[j].
inline batch segments(const std::vector<std::int64_t>& segment_ids, std::int64_t segment_count) {
  batch bags{.offsets = {0}};
  for (std::int64_t segment = 0; segment < segment_count; ++segment) {
    for (std::int64_t j = 0; j < count(segment_ids); ++j) {
      if (at(segment_ids, j) == segment) bags.ids.push_back(j);
    }
    bags.offsets.push_back(count(bags.ids));
  }
  return bags;
}

class optimizer {
 public:
  optimizer(const grid& table, const settings& chosen)
      : with(chosen),
        squares_(table.rows, table.cols, with.initial_accumulator.value_or(with.kind == rule::ftrl ? 0.1 : 0)),
        sums_(table.rows, table.cols) {}

  /// The gradient's ids must be distinct.
  void update(grid& table, const slices& gradient, double scale = 1, double clip = HUGE_VAL) {
    ++step_;
    for (std::int64_t i = 0; i < count(gradient.ids); ++i) {
      std::vector<double> row = gradient.values.part(i, 1).values;
      double mean_square = 0;
      for (double& g : row) {
        g = std::clamp(g * scale, -clip, clip);
        mean_square += g * g / static_cast<double>(table.cols);
      }
      const std::int64_t id = at(gradient.ids, i);
      for (std::int64_t c = 0; c < table.cols; ++c) {
        table(id, c) = moved(table(id, c), at(row, c), mean_square, squares_(id, c), sums_(id, c));
      }
    }
  }

  settings with;

 private:
  double moved(double x, double g, double mean_square, double& squares, double& sum) const {
    const double rate = with.learning_rate;
    const double decayed = x - rate * with.weight_decay * x;
    switch (with.kind) {
      case rule::sgd:
        return decayed - rate * g;
      case rule::adagrad:
        squares += g * g;
        return decayed - rate * g / (std::sqrt(squares) + with.epsilon.value_or(1e-10));
      case rule::rowwise_adagrad:
        squares += mean_square;
        return decayed - rate * g / (std::sqrt(squares) + with.epsilon.value_or(1e-8));
      case rule::adam: {
        const double beta1 = with.beta1.value_or(0.9);
        const double beta2 = with.beta2.value_or(0.999);
        sum += (1 - beta1) * (g - sum);
        squares += (1 - beta2) * (g * g - squares);
        const double correction = std::sqrt(1 - std::pow(beta2, step_));
        const double epsilon = with.epsilon.value_or(1e-8) / (with.as_sparse_adam ? correction : 1);
        return decayed - rate * sum / (1 - std::pow(beta1, step_)) / (std::sqrt(squares) / correction + epsilon);
      }
      case rule::ftrl:
        break;
    }
    const double old_root = std::sqrt(squares);
    squares += g * g;
    sum += g - x * (std::sqrt(squares) - old_root) / rate;
    return (std::clamp(sum, -with.l1, with.l1) - sum) / ((std::sqrt(squares) + with.beta) / rate + 2 * with.l2);
  }

  grid squares_;
  grid sums_;
  double step_ = 0;
};

}  // namespace reference
}  // namespace test
