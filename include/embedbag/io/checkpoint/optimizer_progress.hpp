// An optimizer's part of a checkpoint: its state for each table, its step, its seed and its learning rates.
#pragma once

#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/io/format/file_writer.hpp>
#include <embedbag/optimizer/core.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* optimizer_field = "embedbag.optimizer";
/// The value of `optimizer_field` if tables have different rules. Each table then has a field of its own.
inline constexpr const char* rules_differ = "by_table";
inline constexpr const char* step_field = "embedbag.step";
inline constexpr const char* seed_field = "embedbag.seed";
/// Learning rates are stored as tensors, since not every standard library parses a double from text exactly.
inline constexpr const char* shared_rate_name = "embedbag.learning_rate";

inline std::string rate_name(std::string_view table) { return std::string("embedbag.learning_rate.").append(table); }
inline std::string state_name(std::string_view table) { return std::string("embedbag.state.").append(table); }

inline std::string_view name_of_rule(const optimizer_core& optimizer, std::int64_t table) {
  return optimizer.calls->facts(optimizer.rule(table)).name;
}

/// Everything that is saved of an optimizer except its per-row state.
struct optimizer_progress {
  std::int64_t step = 0;
  std::uint64_t seed = 0;
  double learning_rate = 0;
  std::vector<std::optional<double>> table_rates;
};

/// `tables` names the optimizer's tables, in order.
inline void add_progress(file_contents& contents, const optimizer_core& optimizer,
                         const std::vector<std::string>& tables) {
  const auto add_rate = [&](const std::string& name, double rate) {
    const auto write = [rate](byte_sink& file) { file.write(&rate, sizeof(rate)); };
    contents.tensors.push_back(streamed_tensor<double>(name, {}, write));
  };
  bool differ = false;
  for (std::int64_t index = 0; index < optimizer.table_count(); ++index)
    differ = differ || name_of_rule(optimizer, index) != name_of_rule(optimizer, 0);
  contents.metadata[optimizer_field] = differ ? rules_differ : name_of_rule(optimizer, 0);
  contents.metadata[step_field] = std::to_string(optimizer.step());
  contents.metadata[seed_field] = std::to_string(optimizer.seed);
  add_rate(shared_rate_name, optimizer.shared_rate());
  std::int64_t index = 0;
  for (const std::string& table : tables) {
    if (differ) contents.metadata[field_name("optimizer", table)] = name_of_rule(optimizer, index);
    if (const auto rate = optimizer.own_rate(index++)) add_rate(rate_name(table), *rate);
  }
}

/// Validates everything that it reads, so that restore() cannot throw.
inline optimizer_progress read_progress(const tensor_file& file, const optimizer_core& optimizer,
                                        const std::vector<std::string>& tables) {
  if (!file.metadata().contains(optimizer_field)) {
    internals(file).refuse(errc::bad_file, {"this holds no optimizer state: load it without an optimizer"});
  }
  const auto read_rate = [&](const std::string& name) {
    double rate = 0;
    require(internals(file).with_tensor(name, [&](const tensor_info& tensor) -> status {
      if (tensor.dtype != "F64" || tensor.rank != 0) return {errc::bad_file, {"\"", name, "\" must be one F64"}};
      rate = read_as<double>(tensor.bytes.data());
      return {};
    }));
    return rate;
  };
  const std::string_view common = required_text(file, optimizer_field);
  optimizer_progress progress{required_number(file, step_field),
                              required_number<std::uint64_t>(file, seed_field),
                              read_rate(shared_rate_name),
                              {}};
  optimizer.calls->check(optimizer.shared_rule(), progress.learning_rate);
  for (std::int64_t index = 0; const std::string& table : tables) {
    const std::string_view own = name_of_rule(optimizer, index);
    const std::string_view saved =
        common == rules_differ ? required_text(file, field_name("optimizer", table)) : common;
    if (saved != own) {
      internals(file).refuse(errc::bad_argument,
                             {"this holds the state of ", saved, ", not of ", own, ", for table \"", table, "\""});
    }
    const std::string name = rate_name(table);
    progress.table_rates.push_back(file.find(name) ? std::optional(read_rate(name)) : std::nullopt);
    optimizer.calls->check(optimizer.rule(index++), progress.table_rates.back().value_or(progress.learning_rate));
  }
  return progress;
}

inline void restore(const optimizer_progress& progress, optimizer_core& optimizer) {
  optimizer.set_step(progress.step);
  optimizer.seed = progress.seed;
  // A table's rule may reject the shared rate. So first give every table an explicit rate, then set the shared one, and
  // only then put back on it the tables that have no rate of their own.
  for (std::int64_t table = 0; const std::optional<double> rate : progress.table_rates)
    optimizer.set_own_rate(table++, rate.value_or(progress.learning_rate));
  optimizer.set_rate(progress.learning_rate);
  for (std::int64_t table = 0; const std::optional<double> rate : progress.table_rates)
    optimizer.set_own_rate(table++, rate);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
