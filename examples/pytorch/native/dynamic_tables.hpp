// A dynamic table, which the library owns together with its optimizer's state. Rows only come and go as copies.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "rules.hpp"
#include "threads.hpp"

namespace embedbag_torch {

using key_tensor = vector_tensor<int64_t>;

/// Numbers the distinct keys from 1, in order of first appearance, and returns them. Padding gets the number 0.
inline torch_tensor number_keys(const key_tensor& keys, std::optional<int64_t> padding, const key_tensor& numbers) {
  const auto [distinct, owner] = given_to_python(without_python([&](back_end& /*cpu*/) {
    std::vector<int64_t> found;
    std::vector<std::uint32_t> slots(std::bit_ceil(2 * keys.size() + 1));
    const std::size_t mask = slots.size() - 1;
    for (std::size_t position = 0; const int64_t key : span_of(keys)) {
      std::size_t at = eb::detail::scramble(static_cast<std::uint64_t>(key)) & mask;
      while (slots[at] != 0 && found[slots[at] - 1] != key) at = (at + 1) & mask;
      if (slots[at] == 0 && key != padding) {
        found.push_back(key);
        slots[at] = static_cast<std::uint32_t>(found.size());
      }
      numbers.data()[position++] = slots[at];
    }
    return found;
  }));
  return tensor_of(distinct.data(), std::ssize(distinct), owner);
}

/// The keys, their rows, last_used, uses, their optimizer's state, and admission's counters.
using entry_tensors =
    std::tuple<key_tensor, matrix_tensor, key_tensor, key_tensor, matrix_tensor, vector_tensor<std::int32_t>>;

class dynamic_table {
 public:
  /// Python's own lock is released during a call, so this keeps a writer alone.
  std::shared_mutex mutex;

  dynamic_table(int64_t capacity, const matrix_tensor& no_rows, double stddev, std::uint64_t seed,
                eb::when_full on_full, int64_t admit_after, int64_t in_flight)
      : stddev_(stddev), table_(with_element(no_rows.dtype(), [&]<class T>(T /*value*/) -> any_table {
          return typed<T>(capacity, table_of<T>(no_rows).dim(), eb::normal{.stddev = stddev, .seed = seed},
                          {.on_full = on_full, .admit_after = admit_after, .calls_in_flight = in_flight});
        })) {}

  eb::detail::model_ref ref() {
    return std::visit([](auto& table) { return eb::detail::ref_of(table); }, table_);
  }

  void insert(const key_tensor& keys, std::optional<int64_t> padding) {
    writing([&](back_end& cpu, auto& table) {
      eb::matrix<float> unused(1, table.dim());
      const int64_t start[] = {0};
      eb::lookup_or_insert(cpu, table, eb::bags_from_starts(span_of(keys), start, {.padding_id = padding}), unused,
                           eb::pooling::any(eb::pooling::sum{}));
    });
  }

  void find(const key_tensor& keys, const matrix_tensor& rows, const vector_tensor<std::uint8_t>& found) {
    reading([&]<class T>(back_end& cpu, typed<T>& table) {
      eb::find_rows(cpu, table, span_of(keys), matrix_of<T>(rows), span_of(found));
    });
  }

  void assign(const key_tensor& keys, const matrix_tensor& rows) {
    writing([&](back_end& cpu, auto& table) { eb::assign_rows(cpu, table, span_of(keys), matrix_of<float>(rows)); });
  }

  int64_t erase(const key_tensor& keys) {
    return writing([&](back_end& cpu, auto& table) { return eb::erase_keys(cpu, table, span_of(keys)); });
  }

  int64_t expire(int64_t time) {
    return writing([&](back_end& cpu, auto& table) { return eb::expire_keys(cpu, table, time); });
  }

  std::map<std::string, int64_t> counts() {
    return reading([](back_end& /*cpu*/, auto& table) -> std::map<std::string, int64_t> {
      const eb::dynamic_counters totals = table.counters();
      return {{"size", table.size()},          {"clock", table.clock()},      {"inserts", totals.inserts},
              {"evictions", totals.evictions}, {"refusals", totals.refusals}, {"deferrals", totals.deferrals}};
    });
  }

  /// A rule of another kind than the last starts with new state.
  void step(const key_tensor& keys, const matrix_tensor& gradient, const any_rule& rule, int64_t steps_taken,
            bool stochastic) {
    writing([&](back_end& cpu, auto& table) {
      if (!optimizer_ || optimizer_->rule().index() != rule.index()) optimizer_.emplace(table, rule);
      optimizer_->set_rule(rule);
      optimizer_->set_rounding(rounding_for(stochastic));
      optimizer_->set_step(steps_taken);
      if (table.size() == 0) return;
      eb::update(cpu, *optimizer_, table,
                 eb::slices_view<float>{span_of(keys), matrix_of<float>(gradient), eb::any_key});
    });
  }

  /// Returns the entry_tensors, the clock, the deferrals since admission's counters were halved, and the rule's initial
  /// accumulator.
  nb::tuple save() {
    return std::visit([&](auto& table) { return save(table); }, table_);
  }

