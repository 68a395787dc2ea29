// An optimizer's part of a checkpoint: its state for each table, its step and its settings.
#pragma once

#include <embedbag/engine/optimizer.hpp>
#include <embedbag/io/checkpoint/rule_bytes.hpp>
#include <embedbag/io/checkpoint/tensors.hpp>
#include <embedbag/io/format/file_writer.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* optimizer_field = "embedbag.optimizer";
/// The value of `optimizer_field` if tables have different rules. Each table then has a field of its own.
inline constexpr const char* rules_differ = "by_table";
inline constexpr const char* step_field = "embedbag.step";
inline constexpr const char* seed_field = "embedbag.seed";
inline constexpr const char* rounding_field = "embedbag.rounding";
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
  std::vector<std::optional<double>> table_rates = {};
  rounding mode = rounding::stochastic;
  /// As in optimizer_core.
  any_buffer rules = {};
  std::vector<bool> has_own_rule = {};
  bool changes_settings = false;

  void* rule(const optimizer_core& optimizer, std::int64_t table) const {
    return rules.as<std::byte>() +
           (has_own_rule[static_cast<std::size_t>(table)] ? table + 1 : 0) * optimizer.calls->bytes;
  }
};

/// `tables` names the optimizer's tables, in order.
inline void add_progress(file_contents& contents, const optimizer_core& optimizer, const rule_codec& codec,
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
  contents.metadata[rounding_field] = optimizer.mode == rounding::nearest ? "nearest" : "stochastic";
  add_rate(shared_rate_name, optimizer.shared_rate());
  std::int64_t index = 0;
  for (const std::string& table : tables) {
    if (differ) contents.metadata[field_name("optimizer", table)] = name_of_rule(optimizer, index);
    const std::vector<std::uint8_t> rule = codec.encode(optimizer.rule(index));
    contents.tensors.push_back(
        streamed_tensor<std::uint8_t>(field_name("rule", table), {std::ssize(rule)},
                                      [rule](byte_sink& file) { file.write(rule.data(), rule.size()); }));
    if (const auto rate = optimizer.own_rate(index++)) add_rate(rate_name(table), *rate);
  }
}

/// Replaces the rules and the rounding in `progress` with the file's.
inline void read_settings(const tensor_file& file, const optimizer_core& optimizer, const rule_codec& codec,
                          const std::vector<std::string>& tables, optimizer_progress& progress) {
  progress.mode = required_text(file, rounding_field) == "nearest" ? rounding::nearest : rounding::stochastic;
  bool has_shared_rule = false;
  for (std::int64_t index = 0; const std::string& table : tables) {
    const auto saved = required_array<std::uint8_t>(file, field_name("rule", table));
    const std::vector<std::uint8_t> current = codec.encode(optimizer.rule(index));
    auto is_own = progress.has_own_rule[static_cast<std::size_t>(index)];
    const bool is_odd =
        !is_own && std::exchange(has_shared_rule, true) && saved != codec.encode(progress.rules.as<void>());
    if (saved.size() != current.size() || (is_odd && !codec.may_differ_by_table)) {
      internals(file).refuse(errc::bad_argument,
                             {"this optimizer cannot hold the hyperparameters of table \"", table,
                              "\", which were saved from another type: use that one, or set keep_settings"});
    }
    is_own = is_own || is_odd;
    if (is_odd)
      std::memcpy(progress.rule(optimizer, index), optimizer.shared_rule(),
                  static_cast<std::size_t>(optimizer.calls->bytes));
    codec.decode(saved.data(), progress.rule(optimizer, index++));
    progress.changes_settings = progress.changes_settings || saved != current;
  }
}

/// Validates everything that it reads, so that restore() cannot throw.
inline optimizer_progress read_progress(const tensor_file& file, const optimizer_core& optimizer,
                                        const rule_codec& codec, const std::vector<std::string>& tables,
                                        bool keeps_settings) {
  if (!file.metadata().contains(optimizer_field)) {
    internals(file).refuse(errc::bad_file, {"this holds no optimizer state: load it without an optimizer"});
  }
  const auto read_rate = [&](const std::string& name) {
    double rate = 0;
    require(internals(file).with_tensor(name, [&](const tensor_info& tensor) -> status {
      if (tensor.dtype != "F64" || tensor.rank != 0) return {errc::bad_file, {"\"", name, "\" must be one F64"}};
      return tensor_reader(internals(file), tensor).read(std::as_writable_bytes(std::span(&rate, 1)));
    }));
    return rate;
  };
  const std::string_view common = required_text(file, optimizer_field);
  optimizer_progress progress{required_number(file, step_field),
                              required_number<std::uint64_t>(file, seed_field),
                              read_rate(shared_rate_name),
                              {},
                              optimizer.mode,
                              any_buffer({}, optimizer.rules.bytes(), 1)};
  copy_bytes(space_value<memory::host>, progress.rules.as<void>(), optimizer.shared_rule(), optimizer.rules.bytes());
  for (std::int64_t index = 0; const std::string& table : tables) {
    const std::string_view own = name_of_rule(optimizer, index);
    const std::string_view saved =
        common == rules_differ ? required_text(file, field_name("optimizer", table)) : common;
    if (saved != own) {
      internals(file).refuse(errc::bad_argument,
                             {"this holds the state of ", saved, ", not of ", own, ", for table \"", table, "\""});
    }
    const std::string name = rate_name(table);
    progress.table_rates.push_back(lists_tensor(file, name) ? std::optional(read_rate(name)) : std::nullopt);
    progress.has_own_rule.push_back(optimizer.at(index++).has_own_rule);
  }
  if (!keeps_settings && file.metadata().contains(rounding_field))
    read_settings(file, optimizer, codec, tables, progress);
  optimizer.calls->check(progress.rules.as<void>(), progress.learning_rate);
  for (std::int64_t index = 0; const std::optional<double> rate : progress.table_rates)
    optimizer.calls->check(progress.rule(optimizer, index++), rate.value_or(progress.learning_rate));
  return progress;
}

inline void restore(const optimizer_progress& progress, optimizer_core& optimizer) {
  optimizer.set_step(progress.step);
  copy_bytes(space_value<memory::host>, optimizer.shared_rule(), progress.rules.as<void>(), progress.rules.bytes());
  for (std::size_t table = 0; table < optimizer.tables.size(); ++table)
    optimizer.tables[table].has_own_rule = progress.has_own_rule[table];
  const bool is_changed =
      progress.changes_settings || optimizer.seed != progress.seed || optimizer.mode != progress.mode;
  optimizer.seed = progress.seed;
  optimizer.mode = progress.mode;
  if (is_changed) apply_settings::run(optimizer);
  // A table's rule may reject the shared rate. So first give every table an explicit rate, then set the shared one, and
  // only then put back on it the tables that have no rate of their own.
  for (std::int64_t table = 0; const std::optional<double> rate : progress.table_rates)
    optimizer.set_own_rate(table++, rate.value_or(progress.learning_rate));
  optimizer.set_rate(progress.learning_rate);
  for (std::int64_t table = 0; const std::optional<double> rate : progress.table_rates)
    optimizer.set_own_rate(table++, rate);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
