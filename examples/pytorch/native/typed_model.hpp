// What one table and many have in common: lookups, gradients and steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <variant>
#include <vector>

#include "model.hpp"

namespace embedbag_torch {

template <eb::floating_element T>
eb::matrix_view<T> matrix_of(const any_matrix& given) {
  const auto* const found = std::get_if<eb::matrix_view<T>>(&given);
  if (found == nullptr) throw std::invalid_argument("a tensor does not have the dtype of its table");
  return *found;
}

template <std::derived_from<model> Base, eb::model_like Tables>
class typed_model : public Base {
 public:
  using element = typename Tables::layout_type::storage_type;

  explicit typed_model(Tables tables) : tables_(std::move(tables)) {}

  void lookup(back_end& cpu, const eb::bags<>& batch, const any_matrix& out) const override {
    eb::lookup(cpu, tables_, batch, matrix_of<element>(out));
  }

  std::vector<eb::indexed_slices<float>> backward(back_end& cpu, const use& used, bool by_frequency) const override {
    return eb::backward(cpu, tables_, used.batch, matrix_of<element>(used.d_out), {.scale_grad_by_freq = by_frequency});
  }

  void weight_gradient(back_end& cpu, const use& used, std::span<float> d_weights) const override {
    eb::weight_gradient(cpu, tables_, used.batch, matrix_of<element>(used.d_out), d_weights);
  }

  void set_optimizer(const table_rules& rules, eb::rounding rounding, borrowed_state state) override {
    optimizer_.emplace(tables_, named(rules, any_rule(opt::sgd_rule{})),
                       opt::options<>{.rounding = rounding, .state = state.view});
    state_owner_ = std::move(state.owner);
  }

  void reset_optimizer() override { optimizer().reset(); }

  void step(back_end& cpu, const std::vector<use>& uses, const table_rules& rules, std::int64_t steps_taken,
            bool by_frequency) override {
    for (std::int64_t table = 0; const auto& rule : rules) {
      if (rule) optimizer().set_rule(table, *rule);
      ++table;
    }
    optimizer().set_step(steps_taken);
    if (uses.size() == 1) {
      return eb::backward_update(cpu, optimizer(), tables_, uses[0].batch, matrix_of<element>(uses[0].d_out),
                                 {.scale_grad_by_freq = by_frequency});
    }
    auto sums = backward(cpu, uses.at(0), by_frequency);
    for (const use& other : std::span(uses).subspan(1)) {
      const auto more = backward(cpu, other, by_frequency);
      for (std::size_t table = 0; table < sums.size(); ++table) sums[table] = eb::add(cpu, sums[table], more[table]);
    }
    eb::update(cpu, optimizer(), tables_, sums);
  }

 protected:
  opt::basic<any_rule>& optimizer() {
    if (!optimizer_) throw std::invalid_argument("these tables have no optimizer");
    return *optimizer_;
  }

  Tables tables_;
  std::optional<opt::basic<any_rule>> optimizer_;

 private:
  template <eb::update_rule... Rules>
  opt::by_table<Rules...> named(const table_rules& rules, const opt::one_of<Rules...>& for_frozen) const {
    opt::by_table<Rules...> all = {for_frozen};
    for (std::int64_t table = 0; const auto& rule : rules) {
      if (rule) all.tables.emplace_back(tables_.schema().table(table).name, *rule);
      ++table;
    }
    return all;
  }

  std::shared_ptr<void> state_owner_;
};

}  // namespace embedbag_torch