  /// `rule` names the rule whose state is given, or is empty. A refusal changes nothing.
  void load(const entry_tensors& saved, int64_t clock, int64_t deferrals, std::uint64_t seed, const std::string& rule,
            std::optional<double> accumulator) {
    writing([&]<class T>(back_end& cpu, typed<T>& table) {
      const auto& [keys, rows, last_used, uses, state, sightings] = saved;
      const eb::dynamic_entries<eb::layout::floating<T>> entries = {
          eb::copy_to(cpu, span_of(keys)),           eb::copy_to(cpu, table_of<T>(rows)),
          eb::copy_to(cpu, span_of(last_used)),      eb::copy_to(cpu, span_of(uses)),
          eb::copy_to(cpu, matrix_of<float>(state)), clock};
      const auto optimizer_for = [&](const typed<T>& stepped) {
        return any_optimizer(stepped,
                             rule_named(rule.empty() ? "sgd" : rule, accumulator, static_cast<any_rule*>(nullptr)));
      };
      typed<T> trial(table.capacity(), table.dim());
      any_optimizer of_trial = optimizer_for(trial);
      eb::assign_entries(cpu, trial, entries, of_trial);

      // The table itself stays, so that its replicas can go on following it.
      eb::convert(cpu, trial, table);
      optimizer_ = optimizer_for(table);
      eb::assign_entries(cpu, table, entries, *optimizer_);
      eb::detail::dynamic_state& inner = state_of(table);
      inner.new_rows = eb::normal{.stddev = stddev_, .seed = seed};
      const eb::detail::admission_counts admission = inner.admission();
      const bool fits = std::ssize(sightings) == admission.size;
      for (int64_t index = 0; index < admission.size; ++index)
        admission.counters[index] = fits ? static_cast<std::uint32_t>(std::max(sightings.data()[index], 0)) : 0;
      admission.deferrals = fits ? std::clamp<int64_t>(deferrals, 0, admission.size) : 0;
    });
  }

 private:
  template <eb::floating_element T>
  using typed = eb::dynamic_table<eb::layout::floating<T>>;
  using any_table = std::variant<typed<float>, typed<eb::float16>, typed<eb::bfloat16>>;

  template <eb::floating_element T>
  static eb::detail::dynamic_state& state_of(typed<T>& table) {
    return eb::detail::required(eb::detail::internals(table).state);
  }

  template <class Lock, class Work>
  auto under(const Work& work) -> std::invoke_result_t<Work, back_end&, typed<float>&> {
    return without_python([&](back_end& cpu) {
      const Lock lock(mutex);
      return std::visit([&](auto& table) { return work(cpu, table); }, table_);
    });
  }

  template <class Work>
  auto reading(const Work& work) -> std::invoke_result_t<Work, back_end&, typed<float>&> {
    return under<std::shared_lock<std::shared_mutex>>(work);
  }

  template <class Work>
  auto writing(const Work& work) -> std::invoke_result_t<Work, back_end&, typed<float>&> {
    return under<std::unique_lock<std::shared_mutex>>(work);
  }

  template <eb::floating_element T>
  nb::tuple save(typed<T>& table) {
    const auto [saved, owner] = given_to_python(without_python([&](back_end& cpu) {
      const std::shared_lock lock(mutex);
      const eb::detail::admission_counts admission = state_of(table).admission();
      return std::tuple(optimizer_ ? eb::export_entries(cpu, table, *optimizer_) : eb::export_entries(cpu, table),
                        std::vector<std::int32_t>(admission.counters, admission.counters + admission.size),
                        admission.deferrals, optimizer_ ? initial_accumulator_of(optimizer_->rule()) : 0);
    }));
    auto& [entries, sightings, deferrals, accumulator] = saved;
    const int64_t size = entries.keys.size();
    return nb::make_tuple(
        tensor_of(entries.keys.data(), size, owner), tensor_of(entries.rows.data(), size, table.dim(), owner),
        tensor_of(entries.last_used.data(), size, owner), tensor_of(entries.uses.data(), size, owner),
        tensor_of(entries.state.data(), size, entries.state.cols(), owner),
        tensor_of(sightings.data(), std::ssize(sightings), owner), entries.clock, deferrals, accumulator);
  }

  double stddev_;
  any_table table_;
  std::optional<any_optimizer> optimizer_;
};

inline void define_dynamic_tables(nb::module_& module) {
  module.def("number_keys", &number_keys, nb::arg(), nb::arg().none(), nb::arg());
  nb::enum_<eb::when_full>(module, "WhenFull")
      .value("error", eb::when_full::error)
      .value("evict_least_recent", eb::when_full::evict_least_recent)
      .value("evict_least_frequent", eb::when_full::evict_least_frequent);
  nb::class_<dynamic_table>(module, "DynamicTable")
      .def(nb::init<int64_t, const matrix_tensor&, double, std::uint64_t, eb::when_full, int64_t, int64_t>())
      .def("insert", &dynamic_table::insert, nb::arg(), nb::arg().none())
      .def("find", &dynamic_table::find)
      .def("assign", &dynamic_table::assign)
      .def("erase", &dynamic_table::erase)
      .def("expire", &dynamic_table::expire)
      .def("counts", &dynamic_table::counts)
      .def("step", &dynamic_table::step)
      .def("save", [](dynamic_table& self) { return self.save(); })
      .def("load", &dynamic_table::load, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace embedbag_torch
