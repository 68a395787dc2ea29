// Sorts the tensors of a file into tables to convert, tensors to copy, and those that are left out.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model.hpp"

namespace example {

using any_view = eb::table_view<const eb::layout::any>;

/// Reads tensors as one table: in place if that can be done, and otherwise from a copy of one tensor at a time.
class part_reader {
 public:
  part_reader(eb::backend::host& cpu, const eb::tensor_file& file, std::vector<eb::tensor_info> parts)
      : cpu_(&cpu), file_(&file), parts_(std::move(parts)) {}

  void operator()(std::int64_t first, block_view block) {
    if (first == 0) next_part_ = 0;
    for (std::int64_t done = 0; done < block.rows();) {
      if (rows_.rows() == 0 || next_part_ == 0) open(parts_.at(next_part_++).name);
      const std::int64_t count = std::min(block.rows() - done, rows_.rows());
      eb::convert(*cpu_, slice(0, count), block_view(block.row_data(done), count, block.dim()));
      rows_ = slice(count, rows_.rows() - count);
      done += count;
    }
    if (rows_.rows() == 0) copy_.reset();
  }

 private:
  void open(std::string_view name) {
    if (file_->try_view(name, rows_).ok()) return;
    copy_ = std::make_shared<const eb::table<eb::layout::f32>>(file_->load_in_key_order<eb::layout::f32>(name));
    rows_ = *copy_;
  }

  any_view slice(std::int64_t first, std::int64_t count) const {
    return {rows_.row_data(first), count, rows_.dim(), rows_.stride(), rows_.layout()};
  }

