// Reads the records of a CSV-like file.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace example {

/// The value of `text`, if all of it is a number.
inline std::optional<double> to_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data(), end, value);
  if (problem != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// Text whose fields are separated by tabs, commas, semicolons or "::", and may be in double quotes.
class delimited_file {
 public:
  /// Reads `text`. Messages call it `name`.
  delimited_file(std::string name, std::string text) : name_(std::move(name)), text_(std::move(text)) {
    if (text_.find('\0') != std::string::npos) {
      throw std::runtime_error(name_ + ": this is UTF-16 or binary data; unpack it, or save it as UTF-8 text");
    }
    skip("\xEF\xBB\xBF");
    if (at("sep=")) position_ += line_at(position_).size();  // a hint for Excel
    separator_ = choose_separator();
  }

  /// Reads the file at `path`.
  static delimited_file open(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file || std::filesystem::is_directory(path)) throw std::runtime_error(path.string() + ": cannot be read");
    return {path.string(), std::string(std::istreambuf_iterator<char>(file), {})};
  }

  /// Puts the next record that is not blank in `fields`. Returns false at the end.
  bool next(std::vector<std::string>& fields) {
    while (position_ < text_.size()) {
      record_start_ = position_;
      fields.assign(1, read_field());
      while (skip(separator_)) fields.push_back(read_field());
      if (!skip("\r\n")) ++position_;
      if (!std::all_of(fields.begin(), fields.end(), [](const auto& field) { return field.empty(); })) return true;
    }
    return false;
  }

  /// Throws an error that names the file, and the line of the last record, and quotes that line's start.
  [[noreturn]] void refuse_record(const std::string& problem) const {
    std::int64_t line = 1;
    for (std::size_t i = 0; i < record_start_; ++i) {
      if (text_[i] == '\n' || (text_[i] == '\r' && text_[i + 1] != '\n')) ++line;
    }
    constexpr std::size_t quoted_length = 60;
    const std::string_view start = line_at(record_start_).substr(0, quoted_length);
    throw std::runtime_error(name_ + ", line " + std::to_string(line) + ": " + problem + ": " + std::string(start));
  }

  /// What messages call the file.
  const std::string& name() const { return name_; }

  /// What messages call the separator.
  std::string separator_name() const {
    if (text_.find(separator_) == std::string::npos) return "a comma, semicolon, tab or '::'";
    return separator_ == "\t" ? "a tab" : "'" + std::string(separator_) + "'";
  }

 private:
  std::string_view line_at(std::size_t start) const {
    const std::string_view rest = std::string_view(text_).substr(start);
    return rest.substr(0, rest.find_first_of("\r\n"));
  }

  // The separator that the most lines of a sample have. Of equals: a tab, else the one nearest the lines' starts.
  std::string_view choose_separator() const {
    constexpr std::size_t sample_bytes = 1 << 16;
    std::string_view best = "\t";
    std::pair<std::int64_t, std::int64_t> best_merit{0, 0};
    for (const std::string_view separator : std::array{"\t", ",", ";", "::"}) {
      std::int64_t lines = 0;
      std::int64_t distance = 0;
      for (std::size_t start = position_; start < std::min(text_.size(), sample_bytes);) {
        const std::string_view line = line_at(start);
        const std::size_t found = line.find(separator, line.starts_with('"') ? line.find('"', 1) : 0);
        if (found != std::string_view::npos) {
          ++lines;
          if (separator != "\t") distance += static_cast<std::int64_t>(found);
        }
        start += line.size() + 1;
      }
      if (const std::pair merit{lines, -distance}; merit > best_merit) {
        best = separator;
        best_merit = merit;
      }
    }
    return best;
  }

  bool at(std::string_view token) const { return std::string_view(text_).substr(position_).starts_with(token); }
  bool at_field_end() const { return position_ == text_.size() || at(separator_) || at("\n") || at("\r"); }

  bool skip(std::string_view token) {
    if (!at(token)) return false;
    position_ += token.size();
    return true;
  }

  std::string read_field() {
    while (at(" ")) ++position_;
    std::string field = at("\"") ? read_quoted() : "";
    while (!at_field_end()) field += text_[position_++];
    field.erase(field.find_last_not_of(' ') + 1);
    return field;
  }

  // Returns nothing, and does not advance, if the quotes are part of the value, as in: "Weird Al" Yankovic
  std::string read_quoted() {
    const std::size_t start = position_++;
    std::string field;
    while (!skip("\"") || at("\"")) {  // Two quotes stand for one.
      if (position_ == text_.size()) refuse_record("a quote is never closed");
      field += text_[position_++];
    }
    while (at(" ")) ++position_;
    if (at_field_end()) return field;
    if (field.find_first_of("\r\n") != std::string::npos) refuse_record("a quote is not closed on its line");
    position_ = start;
    return "";
  }

  std::string name_;
  std::string text_;
  std::string_view separator_;
  std::size_t position_ = 0;
  std::size_t record_start_ = 0;
};

}  // namespace example
