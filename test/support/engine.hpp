// The library's calls on one table, with the back end, the layout, the pooling and the optimizer chosen at run time.
// Kernels are compiled once, in support/engine/, so tests that need only this header are quick to build, and one
// object file of them serves every back end.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/failure.hpp"
#include "support/grid.hpp"
#include "support/reference.hpp"
#include "support/stored.hpp"

namespace test {

using id_list = std::vector<std::int64_t>;

struct gradient_options {
  double scale = 1;
  std::optional<double> clip = {};
  bool refuse_non_finite = false;
  bool by_frequency = false;
  bool sort_ahead = false;
};

struct distribution {
  bool normal = false;
  double low_or_mean = 0;
  double high_or_deviation = 1;
  std::uint64_t seed = 0;
};

/// A table and its optimizer, which stay in the back end's memory.
class trainer {
 public:
  virtual ~trainer() = default;

  virtual void update(const slices& gradient, const gradient_options& options = {}) = 0;
  virtual void backward_update(pool rule, const batch& bags, const stored& d_out,
                               const gradient_options& options = {}) = 0;
  virtual void set_learning_rate(double rate) = 0;

  virtual stored table() = 0;
  virtual grid state() = 0;
  virtual std::int64_t step() = 0;
};

/// Each call copies its arguments in, waits, and copies what may have been written back, even if it throws.
class engine {
 public:
  virtual ~engine() = default;

  /// The instruction set, or "cuda".
  virtual std::string kernels() const = 0;
  virtual std::string name() const = 0;
  virtual std::int64_t skipped_bad_ids() = 0;

  virtual void lookup(pool rule, const stored& table, const batch& bags, stored& out) = 0;
  virtual void convert(const stored& from, stored& to) = 0;
  virtual void assign_rows(stored& table, const id_list& ids, const stored& values) = 0;
  virtual void initialize(stored& table, const distribution& values) = 0;

  virtual slices backward(pool rule, const stored& table, const batch& bags, const stored& d_out,
                          const gradient_options& options = {}) = 0;
  virtual grid weight_gradient(pool rule, const stored& table, const batch& bags, const stored& d_out) = 0;
  virtual void renorm(stored& table, const batch& bags, double max_norm, double norm_type) = 0;
  virtual void segment_reduce(pool rule, const stored& values, const id_list& segment_ids, stored& out) = 0;
  virtual void segment_reduce_backward(pool rule, const stored& values, const id_list& segment_ids, const stored& d_out,
                                       stored& d_values) = 0;

  /// Only for the pairs that can_train() allows.
  virtual std::unique_ptr<trainer> train(const stored& table, const settings& chosen) = 0;

  grid pooled(pool rule, const stored& table, const batch& bags) {
    stored out(arithmetic(table.kind), bags.output_rows(rule), table.dim);
    lookup(rule, table, bags, out);
    return out.values();
  }
};

/// Each pair is a kernel to compile: every rule meets f32, and every layout meets a rule with state or without.
constexpr bool can_train(format kind, rule with) {
  return kind == format::f32 || (kind == format::f16 && with == rule::adam) ||
         (kind == format::bf16 && with == rule::sgd) || (kind == format::f64 && with == rule::rowwise_adagrad);
}

/// The same goes for assign_rows().
inline constexpr std::array assignable_formats{format::f32, format::f64, format::bf16, format::q8, format::q2};

using engine_list = std::vector<std::shared_ptr<engine>>;

/// Each instruction set on one thread, widest first; then the widest on a pool, and on an executor that runs backwards.
engine_list host_engines();

std::shared_ptr<engine> cuda_engine();

/// The host's engines, or in a build for the CUDA back end, the first of those and that one.
const engine_list& engines();

/// Holds each engine's result to the first one's that must have the same bits.
class same_bits {
 public:
  /// Only engines with the same kernels must agree.
  same_bits() = default;

  /// For lookup and backward, where on some layouts all must agree but the portable kernels.
  explicit same_bits(format kind) : across_kernels_(kind != format::f64 && !quantised(kind)) {}

  verdict operator()(const engine& from, const grid& result) {
    const std::string group = across_kernels_ && from.kernels() != "portable" ? "all" : from.kernels();
    const grid& first = first_.try_emplace(group, result).first->second;
    for (std::int64_t i = 0; i < count(first.values) && i < count(result.values); ++i) {
      if (at(first.values, i) == 0 && std::signbit(at(first.values, i)) != std::signbit(at(result.values, i))) {
        return {text("the sign of the zero at ", i, " differs")};
      }
    }
    return equal(result, first);
  }

 private:
  bool across_kernels_ = false;
  std::map<std::string, grid> first_;
};

inline verdict near(const slices& got, const slices& wanted, double tolerance = 1e-5) {
  if (got.ids != wanted.ids) return {"the ids differ: " + equal(as_row(got.ids), as_row(wanted.ids)).problem};
  if (got.dense_rows != wanted.dense_rows) return {text("dense_rows is ", got.dense_rows)};
  return near(got.values, wanted.values, tolerance);
}

}  // namespace test
