// Chooses each table's layout, so that the file fits in a given size with the least error.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "conversion.hpp"

namespace example {

/// Reads a number of bytes, such as "5000", "30MB" or "1.5 GiB".
inline std::int64_t parse_size(const std::string& text) {
  static const std::map<std::string, double> units{
      {"", 1},         {"b", 1},   {"k", 1e3},  {"kb", 1e3},     {"kib", 0x1p10}, {"m", 1e6},   {"mb", 1e6},
      {"mib", 0x1p20}, {"g", 1e9}, {"gb", 1e9}, {"gib", 0x1p30}, {"t", 1e12},     {"tb", 1e12}, {"tib", 0x1p40}};
  double number = 0;
  const char* const end = text.data() + text.size();
  std::string unit;
  for (const char letter : std::string_view(std::from_chars(text.data(), end, number).ptr, end)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const double bytes = units.contains(unit) ? number * units.at(unit) : 0;
  if (bytes >= 1 && bytes < 0x1p62) return std::llround(bytes);
  throw std::runtime_error("--size is '" + text + "', but must be a number of bytes, such as 500000, 30MB or 1.5GiB");
}

/// The size of the file that save() would write. It runs the library's own writer, with the tensors' bytes left out.
inline std::int64_t saved_size(const std::vector<eb::named_tensor>& tensors, const eb::save_options& options,
                               bool as_npy) {
  struct : eb::detail::byte_sink {
    std::size_t total = 0;
    void expect(std::size_t size) override { total = size; }
    bool failed() const override { return true; }
  } file;
  eb::detail::file_contents contents{{}, options.metadata};
  for (const eb::named_tensor& tensor : tensors) {
    contents.tensors.emplace_back(eb::detail::internals(tensor)).write = [](eb::detail::byte_sink& /*file*/) {};
  }
  eb::detail::write_contents(file, std::move(contents), as_npy);
  return static_cast<std::int64_t>(file.total);
}

/// Layouts for the first few tables, and what they cost together.
struct plan {
  std::int64_t bytes = 0;
  double error = 0;
  /// The plan that this one extends, among those for one table fewer, and the layout that it adds.
  std::size_t previous = 0;
  target_layout layout = {};
};

/// Each layout that can hold the table. Its error is the squared relative error, times the number of values, so that
/// a table of small values counts as much as one of large values.
inline std::vector<plan> measure_layouts(const std::vector<const source_table*>& parts,
                                         std::vector<target_layout> layouts, block_converter& block) {
  std::map<std::string_view, difference> errors;
  for (const source_table* part : parts) {
    for (std::int64_t first = 0; first < part->rows; first += part->block_rows()) {
      block.read(*part, first);
      std::erase_if(layouts, [&](target_layout layout) { return !block.convert(layout, errors[layout.name()]).ok(); });
    }
  }
  if (layouts.empty()) throw std::runtime_error("none of the layouts can hold the values of \"" + parts[0]->name + '"');
  std::vector<plan> options;
  for (const target_layout layout : layouts) {
    plan& option = options.emplace_back(plan{.layout = layout});
    for (const source_table* part : parts) {
      option.bytes += part->rows * layout.row_size(part->dim);
      // The header names the table twice more, unless its type gives its layout.
      if (layout.row_size(0) > 0) option.bytes += 2 * std::ssize(part->name) + 46;
      option.error += std::pow(errors[layout.name()].relative(), 2) * static_cast<double>(part->rows * part->dim);
    }
  }
  return options;
}

/// Adds a table to each plan in every way, and keeps the plans that no smaller one beats, from the smallest up.
inline std::vector<plan> extend(const std::vector<plan>& plans, const std::vector<plan>& options) {
  std::vector<plan> all;
  for (std::size_t i = 0; i < plans.size(); ++i) {
    for (const plan& option : options)
      all.push_back({plans[i].bytes + option.bytes, plans[i].error + option.error, i, option.layout});
  }
  std::ranges::sort(all, {}, [](const plan& one) { return std::tuple(one.bytes, one.error); });
  std::vector<plan> best;
  for (const plan& one : all) {
    if (best.empty() || one.error < best.back().error) best.push_back(one);
  }
  // With hundreds of tables there are too many. Drop those whose error is within a ten-thousandth of a smaller one's.
  constexpr std::size_t most_exact_plans = 10'000;
  if (best.size() > most_exact_plans) {
    const auto is_close = [](const plan& kept, const plan& larger) { return larger.error > 0.9999 * kept.error; };
    best.erase(std::unique(best.begin(), best.end(), is_close), best.end());
  }
  return best;
}

/// Returns a layout for each table, or throws with the smallest size that is possible.
inline std::vector<target_layout> choose_layouts(const source_model& model, std::vector<target_layout> allowed,
                                                 std::int64_t most_bytes, bool as_npy, block_converter& block) {
  // NumPy has no bf16 or fp8, and a .npy file cannot say that a row ends inside a byte.
  std::erase_if(allowed, [&](target_layout layout) {
    const std::string_view name = layout.name();
    const std::int64_t dim = model.tables[0].dim;
    return as_npy && (name == "bf16" || name == "fp8" || layout.row_size(dim) == layout.row_size(dim + 1));
  });
  std::map<std::string, std::vector<const source_table*>> groups;
  for (const source_table& part : model.tables) groups[part.group].push_back(&part);
  std::map<std::string, std::vector<plan>> options;
  std::vector<std::vector<plan>> steps{{plan{}}};
  for (const auto& [group, parts] : groups) {
    options[group] = extend({plan{}}, measure_layouts(parts, allowed, block));
    steps.push_back(extend(steps.back(), options[group]));
  }

  using choice = std::map<std::string, target_layout>;  // by group
  const auto choice_of = [&](plan last) {
    choice chosen;
    auto step = steps.rbegin();
    for (auto group = groups.end(); group != groups.begin();) {
      chosen[(--group)->first] = last.layout;
      last = (*++step)[last.previous];
    }
    return chosen;
  };
  const auto layouts_of = [&](const choice& chosen) {
    std::vector<target_layout> layouts;
    layouts.reserve(model.tables.size());
    for (const source_table& table : model.tables) layouts.push_back(chosen.at(table.group));
    return layouts;
  };
  const auto size_of = [&](const choice& chosen) {
    return saved_size(converted_model(model, layouts_of(chosen), block).tensors, model.options, as_npy);
  };
  const std::vector<plan>& plans = steps.back();
  if (const std::int64_t least = size_of(choice_of(plans.front())); least > most_bytes) {
    throw std::runtime_error("nothing fits in " + std::to_string(most_bytes) +
                             " bytes: the smallest possible file has " + std::to_string(least));
  }
  const auto fits = [&](const plan& last) { return size_of(choice_of(last)) <= most_bytes; };
  choice best = choice_of(*(std::partition_point(plans.begin() + 1, plans.end(), fits) - 1));

  // A small table barely changes the total, so its better plans may have been dropped. Spend what is left on them.
  for (const auto& [group, better_and_better] : options) {
    for (const plan& option : better_and_better) {
      const std::int64_t dim = groups[group][0]->dim;
      if (option.layout.row_size(dim) <= best[group].row_size(dim)) continue;
      const target_layout before = std::exchange(best[group], option.layout);
      if (size_of(best) <= most_bytes) continue;
      best[group] = before;
      break;
    }
  }
  return layouts_of(best);
}

}  // namespace example
