// Lookups, gradients and steps on tables that PyTorch owns. A job is one table's part of a call.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "features.hpp"
#include "gradient_memory.hpp"
#include "rules.hpp"
#include "threads.hpp"

namespace embedbag_torch {

/// Each job is a tuple that starts with a table and its features. Calls work(back end, index of the job, table_call).
template <class Job, class Work>
void for_each_call(back_end& cpu, const std::vector<Job>& jobs, const Work& work) {
  std::vector<int64_t> costs;
  costs.reserve(jobs.size());
  for (const Job& job : jobs) costs.push_back(cost_of(std::get<1>(job)));
  run_jobs(cpu, costs, [&](back_end& own, std::size_t job) {
    with_call(std::get<0>(jobs[job]), std::get<1>(jobs[job]), [&](auto call) { work(own, job, call); });
  });
}

inline void lookup(const std::vector<std::tuple<matrix_tensor, lent_features>>& jobs) {
  without_python([&](back_end& cpu) {
    for_each_call(cpu, jobs, [](back_end& own, std::size_t /*job*/, auto& call) {
      eb::lookup(own, call.model, call.batch, call.matrices);
    });
  });
}

/// A job ends with scale_grad_by_freq. Returns each table's distinct ids, and their gradients in float32.
inline auto backward(const std::vector<std::tuple<matrix_tensor, lent_features, bool>>& jobs) {
  std::vector<eb::indexed_slices<float>> gradients;
  while (gradients.size() < jobs.size()) gradients.emplace_back(gradient_memory::shared());
  without_python([&](back_end& cpu) {
    for_each_call(cpu, jobs, [&](back_end& own, std::size_t job, auto& call) {
      eb::backward(own, call.model, call.batch, call.matrices, std::span(gradients).subspan(job, 1),
                   {.scale_grad_by_freq = std::get<bool>(jobs[job])});
    });
  });
  std::vector<std::pair<torch_tensor, torch_tensor>> tensors;
  for (auto& gradient : gradients) {
    const auto [slices, owner] = given_to_python(std::move(gradient));
    tensors.emplace_back(tensor_of(slices.ids().data(), slices.size(), owner),
                         tensor_of(slices.values().data(), slices.size(), slices.dim(), owner));
  }
  return tensors;
}

/// Of a feature that is an unweighted sum, these are the dot products of its rows and its matrix.
inline void weight_gradient(const matrix_tensor& table, const lent_feature& feature, const vector_tensor<float>& out) {
  const lent_features features = {feature};
  without_python([&](back_end& cpu) {
    with_call(table, features, [&](auto call) {
      eb::weight_gradient(cpu, call.model, call.batch, call.matrices, std::vector{span_of(out)});
    });
  });
}

template <eb::floating_element T>
bool all_finite(eb::matrix_view<T> values) {
  using bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;
  constexpr bits exponent = sizeof(T) == 4 ? bits(0x7F800000) : bits(std::same_as<T, eb::float16> ? 0x7C00 : 0x7F80);
  bits spoilt = 0;
  for (int64_t row = 0; row < values.rows(); ++row) {
    const T* const first = values.data() + row * values.stride();
#pragma omp simd reduction(| : spoilt)
    for (int64_t column = 0; column < values.cols(); ++column)
      spoilt |= (std::bit_cast<bits>(first[column]) & exponent) == exponent;
  }
  return spoilt == 0;
}

/// A table, the features that give its gradient, its state, its rule, its steps so far, and stochastic rounding.
using step_job = std::tuple<matrix_tensor, lent_features, vector_tensor<float>, any_rule, int64_t, bool>;

/// A step checks its own gradient, but by then it would be too late to spare the other tables.
inline void require_finite(back_end& cpu, const std::vector<step_job>& jobs) {
  for_each_call(cpu, jobs, [&](back_end& own, std::size_t job, auto& call) {
    bool is_finite = true;
    for (const auto& matrix : call.matrices) is_finite = is_finite && all_finite(matrix);
    for (const lent_feature& feature : std::get<lent_features>(jobs[job])) {
      if (const auto& weights = std::get<2>(feature))
        is_finite = is_finite && all_finite(eb::matrix_view<float>(weights->data(), 1, std::ssize(*weights)));
    }
    if (is_finite) return;
    // The value may belong to padding or to an empty bag, and so reach no row.
    std::vector<eb::indexed_slices<float>> sums(1);
    eb::backward(own, call.model, call.batch, call.matrices, std::span(sums));
    if (!all_finite(sums[0].values())) eb::detail::fail(eb::errc::bad_value, {"a gradient is not finite"});
  });
}

inline void step(const std::vector<step_job>& jobs) {
  without_python([&](back_end& cpu) {
    if (jobs.size() > 1) require_finite(cpu, jobs);
    for_each_call(cpu, jobs, [&](back_end& own, std::size_t job, auto& call) {
      const auto& [table, features, state, rule, steps_taken, stochastic] = jobs[job];
      any_optimizer optimizer(call.model, rule, {.rounding = rounding_for(stochastic), .state = span_of(state)});
      optimizer.set_step(steps_taken);
      eb::backward_update(own, optimizer, call.model, call.batch, call.matrices);
    });
  });
}

inline void move_to_huge_pages(const matrix_tensor& table) {
  with_element(table.dtype(), [&]<class T>(T /*value*/) { eb::move_to_huge_pages(table_of<T>(table)); });
}

inline void define_static_tables(nb::module_& module) {
  module.def("lookup", &lookup);
  module.def("backward", &backward);
  module.def("weight_gradient", &weight_gradient);
  module.def("step", &step);
  module.def("move_to_huge_pages", &move_to_huge_pages);
}

}  // namespace embedbag_torch
