// What shrink has found in its input, whatever the format.
#pragma once

#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace example {

namespace eb = embedbag;

using block_view = eb::table_view<eb::layout::f32>;

/// A table to convert. It is read a block at a time, so it may be larger than memory.
struct source_table {
  std::string name;
  /// The tables of one group get the same layout.
  std::string group;
  std::string stored_as;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  std::int64_t bytes = 0;
  /// Fills the block with the rows from `first` on. Each pass starts at row 0, and goes on in order.
  std::function<void(std::int64_t first, block_view block)> read = {};

  std::int64_t block_rows() const { return std::max<std::int64_t>((1 << 20) / dim, 1); }
};

struct source_model {
  /// Keeps alive what the tables and tensors borrow.
  std::shared_ptr<const void> owner;
  std::vector<source_table> tables = {};
  std::vector<eb::named_tensor> copied = {};
  eb::save_options options = {};
  /// What the user should know, such as what was left out.
  std::vector<std::string> notes = {};
  std::uintmax_t bytes = 0;
};

}  // namespace example
