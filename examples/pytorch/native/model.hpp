// The calls that Python makes, with the type of a table's values left to run time.
#pragma once

#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace embedbag_torch {

namespace eb = embedbag;
namespace opt = eb::optimizer;
using back_end = eb::backend::host;

using any_rule =
    opt::one_of<opt::sgd_rule, opt::momentum_rule, opt::adagrad_rule, opt::rowwise_adagrad_rule, opt::adam_rule,
                opt::partial_rowwise_adam_rule, opt::lamb_rule, opt::lars_rule, opt::ftrl_rule>;

/// A rule for each table, or none if it is frozen.
using table_rules = std::vector<std::optional<any_rule>>;

using any_matrix = std::variant<eb::matrix_view<float>, eb::matrix_view<eb::float16>, eb::matrix_view<eb::bfloat16>>;

/// A view that a model keeps after the call that gave it, with what keeps its memory alive.
template <class View>
struct borrowed {
  View view;
  std::shared_ptr<void> owner;
};

using borrowed_state = borrowed<std::optional<std::span<float>>>;

/// A lookup's batch, and the gradient of its output.
struct use {
  eb::bags<> batch;
  any_matrix d_out;
};

/// A dynamic table's dynamic_entries.
struct entry_arrays {
  std::span<std::int64_t> keys;
  any_matrix rows;
  std::span<std::int64_t> last_used;
  std::span<std::int64_t> uses;
  std::optional<eb::matrix_view<float>> state;
  std::int64_t clock = 0;
  std::shared_ptr<void> owner = nullptr;
};

class model {
 public:
  /// Python's own lock is released during a call, so this keeps a writer alone.
  std::shared_mutex mutex;

  model() = default;
  model(const model&) = delete;
  model& operator=(const model&) = delete;
  virtual ~model() = default;

  virtual void lookup(back_end& cpu, const eb::bags<>& batch, const any_matrix& out) const = 0;
  virtual std::vector<eb::indexed_slices<float>> backward(back_end& cpu, const use& used, bool by_frequency) const = 0;
  virtual void weight_gradient(back_end& cpu, const use& used, std::span<float> d_weights) const = 0;

  /// If `state` has no view, the optimizer owns its own.
  virtual void set_optimizer(const table_rules& rules, eb::rounding rounding, borrowed_state state) = 0;
  virtual void reset_optimizer() = 0;
  /// The step after `steps_taken`, by the sum of the uses' gradients.
  virtual void step(back_end& cpu, const std::vector<use>& uses, const table_rules& rules, std::int64_t steps_taken,
                    bool by_frequency) = 0;
};

/// One table, in a tensor's memory.
class borrowed_table : public model {
 public:
  virtual void renorm(back_end& cpu, const eb::bags<>& batch, const eb::renorm_options& options) = 0;
};

/// Tables in the library's memory, where they can grow and be published.
class owned_tables : public model {
 public:
  virtual void initialize(back_end& cpu) = 0;
  virtual void lookup_or_insert(back_end& cpu, const eb::bags<>& batch, const any_matrix& out) = 0;

  virtual any_matrix rows(std::int64_t table) = 0;
  virtual eb::matrix_view<float> state(std::int64_t table) = 0;

  virtual entry_arrays export_entries(back_end& cpu, std::int64_t table) const = 0;
  virtual void replace_entries(back_end& cpu, std::int64_t table, const entry_arrays& entries) = 0;

  virtual void mark_written(back_end& cpu, std::int64_t table) = 0;
  virtual void publish(back_end& cpu, const std::filesystem::path& path, const std::string& layout, bool is_snapshot,
                       const eb::publish_options& options) = 0;
};

/// Each T is compiled in a file of its own, so that they build side by side.
template <eb::floating_element T>
struct models_of {
  static std::unique_ptr<borrowed_table> borrow(borrowed<eb::matrix_view<T>> rows, eb::pooling::any pooling);
  static std::unique_ptr<owned_tables> own(const eb::schema& schema);
};

}  // namespace embedbag_torch