  eb::backend::host* cpu_;
  const eb::tensor_file* file_;
  std::vector<eb::tensor_info> parts_;
  std::size_t next_part_ = 0;
  any_view rows_;  // what is left of the current part
  std::shared_ptr<const eb::table<eb::layout::f32>> copy_;
};

/// Serving needs no optimizer.
inline bool is_training_state(std::string_view name) {
  constexpr std::array prefixes{"embedbag.state.", "embedbag.learning_rate", "embedbag.optimizer", "embedbag.step",
                                "embedbag.seed"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

inline constexpr std::string_view default_row_prefix = "embedbag.default_row.";

/// Tensors must have one layout if they are a dynamic table and its default row, or are numbered parts of one table.
inline std::string group_of(std::string name) {
  if (name.starts_with(default_row_prefix)) name.erase(0, default_row_prefix.size());
  for (const std::string_view word : {"shard_", "shards.", "shard", "part_", "parts.", "split_", "chunk_"}) {
    const std::size_t found = name.rfind(word);
    if (found == std::string::npos) continue;
    const std::size_t start = found + word.size();
    const std::size_t digits = std::min(name.find_first_not_of("0123456789", start), name.size()) - start;
    if (digits > 0) return name.replace(start, digits, "*");
  }
  return name;
}

/// The tensor of that name, or those in which a number stands for the `*`, in order. describe() has checked them.
inline std::vector<eb::tensor_info> parts_of(const eb::tensor_file& file, const std::string& name) {
  if (const auto sole = file.find(name)) return {*sole};
  const std::string_view before = std::string_view(name).substr(0, name.find('*'));
  const std::string_view after = std::string_view(name).substr(before.size() + 1);
  std::vector<eb::tensor_info> parts(static_cast<std::size_t>(file.describe(name).parts));
  for (const eb::tensor_info& tensor : file.tensors()) {
    const std::string_view own = tensor.name;
    if (own.size() < name.size() || !own.starts_with(before) || !own.ends_with(after)) continue;
    const std::string number(own.substr(before.size(), own.size() - before.size() - after.size()));
    if (number.find_first_not_of("0123456789") == std::string::npos) parts.at(std::stoull(number)) = tensor;
  }
  return parts;
}

template <class... Layouts>
bool is_readable(std::string_view layout, eb::layout::one_of<Layouts...> /*any*/) {
  return layout == "f64" || ((layout == Layouts::name()) || ...);
}

/// Every tensor of two dimensions that the library can read, but for scales.
inline std::vector<std::string> find_tables(const eb::tensor_file& file, std::vector<std::string>& notes) {
  std::set<std::string_view> scales;
  for (const eb::tensor_info& tensor : file.tensors()) {
    if (tensor.scale.empty()) continue;
    scales.insert(tensor.scale);
    // Its other tensors, such as zero points, would be taken for tables.
    any_view rows;
    if (const eb::status viewed = file.try_view(tensor.name, rows); !viewed.ok())
      throw std::runtime_error(viewed.message() + std::string(". To copy it as it is, name the tables to convert"));
  }
  std::vector<std::string> names;
  for (const eb::tensor_info& tensor : file.tensors()) {
    const std::string name(tensor.name);
    if (is_training_state(name) || scales.contains(name)) continue;
    const bool is_matrix = tensor.rank == 2 && tensor.extents[1] > 0;
    const bool is_int8 = tensor.dtype == "I8" && tensor.layout.empty();
    if (name.empty() || (is_matrix && (is_int8 || is_readable(tensor.layout, eb::layout::any())))) {
      names.push_back(name);
    } else if (is_matrix && !tensor.layout.empty() && !tensor.bytes.empty()) {
      notes.push_back('"' + name + "\" is not converted, since " + std::string(tensor.layout) + " cannot be read");
    }
  }
  return names;
}

/// The named tables, with their default rows.
inline std::vector<std::string> with_default_rows(const eb::tensor_file& file, const std::vector<std::string>& names) {
  std::vector<std::string> all;
  for (const std::string& name : names) {
    for (const std::string& one : {name, std::string(default_row_prefix) + name}) {
      if ((one == name || file.find(one)) && std::ranges::find(all, one) == all.end()) all.push_back(one);
    }
  }
  return all;
}

/// Copies what is neither converted, nor a scale that only converted tables have.
inline void copy_the_rest(const eb::tensor_file& file, const std::set<std::string_view>& converted,
                          source_model& model) {
  std::map<std::string_view, bool> is_scale_needed;
  for (const eb::tensor_info& tensor : file.tensors()) {
    if (!tensor.scale.empty()) is_scale_needed[tensor.scale] |= !converted.contains(tensor.name);
  }
  std::size_t state = 0;
  std::size_t folded = 0;
  for (const eb::tensor_info& tensor : file.tensors()) {
    const std::string name(tensor.name);
    const auto scale = is_scale_needed.find(name);
    if (converted.contains(name)) {
      if (scale == is_scale_needed.end() || !scale->second) continue;
      throw std::runtime_error('"' + name + "\" scales a table that is copied, so it must stay as it is");
    }
    if (is_training_state(name)) {
      ++state;
    } else if (scale != is_scale_needed.end() && !scale->second) {
      ++folded;
    } else if (tensor.dtype == "UNKNOWN") {
      model.notes.push_back('"' + name + "\" is left out, since its GGUF type is unknown");
    } else {
      model.copied.emplace_back(name, tensor);
    }
  }
  if (folded > 0) model.notes.push_back("tensors of scales that are now part of the rows: " + std::to_string(folded));
  if (state > 0) model.notes.push_back("tensors of optimizer state that are left out: " + std::to_string(state));
}

/// With no names, it takes every table.
inline source_model read_tensor_model(eb::backend::host& cpu, eb::tensor_file opened,
                                      const std::vector<std::string>& names) {
  const auto owner = std::make_shared<const eb::tensor_file>(std::move(opened));
  const eb::tensor_file& file = *owner;
  if (file.tensors().empty()) file.view<eb::layout::f32>();  // throws, and says what the file is
  const auto is_reserved = [](const eb::tensor_info& tensor) { return tensor.name.starts_with("embedbag."); };
  if (file.metadata().contains("embedbag.published") && std::ranges::any_of(file.tensors(), is_reserved))
    throw std::runtime_error("a published file with keys cannot be rewritten: publish it in the layout that you want");
  source_model model{.owner = owner};
  std::set<std::string_view> converted;
  for (const std::string& name : names.empty() ? find_tables(file, model.notes) : with_default_rows(file, names)) {
    const eb::table_info table = file.describe(name);
    if (table.dim == 0) throw std::runtime_error("table \"" + name + "\" has no columns");
    const std::vector<eb::tensor_info> parts = parts_of(file, name);
    std::int64_t bytes = 0;
    for (const eb::tensor_info& part : parts) {
      if (!converted.insert(part.name).second)
        throw std::runtime_error('"' + std::string(part.name) + "\" is named twice");
      bytes += std::ssize(part.bytes);
    }
    model.tables.push_back(
        {name, group_of(name), std::string(table.layout), table.rows, table.dim, bytes, part_reader(cpu, file, parts)});
  }
  copy_the_rest(file, converted, model);
  for (const eb::tensor_info& tensor : file.tensors()) model.bytes += tensor.bytes.size();
  for (const auto& [key, value] : file.metadata()) {
    const bool is_written_anew = key.starts_with("embedbag.layout.") || key.starts_with("embedbag.dim.");
    if (!is_written_anew && !is_training_state(key) && key != "total_size") model.options.metadata.emplace(key, value);
  }
  file.verify();
  return model;
}

}  // namespace example
