#include "support/reference.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace test::reference {
namespace {

// A bag's unskipped positions.
std::vector<std::int64_t> kept(const batch& bags, std::int64_t bag, std::int64_t rows) {
  std::vector<std::int64_t> positions;
  for (std::int64_t p = at(bags.offsets, bag); p < at(bags.offsets, bag + 1); ++p) {
    const std::int64_t id = at(bags.ids, p);
    if (id != bags.padding_id && id >= 0 && id < rows) positions.push_back(p);
  }
  return positions;
}

// One over a bag's divisor, or 0 if that is 0.
double factor(pool rule, const batch& bags, const std::vector<std::int64_t>& positions) {
  if (rule != pool::mean && rule != pool::mean_by_count && rule != pool::sqrtn) return 1;
  double total = 0;
  for (const std::int64_t p : positions) {
    total += rule == pool::mean_by_count ? 1 : bags.weight(p) * (rule == pool::sqrtn ? bags.weight(p) : 1);
  }
  if (total == 0) return 0;
  return 1 / (rule == pool::sqrtn ? std::sqrt(total) : total);
}

// The first position that holds a column's maximum or minimum, or its first NaN.
std::int64_t winner(pool rule, const grid& table, const batch& bags, const std::vector<std::int64_t>& positions,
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

// A lookup is linear once its winners are known: calls term(output row, id, column, coefficient) for each product.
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

// How often each unskipped id is in the batch.
std::map<std::int64_t, double> frequencies(const batch& bags, std::int64_t rows) {
  std::map<std::int64_t, double> found;
  for (std::int64_t bag = 0; bag < bags.size(); ++bag) {
    for (const std::int64_t p : kept(bags, bag, rows)) found[at(bags.ids, p)] += 1;
  }
  return found;
}

}  // namespace

std::vector<std::int64_t> bad_positions(const batch& bags, std::int64_t rows) {
  std::vector<std::int64_t> positions;
  if (bags.size() == 0) return positions;
  for (std::int64_t p = bags.offsets.front(); p < bags.offsets.back(); ++p) {
    const std::int64_t id = at(bags.ids, p);
    if (id != bags.padding_id && (id < 0 || id >= rows)) positions.push_back(p);
  }
  return positions;
}

grid lookup(pool rule, const grid& table, const batch& bags) {
  grid out(bags.output_rows(rule), table.cols);
  for_each_term(rule, table, bags, [&](std::int64_t row, std::int64_t id, std::int64_t col, double coefficient) {
    out(row, col) += coefficient * table(id, col);
  });
  return out;
}

slices backward(pool rule, const grid& table, const batch& bags, const grid& d_out, bool by_frequency) {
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

grid weight_gradient(pool rule, const grid& table, const batch& bags, const grid& d_out) {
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

grid dense(const slices& gradient) {
  grid sums(gradient.dense_rows, gradient.values.cols);
  for (std::int64_t i = 0; i < count(gradient.ids); ++i) {
    for (std::int64_t c = 0; c < sums.cols; ++c) sums(at(gradient.ids, i), c) += gradient.values(i, c);
  }
  return sums;
}

slices coalesce(const slices& gradient) {
  const grid shape(gradient.dense_rows, gradient.values.cols);
  return backward(pool::none, shape, fixed_batch(gradient.ids, 1), gradient.values);
}

grid renorm(grid table, const batch& bags, double max_norm, double p) {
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

batch segments(const std::vector<std::int64_t>& segment_ids, std::int64_t segment_count) {
  batch bags{.offsets = {0}};
  for (std::int64_t segment = 0; segment < segment_count; ++segment) {
    for (std::int64_t j = 0; j < count(segment_ids); ++j) {
      if (at(segment_ids, j) == segment) bags.ids.push_back(j);
    }
    bags.offsets.push_back(count(bags.ids));
  }
  return bags;
}

void optimizer::update(grid& table, const slices& gradient, double scale, double clip) {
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

double optimizer::moved(double x, double g, double mean_square, double& squares, double& sum) const {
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

}  // namespace test::reference
