#include "support/engine/engine_on.hpp"

namespace test::inline EMBEDBAG_TEST_BUILD {
namespace {

template <rule Kind>
auto rule_for(const settings& chosen) {
  std::tuple_element_t<static_cast<std::size_t>(Kind), std::tuple<eb::optimizer::sgd_rule, eb::optimizer::adagrad_rule,
                                                                  eb::optimizer::rowwise_adagrad_rule,
                                                                  eb::optimizer::adam_rule, eb::optimizer::ftrl_rule>>
      made{.learning_rate = chosen.learning_rate};
  if constexpr (Kind != rule::ftrl) made.weight_decay = chosen.weight_decay;
  if constexpr (Kind != rule::sgd && Kind != rule::ftrl) made.epsilon = chosen.epsilon.value_or(made.epsilon);
  if constexpr (Kind != rule::sgd && Kind != rule::adam) {
    made.initial_accumulator = chosen.initial_accumulator.value_or(made.initial_accumulator);
  }
  if constexpr (Kind == rule::adam) {
    made.beta1 = chosen.beta1.value_or(made.beta1);
    made.beta2 = chosen.beta2.value_or(made.beta2);
    made.epsilon_before_correction = chosen.as_sparse_adam;
  }
  if constexpr (Kind == rule::ftrl) std::tie(made.l1, made.l2, made.beta) = std::tie(chosen.l1, chosen.l2, chosen.beta);
  return made;
}

// The sort of a batch, if the options ask for one.
template <class Table>
const eb::sorted_batch<space>* sort_if_asked(back_end& be, const Table& rows, const batch_mirror& placed,
                                             const gradient_options& options, eb::sorted_batch<space>& sorted) {
  if (!options.sort_ahead) return nullptr;
  eb::sort_batch(be, rows, placed.bags, sorted);
  finish(be);
  return &sorted;
}

template <format Kind, rule With>
class trainer_on final : public trainer {
 public:
  trainer_on(back_end& be, stored start, const settings& chosen)
      : be_(be),
        table_(std::move(start)),
        rows_(table_),
        optimizer_(rows_.table<Kind>(), rule_for<With>(chosen),
                   {.rounding = chosen.round_to_nearest ? eb::rounding::nearest : eb::rounding::stochastic,
                    .seed = chosen.seed}) {}

  void update(const slices& gradient, const gradient_options& options) override {
    const stored values(gradient.values, arithmetic(Kind));
    mirror placed(values);
    const auto ids = upload(gradient.ids);
    const eb::slices_view<const typename layout_for<Kind>::value_type, space> view{
        ids, placed.matrix<arithmetic_for<Kind>>(), gradient.dense_rows};
    rows_.written_by(be_, table_, [&] {
      eb::update(be_, optimizer_, rows_.table<Kind>(), view, {options.scale, options.clip, options.refuse_non_finite});
    });
  }

  void backward_update(pool pooling, const batch& bags, const stored& d_out, const gradient_options& options) override {
    const batch_mirror placed(bags);
    mirror gradient(d_out);
    const eb::backward_update_options<space> all{options.scale, options.clip, options.refuse_non_finite,
                                                 options.by_frequency,
                                                 sort_if_asked(be_, rows_.table<Kind>(), placed, options, sorted_)};
    rows_.written_by(be_, table_, [&] {
      gradient.as_gradient<Kind>([&](auto values) {
        eb::backward_update(be_, optimizer_, rows_.table<Kind>(), placed.bags, values, all, pooling_for(pooling));
      });
    });
  }

  void set_learning_rate(double rate) override { optimizer_.set_learning_rate(be_, rate); }
  stored table() override { return table_; }
  grid state() override { return download(be_, optimizer_.state()); }
  std::int64_t step() override { return optimizer_.step(); }

 private:
  back_end& be_;
  stored table_;
  mirror rows_;
  eb::optimizer::basic<decltype(rule_for<With>({})), space> optimizer_;
  eb::sorted_batch<space> sorted_;
};

template <format Kind, rule... Rules>
std::unique_ptr<trainer> make_trainer(back_end& be, const stored& start, const settings& chosen) {
  std::unique_ptr<trainer> made;
  const auto make_if_chosen = [&]<rule With>() {
    if constexpr (can_train(Kind, With)) {
      if (chosen.kind == With) made = std::make_unique<trainer_on<Kind, With>>(be, start, chosen);
    }
  };
  (make_if_chosen.template operator()<Rules>(), ...);
  return made;
}

}  // namespace

std::unique_ptr<trainer> engine_on::train(const stored& table, const settings& chosen) {
  if (!can_train(table.kind, chosen.kind)) throw std::logic_error("the engine has no kernel for this layout and rule");
  std::unique_ptr<trainer> made;
  with_floating_format(table.kind, [&]<format Kind>() {
    made =
        make_trainer<Kind, rule::sgd, rule::adagrad, rule::rowwise_adagrad, rule::adam, rule::ftrl>(be_, table, chosen);
  });
  return made;
}

slices engine_on::backward(pool rule, const stored& table, const batch& bags, const stored& d_out,
                           const gradient_options& options) {
  mirror rows(table);
  mirror gradient(d_out);
  const batch_mirror placed(bags);
  slices found;
  with_floating_format(table.kind, [&]<format Kind>() {
    const auto* const sorted = sort_if_asked(be_, rows.table<Kind>(), placed, options, sorted_);
    gradient.as_gradient<Kind>([&](auto values) {
      const auto made =
          eb::backward(be_, rows.table<Kind>(), placed.bags, values, {options.by_frequency, sorted}, pooling_for(rule));
      finish(be_);
      found = {download(be_, made.ids()), download(be_, made.values()), made.dense_rows()};
    });
  });
  return found;
}

grid engine_on::weight_gradient(pool rule, const stored& table, const batch& bags, const stored& d_out) {
  mirror rows(table);
  mirror gradient(d_out);
  const batch_mirror placed(bags);
  auto d_weights = upload(std::vector<float>(bags.ids.size(), NAN));
  with_format<format::f32, format::f64, format::q4>(table.kind, [&]<format Kind>() {
    eb::weight_gradient(be_, rows.table<Kind>(), placed.bags, gradient.matrix<arithmetic_for<Kind>>(), d_weights,
                        pooling_for(rule));
  });
  return as_row(download(be_, d_weights));
}

void engine_on::renorm(stored& table, const batch& bags, double max_norm, double norm_type) {
  mirror rows(table);
  const batch_mirror placed(bags);
  rows.written_by(be_, table, [&] {
    with_format<format::f32, format::f16>(
        table.kind, [&]<format Kind>() { eb::renorm(be_, rows.table<Kind>(), placed.bags, {max_norm, norm_type}); });
  });
}

void engine_on::segment_reduce_backward(pool rule, const stored& values, const id_list& segment_ids,
                                        const stored& d_out, stored& d_values) {
  mirror rows(values);
  mirror gradient(d_out);
  mirror results(d_values);
  const auto ids = upload(segment_ids);
  results.written_by(be_, d_values, [&] {
    eb::segment_reduce_backward(be_, rows.matrix<format::f32>(), ids, gradient.matrix<format::f32>(),
                                results.matrix<format::f32>(), {}, pooling_for(rule));
  });
}

}  // namespace test::inline EMBEDBAG_TEST_BUILD
