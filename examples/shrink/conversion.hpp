// Converts a table a block at a time, while it is saved, and measures the error.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "model.hpp"

namespace example {

using target_layout =
    eb::layout::one_of<eb::layout::f32, eb::layout::f16, eb::layout::bf16, eb::layout::fp8, eb::layout::q8,
                       eb::layout::q4, eb::layout::q2, eb::layout::nbit8, eb::layout::nbit4, eb::layout::nbit2>;

template <class... Layouts>
std::vector<target_layout> choices_of(eb::layout::one_of<Layouts...> /*any*/) {
  return {target_layout(Layouts{})...};
}

/// How far the converted values are from the source's.
struct difference {
  double largest = 0;
  double squared_errors = 0;
  double squared_values = 0;

  double relative() const { return squared_errors == 0 ? 0 : std::sqrt(squared_errors / squared_values); }

  void add(const float* exact, const float* rough, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      const double value = exact[i];
      if (!std::isfinite(value)) continue;  // A layout keeps such a value, or refuses it.
      const double error = std::abs(rough[i] - value);
      largest = std::max(error, largest);
      squared_errors += error * error;
      squared_values += value * value;
    }
  }
};

/// One block of a table: as read, as converted, and as that reads back.
class block_converter {
 public:
  explicit block_converter(eb::backend::host& cpu) : cpu_(&cpu) {}

  void read(const source_table& source, std::int64_t first) {
    rows_ = std::min(source.block_rows(), source.rows - first);
    dim_ = source.dim;
    exact_.resize(static_cast<std::size_t>(rows_ * dim_));
    rough_.resize(exact_.size());
    source.read(first, {exact_.data(), rows_, dim_});
  }

  eb::status convert(target_layout to, difference& error) {
    encoded_.assign(static_cast<std::size_t>(rows_ * to.row_size(dim_)), 0);
    const eb::status outcome = to.visit([&]<class Layout>(Layout /*chosen*/) {
      return eb::try_convert(
          *cpu_, eb::table_view<const eb::layout::f32>(exact_.data(), rows_, dim_),
          eb::table_view<Layout>(reinterpret_cast<typename Layout::storage_type*>(encoded_.data()), rows_, dim_),
          {.fit = eb::fit::least_squares});
    });
    if (!outcome.ok()) return outcome;
    eb::convert(*cpu_, eb::table_view<const target_layout>(encoded_.data(), rows_, dim_, to),
                block_view(rough_.data(), rows_, dim_));
    error.add(exact_.data(), rough_.data(), rows_ * dim_);
    return {};
  }

  std::uint8_t* encoded() { return encoded_.data(); }

 private:
  eb::backend::host* cpu_;
  std::int64_t rows_ = 0;
  std::int64_t dim_ = 0;
  std::vector<float> exact_;
  std::vector<std::uint8_t> encoded_;
  std::vector<float> rough_;
};

/// A table whose rows are converted as save() asks for them. It saves one table after another, so they share a block.
class converted_table {
 public:
  converted_table(const source_table& source, target_layout to, block_converter& block)
      : source_(&source), to_(to), block_(&block) {}

  const source_table& source() const { return *source_; }
  target_layout layout() const { return to_; }
  std::int64_t bytes() const { return source_->rows * to_.row_size(source_->dim); }
  /// It is known once the table has been saved.
  const difference& error() const { return error_; }

  /// It borrows this object.
  eb::named_tensor tensor() {
    return to_.visit([&]<class Layout>(Layout /*chosen*/) {
      static constexpr typename Layout::storage_type unused{};
      const eb::table_view<const on_demand<Layout>> rows(&unused, source_->rows, source_->dim, {{}, this});
      return eb::named_tensor(source_->name, rows);
    });
  }

 private:
  // A layout may place its rows anywhere in memory.
  template <eb::row_layout Layout>
  struct on_demand : Layout {
    using element = typename Layout::storage_type;
    converted_table* table = nullptr;

    element* row(element* /*data*/, std::int64_t /*stride*/, std::int64_t id) const {
      return reinterpret_cast<element*>(table->row(id));
    }
  };

  std::uint8_t* row(std::int64_t id) {
    if (id >= end_) convert_block(id);
    return block_->encoded() + (id - first_) * to_.row_size(source_->dim);
  }

  void convert_block(std::int64_t first) {
    first_ = first;
    end_ = first + source_->block_rows();
    block_->read(*source_, first);
    const eb::status outcome = block_->convert(to_, error_);
    if (outcome.ok()) return;
    // The library would count rows from the start of the block.
    throw std::runtime_error("table \"" + source_->name + "\": " +
                             (outcome.code() != eb::errc::bad_value
                                  ? std::string(outcome.message())
                                  : "row " + std::to_string(first + outcome.position()) +
                                        " has a value that is not finite, or is too large for " + to_.name()));
  }

  const source_table* source_;
  target_layout to_;
  block_converter* block_;
  std::int64_t first_ = 0;
  std::int64_t end_ = 0;
  difference error_;
};

/// The output, before it is written.
struct converted_model {
  std::vector<converted_table> tables;
  std::vector<eb::named_tensor> tensors;

  /// `layouts` has one for each of the model's tables.
  converted_model(const source_model& model, const std::vector<target_layout>& layouts, block_converter& block) {
    for (std::size_t i = 0; i < layouts.size(); ++i) tables.emplace_back(model.tables[i], layouts[i], block);
    for (converted_table& table : tables) tensors.push_back(table.tensor());
    tensors.insert(tensors.end(), model.copied.begin(), model.copied.end());
  }
};

}  // namespace example
