// A table with its pooling: the layer that PyTorch calls EmbeddingBag.
#pragma once

#include <embedbag/ops/lookup.hpp>
#include <embedbag/ops/renorm.hpp>
#include <embedbag/ops/update.hpp>
#include <embedbag/ops/weight_gradient.hpp>
#include <embedbag/table/table.hpp>

#include <cstdint>
#include <optional>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// The options of PyTorch's EmbeddingBag that belong to the layer, and not to a batch.
struct embedding_bag_options {
  /// If set, each lookup first applies renorm() to the rows that it uses, and so needs exclusive access to the layer.
  std::optional<double> max_norm = std::nullopt;
  double norm_type = 2;
  bool scale_grad_by_freq = false;

  bool operator==(const embedding_bag_options&) const = default;
};

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct check_table_lookup {
  static status run(Backend& backend, const batch_call& arguments);
};

}  // namespace EMBEDBAG_DETAIL

/// Owns a table. Its members forward to the free functions of the same names. It holds no back end, so any number of
/// threads may use a const layer at once, each with its own back end.
template <back_end Backend, pooling_rule Pooling, row_layout Layout>
class embedding_bag {
 public:
  using space_type = typename Backend::space_type;
  using table_type = embedbag::table<Layout, space_type>;
  using slices_type = indexed_slices<typename Layout::value_type, space_type>;

  /// Creates a zero-filled table. Throws errc::bad_argument if an option is out of range.
  EMBEDBAG_API embedding_bag(std::int64_t rows, std::int64_t dim, const embedding_bag_options& options = {},
                             Pooling rule = {})
      : embedding_bag(table_type(rows, dim), options, rule) {}

  /// Takes ownership of an existing table.
  EMBEDBAG_API explicit embedding_bag(table_type rows, const embedding_bag_options& options = {}, Pooling rule = {})
      : table_(std::move(rows)), internals_(options), rule_(rule) {
    detail::check_renorm({options.max_norm ? *options.max_norm : 0, options.norm_type});
    if (options.max_norm && !trainable_layout<Layout>) {
      detail::fail(errc::bad_argument, {"max_norm is set, but this layout's rows cannot be rescaled"});
    }
  }

  EMBEDBAG_API table_type& table() & { return table_; }
  EMBEDBAG_API const table_type& table() const& { return table_; }
  EMBEDBAG_NOT_ON_TEMPORARY(table);
  EMBEDBAG_API const embedding_bag_options& options() const { return internals_; }
  EMBEDBAG_API const Pooling& pooling() const { return rule_; }

  /// Returns errc::bad_argument if max_norm is set, since a const layer cannot rescale rows.
  template <memory_space Space, matrix_like Out>
  EMBEDBAG_API status try_lookup(Backend& backend, const bags<Space>& batch, Out&& out) const {
    if (internals_.max_norm) {
      return {errc::bad_argument, {"max_norm changes rows, so it needs lookup() on a layer that is not const"}};
    }
    return embedbag::try_lookup(backend, table_, batch, out, rule_);
  }

  /// Throws what try_lookup() returns.
  template <memory_space Space, matrix_like Out>
  EMBEDBAG_API void lookup(Backend& backend, const bags<Space>& batch, Out&& out) const {
    detail::require(try_lookup(backend, batch, out));
  }

  /// With max_norm, it first rescales the rows that the batch uses.
  template <memory_space Space, matrix_like Out>
  EMBEDBAG_API void lookup(Backend& backend, const bags<Space>& batch, Out&& out) {
    if constexpr (trainable_layout<Layout>) {
      if (internals_.max_norm) {
        // Check the arguments first, so that a lookup that fails has not changed the table.
        detail::require(detail::entry<detail::check_table_lookup<Backend>>()(
            backend, detail::describe_call<Backend>(table_, batch, out, rule_)));
        renorm(backend, table_, batch, {*internals_.max_norm, internals_.norm_type});
      }
    }
    embedbag::lookup(backend, table_, batch, out, rule_);
  }

  /// Here and in backward_update(), scale_grad_by_freq applies if either the layer or the call sets it.
  template <memory_space Space, matrix_like Gradient, slices_like Slices>
  EMBEDBAG_API void backward(Backend& backend, const bags<Space>& batch, const Gradient& d_out, Slices&& grad,
                             backward_options<space_type> options = {}) const {
    options.scale_grad_by_freq |= internals_.scale_grad_by_freq;
    embedbag::backward(backend, table_, batch, d_out, grad, options, rule_);
  }

  /// Returns the gradient as new slices.
  template <memory_space Space, matrix_like Gradient>
  [[nodiscard]] EMBEDBAG_API slices_type backward(Backend& backend, const bags<Space>& batch, const Gradient& d_out,
                                                  const backward_options<space_type>& options = {}) const {
    slices_type grad;
    backward(backend, batch, d_out, grad, options);
    return grad;
  }

  /// The optimizer must have been constructed for table().
  template <update_rule Rule, memory_space StateSpace, memory_space Space, matrix_like Gradient>
  EMBEDBAG_API void backward_update(Backend& backend, optimizer::basic<Rule, StateSpace>& optimizer,
                                    const bags<Space>& batch, const Gradient& d_out,
                                    backward_update_options<space_type> options = {}) {
    options.scale_grad_by_freq |= internals_.scale_grad_by_freq;
    embedbag::backward_update(backend, optimizer, table_, batch, d_out, options, rule_);
  }

  /// It reads the table, so call it before the update.
  template <memory_space Space, matrix_like Gradient>
  EMBEDBAG_API void weight_gradient(Backend& backend, const bags<Space>& batch, const Gradient& d_out,
                                    array_view<float, space_type> d_weights) const {
    embedbag::weight_gradient(backend, table_, batch, d_out, d_weights, rule_);
  }

 private:
  friend detail::access;

  table_type table_;
  embedding_bag_options internals_;
  Pooling rule_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
