// The engine of the back end under test.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/engine.hpp"

namespace test::inline EMBEDBAG_TEST_BUILD {

template <format Kind>
using layout_for = std::tuple_element_t<static_cast<std::size_t>(Kind),
                                        std::tuple<eb::layout::f32, eb::layout::f64, eb::layout::f16, eb::layout::bf16,
                                                   eb::layout::q8, eb::layout::q4, eb::layout::q2>>;

template <format Kind>
inline constexpr format arithmetic_for = Kind == format::f64 ? format::f64 : format::f32;

/// Calls function<kind>(), which is compiled only for the formats listed.
template <format... Kinds, class Function>
void with_format(format kind, const Function& function) {
  if (!((kind == Kinds && (function.template operator()<Kinds>(), true)) || ...)) {
    throw std::logic_error(text("the engine has no kernel for this call on ", name(kind)));
  }
}

template <class Function>
void with_floating_format(format kind, const Function& function) {
  with_format<format::f32, format::f64, format::f16, format::bf16>(kind, function);
}

template <class Function>
void with_any_format(format kind, const Function& function) {
  with_format<format::f32, format::f64, format::f16, format::bf16, format::q8, format::q4, format::q2>(kind, function);
}

/// A copy of stored rows in the back end's memory.
class mirror {
 public:
  explicit mirror(const stored& source) : source_(&source), bytes_(upload(source.bytes)) {}

  template <format Kind>
  eb::table_view<layout_for<Kind>, space> table() {
    return {first<Kind>(), source_->rows, source_->dim, source_->stride};
  }

  template <format Kind>
  eb::matrix_view<typename layout_for<Kind>::storage_type, space> matrix() {
    return {first<Kind>(), source_->rows, source_->dim, source_->stride};
  }

  /// Calls function(matrix), as the gradient of a lookup in a table of format Kind.
  template <format Kind, class Function>
  void as_gradient(const Function& function) {
    with_format<Kind, arithmetic_for<Kind>>(source_->kind, [&]<format Own>() { function(matrix<Own>()); });
  }

  /// Runs a call to its end, and copies these rows to `result` before it throws what the call did.
  void written_by(back_end& be, stored& result, const std::function<void()>& call) const {
    const eb::status outcome = outcome_of(be, call);
    result.bytes = download(be, bytes_);
    eb::detail::require(outcome);
  }

 private:
  template <format Kind>
  auto* first() {
    return reinterpret_cast<typename layout_for<Kind>::storage_type*>(bytes_.data()) + source_->skew;
  }

  const stored* source_;
  array<std::uint8_t> bytes_;
};

/// A copy of a batch in the back end's memory, in the form and the integer types that it asks for.
class batch_mirror {
 public:
  explicit batch_mirror(const batch& source);

  eb::bags<space> bags;

 private:
  array<std::uint8_t> ids_;
  array<std::uint8_t> offsets_;
  array<float> weights_;
};

inline eb::pooling::any pooling_for(pool rule) { return eb::pooling::any::named(name(rule)); }

class engine_on final : public engine {
 public:
  template <class... Options>
  explicit engine_on(std::string description, const Options&... options)
      : name_(std::move(description)), be_(options...) {}

  std::string kernels() const override { return name_.substr(0, name_.find(' ')); }
  std::string name() const override { return name_; }
  std::int64_t skipped_bad_ids() override { return be_.skipped_bad_ids(); }

  void lookup(pool rule, const stored& table, const batch& bags, stored& out) override;
  void convert(const stored& from, stored& to) override;
  void assign_rows(stored& table, const id_list& ids, const stored& values) override;
  void initialize(stored& table, const distribution& values) override;
  void segment_reduce(pool rule, const stored& values, const id_list& segment_ids, stored& out) override;

  slices backward(pool rule, const stored& table, const batch& bags, const stored& d_out,
                  const gradient_options& options) override;
  grid weight_gradient(pool rule, const stored& table, const batch& bags, const stored& d_out) override;
  void renorm(stored& table, const batch& bags, double max_norm, double norm_type) override;
  void segment_reduce_backward(pool rule, const stored& values, const id_list& segment_ids, const stored& d_out,
                               stored& d_values) override;
  std::unique_ptr<trainer> train(const stored& table, const settings& chosen) override;

 private:
  std::string name_;
  back_end be_;
  eb::sorted_batch<space> sorted_;
};

}  // namespace test::inline EMBEDBAG_TEST_BUILD
