// The two kinds of model, for one type of value.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "typed_model.hpp"

namespace embedbag_torch {

template <eb::floating_element T, class Layout = eb::layout::floating<T>>
class table_of final : public typed_model<borrowed_table, eb::collection_view<Layout>> {
 public:
  table_of(eb::matrix_view<T> rows, std::shared_ptr<void> owner, eb::pooling::any pooling)
      : table_of::typed_model({{{{"weight", rows.rows(), rows.cols()}}, {{"input", "weight", pooling}}},
                               {eb::table_view<Layout>(rows.data(), rows.rows(), rows.cols(), rows.stride())}}),
        owner_(std::move(owner)) {}

  void renorm(back_end& cpu, const eb::bags<>& batch, const eb::renorm_options& options) override {
    eb::renorm(cpu, this->tables_, batch, options);
  }

 private:
  std::shared_ptr<void> owner_;
};

template <eb::floating_element T, class Layout = eb::layout::floating<T>>
class tables_of final : public typed_model<owned_tables, eb::mixed_collection<Layout>> {
  using base = typed_model<owned_tables, eb::mixed_collection<Layout>>;
  using base::optimizer_;
  using base::tables_;

 public:
  explicit tables_of(const eb::schema& schema) : base(eb::mixed_collection<Layout>(schema)) {}

  void initialize(back_end& cpu) override { eb::initialize(cpu, tables_); }

  void lookup_or_insert(back_end& cpu, const eb::bags<>& batch, const any_matrix& out) override {
    eb::lookup_or_insert(cpu, tables_, batch, matrix_of<T>(out));
  }

  any_matrix rows(std::int64_t table) override { return as_matrix(tables_.static_table(table)); }
  eb::matrix_view<float> state(std::int64_t table) override { return this->optimizer().state(table); }

  entry_arrays export_entries(back_end& cpu, std::int64_t table) const override {
    const auto& from = tables_.dynamic_table(table);
    const auto entries = std::make_shared<eb::dynamic_entries<Layout>>(
        has_state(table) ? eb::export_entries(cpu, from, *optimizer_, table) : eb::export_entries(cpu, from));
    return {as_span(entries->keys),
            as_matrix(entries->rows.view()),
            as_span(entries->last_used),
            as_span(entries->uses),
            entries->state.view(),
            entries->clock,
            entries};
  }

  void replace_entries(back_end& cpu, std::int64_t table, const entry_arrays& given) override {
    const auto rows = matrix_of<T>(given.rows);
    eb::dynamic_entries<Layout> entries = {
        .keys = eb::copy_to(cpu, given.keys),
        .rows = eb::copy_to(cpu, eb::table_view<const Layout>(rows.data(), rows.rows(), rows.cols(), rows.stride())),
        .last_used = eb::copy_to(cpu, given.last_used),
        .uses = eb::copy_to(cpu, given.uses),
        .clock = given.clock};
    if (given.state) entries.state = eb::copy_to(cpu, *given.state);

    // An empty table refuses all that this one would, before any key is erased.
    auto& to = tables_.dynamic_table(table);
    eb::dynamic_table<Layout> trial(to.capacity(), to.dim());
    eb::assign_entries(cpu, trial, entries);
    if (given.state && (given.state->rows() != rows.rows() || given.state->cols() != state(table).cols()))
      throw std::invalid_argument("the optimizer's state does not have the shape that the keys need");

    const auto old = eb::export_entries(cpu, to);
    eb::erase_keys(cpu, to, old.keys);
    if (given.state) return eb::assign_entries(cpu, to, entries, this->optimizer(), table);
    eb::assign_entries(cpu, to, entries);
  }

  void mark_written(back_end& cpu, std::int64_t table) override { eb::mark_written(cpu, tables_.static_table(table)); }

  void publish(back_end& cpu, const std::filesystem::path& path, const std::string& layout, bool is_snapshot,
               const eb::publish_options& options) override {
    const auto publish_if_named = [&]<eb::storable_layout Served>(Served /*layout*/) {
      if (layout != Served::name()) return false;
      is_snapshot ? eb::publish_snapshot<Served>(cpu, path, tables_, options)
                  : eb::publish_delta<Served>(cpu, path, tables_, options);
      return true;
    };
    const auto publish_in_any = [&](auto... layouts) { return (publish_if_named(layouts) || ...); };
    namespace in = eb::layout;
    if (!publish_in_any(in::f32{}, in::f16{}, in::bf16{}, in::fp8{}, in::q8{}, in::q4{}, in::q2{}))
      throw std::invalid_argument("layout is \"" + layout + "\", but must be f32, f16, bf16, fp8, q8, q4 or q2");
  }

 private:
  bool has_state(std::int64_t table) const { return optimizer_ && !tables_.schema().table(table).frozen; }

  static eb::matrix_view<T> as_matrix(eb::table_view<Layout> rows) {
    return {rows.data(), rows.rows(), rows.dim(), rows.stride()};
  }

  static std::span<std::int64_t> as_span(eb::buffer<std::int64_t>& values) {
    return {values.data(), static_cast<std::size_t>(values.size())};
  }
};

template <eb::floating_element T>
std::unique_ptr<borrowed_table> models_of<T>::borrow(borrowed<eb::matrix_view<T>> rows, eb::pooling::any pooling) {
  return std::make_unique<table_of<T>>(rows.view, std::move(rows.owner), pooling);
}

template <eb::floating_element T>
std::unique_ptr<owned_tables> models_of<T>::own(const eb::schema& schema) {
  return std::make_unique<tables_of<T>>(schema);
}

}  // namespace embedbag_torch
