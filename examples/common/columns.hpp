// Finds a file's header, and columns in it.
#pragma once

#include <algorithm>
#include <cctype>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/delimited_file.hpp"

namespace example {

/// How many records are examined to learn a file's layout.
inline constexpr std::size_t leading_records = 10;

/// Whether a cell could be a column's name.
inline bool is_name(const std::string& cell) { return !cell.empty() && !to_number(cell); }

/// Only the letters and digits, in lower case, so that "User-ID" and "user_id" are one name.
inline std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte > 127 || std::isalnum(byte) != 0) plain += static_cast<char>(std::tolower(byte));
  }
  return plain;
}

/// The leftmost column whose plain name is one of `stems` followed by one of `endings`.
inline std::optional<std::size_t> find_usual_column(const record& header, std::initializer_list<std::string> stems,
                                                    std::initializer_list<std::string> endings = {""}) {
  for (std::size_t column = 0; column < header.size(); ++column) {
    const std::string name = plain_name(header[column].substr(0, header[column].find(':')));  // as in "user_id:token"
    for (const std::string& stem : stems) {
      if (std::ranges::any_of(endings, [&](const auto& ending) { return name == stem + ending; })) return column;
    }
  }
  return std::nullopt;
}

/// The column that the user's `choice` stands for: a number, counted from 1, or a name in any letter case.
inline std::optional<std::size_t> find_chosen_column(const record& header, const std::string& choice) {
  const auto number = to_number(choice);
  const auto position = [&](const auto& matches) -> std::optional<std::size_t> {
    for (std::size_t column = 0; column < header.size(); ++column) {
      if (number ? *number == static_cast<double>(column + 1) : matches(header[column])) return column;
    }
    return std::nullopt;
  };
  if (const auto exact = position([&](const auto& name) { return name == choice; })) return exact;
  return position([&](const auto& name) { return !name.empty() && plain_name(name) == plain_name(choice); });
}

/// As find_chosen_column, in the file's header or else its first record. Refuses a choice that is not there.
inline std::size_t require_chosen_column(const delimited_file& file, const record& first, const std::string& choice) {
  if (const auto column = find_chosen_column(first, choice)) return *column;
  std::string listed;
  for (const std::string& cell : first) listed += (listed.empty() ? "" : ", ") + cell;
  throw std::runtime_error(file.name() + ": there is no column '" + choice + "'; give a number from 1 to " +
                           std::to_string(first.size()) + " or a name in the header. The file starts with: " + listed);
}

/// What messages call a column: "column 2 (movieId)", or "column 2" if it has no name.
inline std::string describe_column(const record& header, std::size_t column) {
  const bool is_named = column < header.size() && !header[column].empty();
  return "column " + std::to_string(column + 1) + (is_named ? " (" + header[column] + ")" : "");
}

/// Reads past any titles and the header, and returns the header. If there is none, reads and returns nothing.
inline record take_header(delimited_file& file, const std::predicate<const record&> auto& is_header) {
  std::size_t count = 0;
  for (record& cells : file.peek(leading_records)) {
    ++count;
    if (is_header(cells)) {
      while (count-- > 0) file.next(cells);
      return cells;
    }
    if (to_number(cells[0])) break;  // This is data, which must not be skipped as a title.
  }
  return {};
}

}  // namespace example
