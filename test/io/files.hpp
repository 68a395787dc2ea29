// Files for the tests, put together byte by byte as Python's writers do it.
#pragma once

#include <embedbag/io.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/grid.hpp"
#include "support/scratch_folder.hpp"

namespace test {

/// 6 by 8, with r + c / 8 in row r and column c.
inline grid sample_values() {
  grid values(6, 8);
  for (std::size_t i = 0; i < values.values.size(); ++i) values.values[i] = static_cast<double>(i) / 8;
  return values;
}

template <class T>
std::string bytes_of(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

template <class T>
std::string stored_as(const grid& values) {
  std::vector<T> elements;
  elements.reserve(values.values.size());
  for (const double value : values.values) elements.push_back(embedbag::detail::element_cast<T>(value));
  return bytes_of(elements);
}

inline std::string npy_file(std::string dictionary, const std::string& data, char version = 1) {
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  while ((8 + length_bytes + dictionary.size() + 1) % 64 != 0) dictionary += ' ';
  const std::string length = bytes_of<std::uint64_t>({dictionary.size() + 1}).substr(0, length_bytes);
  return std::string("\x93NUMPY") + version + '\0' + length + dictionary + '\n' + data;
}

inline std::string npy_dictionary(const std::string& descr, const std::string& shape, bool fortran_order = false) {
  return text("{'descr': '", descr, "', 'fortran_order': ", fortran_order ? "True" : "False", ", 'shape': ", shape,
              ", }");
}

inline std::string safetensors_file(std::string json, const std::string& data, std::size_t misalignment = 0) {
  while (json.size() % 8 != misalignment) json += ' ';
  return bytes_of<std::uint64_t>({json.size()}) + json + data;
}

inline std::string tensor_entry(const std::string& name, const std::string& dtype, const std::string& shape,
                                std::int64_t begin, std::int64_t end) {
  return text('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":[)", begin, ',', end,
              "]}");
}

inline std::span<const std::byte> as_bytes(const std::string& file) { return std::as_bytes(std::span(file)); }

/// The elements of a table in a floating-point layout.
template <embedbag::table_like Table>
grid values_of(const Table& table) {
  grid values(table.rows(), table.dim());
  for (std::int64_t r = 0; r < table.rows(); ++r) {
    for (std::int64_t c = 0; c < table.dim(); ++c) {
      values(r, c) = embedbag::detail::element_cast<double>(table.data()[r * table.stride() + c]);
    }
  }
  return values;
}

/// The storage of a table whose rows are next to each other.
template <embedbag::table_like Table>
std::string storage_of(const Table& table) {
  const auto size = static_cast<std::size_t>(table.rows() * table.stride()) * sizeof(*table.data());
  return {reinterpret_cast<const char*>(table.data()), size};
}

}  // namespace test
