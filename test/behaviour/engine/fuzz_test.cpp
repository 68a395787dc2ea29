// Random calls on one table, valid and not, against the reference.
#include <cmath>
#include <cstdint>
#include <optional>

#include "support/fuzz.hpp"
#include "support/sweep.hpp"

namespace test {
namespace {

struct refusal {
  errc code;
  std::int64_t position = -1;
};

class fuzz_case {
 public:
  explicit fuzz_case(std::uint64_t seed)
      : draw_(seed),
        on_(*draw_.one_of(engines())),
        pool_(draw_.one_of(every_pool)),
        rows_(1 + draw_.below(draw_.one_in(4) ? 300 : 8)),
        dim_(draw_.below(draw_.one_in(8) ? 140 : 20)) {
    bags_ =
        any_batch(draw_, pool_, rows_, draw_.below(draw_.one_in(20) ? 100 : 6), draw_.below(draw_.one_in(20) ? 70 : 5));
    if (bags_.given_as == form::offsets && bags_.size() > 1 && draw_.one_in(4)) {
      bags_.offsets.erase(draw_.one_in(2) ? bags_.offsets.begin() : bags_.offsets.end() - 1);
    }
    if (draw_.one_in(3)) damage();
  }

  void run() {
    constexpr std::array calls{&fuzz_case::lookup,          &fuzz_case::lookup, &fuzz_case::backward,
                               &fuzz_case::backward_update, &fuzz_case::update, &fuzz_case::weight_gradient,
                               &fuzz_case::segment_reduce,  &fuzz_case::renorm, &fuzz_case::assign_rows,
                               &fuzz_case::convert};
    INFO(text(name(pool_), " on ", on_.name(), ", ", rows_, " by ", dim_));
    (this->*draw_.one_of(calls))();
  }

 private:
  // Makes one change that may or may not leave the batch valid, and works out which.
  void damage() {
    const std::int64_t ids = count(bags_.ids);
    const std::int64_t how = draw_.below(8);
    if (how < 3 && ids > 0) {
      bags_.id_type = integer::int64;
      for (int i = 0; i < 2; ++i) {
        at(bags_.ids, draw_.below(ids)) = draw_.one_of<std::int64_t>({-1, rows_, 1LL << 32, INT64_MIN, INT64_MAX});
      }
    } else if (how < 6) {
      bags_.given_as = form::offsets;
      const std::int64_t wild = bags_.offset_type == integer::int64 ? draw_.one_of({INT64_MIN, INT64_MAX}) : INT32_MAX;
      at(bags_.offsets, draw_.below(count(bags_.offsets))) = draw_.one_in(4) ? wild : draw_.below(ids + 3) - 1;
    } else if (how == 6 && !picks(pool_)) {
      bags_.weights = draw_.weights(ids + 1);
      refusal_ = refusal{errc::bad_shape};
      return;
    }
    for (std::int64_t p = 0; p < count(bags_.offsets) && !refusal_; ++p) {
      const std::int64_t offset = at(bags_.offsets, p);
      if (offset < (p > 0 ? at(bags_.offsets, p - 1) : 0) || offset > ids) refusal_ = refusal{errc::bad_offsets, p};
    }
    if (refusal_ || bags_.skip_bad_ids) return;
    if (const id_list bad = reference::bad_positions(bags_, rows_); !bad.empty())
      refusal_ = refusal{errc::bad_id, bad[0]};
  }

  // For the calls that take bare ids in place of the batch.
  id_list bare_ids() {
    id_list ids = draw_.ids(draw_.below(40), rows_);
    refusal_.reset();
    if (!ids.empty() && draw_.one_in(4)) {
      refusal_ = refusal{errc::bad_id, draw_.below(count(ids))};
      at(ids, refusal_->position) = ids.back() = draw_.one_of<std::int64_t>({-1, rows_, 1LL << 32, INT64_MIN});
    }
    return ids;
  }

  stored any_table(format kind) { return {draw_.values(rows_, dim_), kind, any_placement(draw_)}; }

  // An output or its gradient, now and then of the wrong shape.
  stored any_matrix(format kind) {
    std::int64_t rows = bags_.output_rows(pool_);
    std::int64_t cols = dim_;
    if (!refusal_ && draw_.one_in(20)) {
      ++(draw_.one_in(2) ? rows : cols);
      refusal_ = refusal{errc::bad_shape};
    }
    return {draw_.values(rows, cols), kind, any_placement(draw_)};
  }

  bool accepted(const std::function<void()>& call) {
    const embedbag::status outcome = outcome_of(call);
    if (refusal_) {
      REQUIRE(refused(outcome, refusal_->code, {}, refusal_->position));
    } else {
      REQUIRE(verdict{outcome.message()});
    }
    return !refusal_;
  }

  void lookup() {
    const stored table = any_table(draw_.one_of(every_format));
    stored out = any_matrix(any_output(draw_, table.kind));
    if (accepted([&] { on_.lookup(pool_, table, bags_, out); })) {
      REQUIRE(near(out.values(), reference::lookup(pool_, table.values(), bags_), tolerance(out.kind)));
    }
    REQUIRE(out.gaps_intact());
  }

  void backward() {
    const stored table = any_table(draw_.one_of(floating_formats));
    const stored d_out = any_matrix(any_gradient(draw_, table.kind));
    const gradient_options options{.by_frequency = draw_.one_in(4), .sort_ahead = draw_.one_in(4)};
    slices got;
    if (!accepted([&] { got = on_.backward(pool_, table, bags_, d_out, options); })) return;
    REQUIRE(near(got, reference::backward(pool_, table.values(), bags_, d_out.values(), options.by_frequency), 1e-4));
  }

  void weight_gradient() {
    if (picks(pool_)) pool_ = pool::mean;
    const stored table = any_table(format::f32);
    const stored d_out = any_matrix(any_gradient(draw_, table.kind));
    grid got;
    if (!accepted([&] { got = on_.weight_gradient(pool_, table, bags_, d_out); })) return;
    REQUIRE(near(got, reference::weight_gradient(pool_, table.values(), bags_, d_out.values()), 1e-4));
  }

  void train(const stored& table, const std::function<void(trainer&)>& step, const std::function<slices()>& gradient) {
    settings chosen{.epsilon = 0.25};
    do chosen.kind = draw_.one_of(every_rule);
    while (!can_train(table.kind, chosen.kind));
    const auto model = on_.train(table, chosen);
    const grid state = model->state();
    if (accepted([&] { step(*model); })) {
      grid wanted = table.values();
      reference::optimizer(wanted, chosen).update(wanted, gradient());
      REQUIRE(near(model->table().values(), wanted, std::fmax(tolerance(table.kind), 1e-4)));
      REQUIRE((model->step() == 1 && model->table().gaps_intact()));
    } else {
      REQUIRE((model->step() == 0 && model->table() == table && equal(model->state(), state)));
    }
  }

  void backward_update() {
    const stored table = any_table(draw_.one_in(2) ? format::f32 : draw_.one_of(floating_formats));
    const stored d_out = any_matrix(any_gradient(draw_, table.kind));
    const gradient_options options{.refuse_non_finite = draw_.one_in(4), .sort_ahead = draw_.one_in(4)};
    train(
        table, [&](trainer& model) { model.backward_update(pool_, bags_, d_out, options); },
        [&] { return reference::backward(pool_, table.values(), bags_, d_out.values()); });
  }

  void update() {
    const stored table = any_table(draw_.one_in(2) ? format::f32 : draw_.one_of(floating_formats));
    const id_list ids = bare_ids();
    const slices gradient{ids, draw_.values(count(ids), dim_), rows_};
    train(table, [&](trainer& model) { model.update(gradient); }, [&] { return reference::coalesce(gradient); });
  }

  void renorm() {
    const stored before = any_table(format::f32);
    const double p = draw_.one_of({1.0, 2.0, 2.5, HUGE_VAL});
    stored table = before;
    if (accepted([&] { on_.renorm(table, bags_, 0.9, p); })) {
      REQUIRE(near(table.values(), reference::renorm(before.values(), bags_, 0.9, p)));
    } else {
      REQUIRE(table == before);
    }
  }

  void segment_reduce() {
    if (pool_ == pool::none) pool_ = pool::sum;
    const id_list ids = bare_ids();
    const stored values(draw_.values(count(ids), dim_), format::f32, any_placement(draw_));
    stored out(format::f32, rows_, dim_, any_placement(draw_));
    if (!accepted([&] { on_.segment_reduce(pool_, values, ids, out); })) return;
    const batch segments = reference::segments(ids, rows_);
    REQUIRE(near(out.values(), reference::lookup(pool_, values.values(), segments)));
    stored d_values(format::f32, count(ids), dim_, any_placement(draw_));
    on_.segment_reduce_backward(pool_, values, ids, out, d_values);
    REQUIRE(
        near(d_values.values(), reference::dense(reference::backward(pool_, values.values(), segments, out.values()))));
  }

  void convert() {
    const format kind = draw_.one_of(every_format);
    grid values = draw_.values(rows_, dim_);
    refusal_.reset();
    if (quantised(kind) && dim_ > 0 && draw_.one_in(4)) {
      refusal_ = refusal{errc::bad_value, draw_.below(rows_)};
      values(refusal_->position, draw_.below(dim_)) = draw_.one_of<double>({NAN, HUGE_VAL, -HUGE_VAL});
    }
    const placement where = any_placement(draw_);
    stored got(kind, rows_, dim_, where);
    if (accepted([&] { on_.convert(stored(values, format::f32, any_placement(draw_)), got); })) {
      REQUIRE(got == stored(values, kind, where));
    }
  }

  void assign_rows() {
    const id_list ids = bare_ids();
    const grid values = draw_.values(count(ids), dim_);
    grid wanted = draw_.values(rows_, dim_);
    const placement where = any_placement(draw_);
    stored table(wanted, draw_.one_of(assignable_formats), where);
    if (accepted([&] { on_.assign_rows(table, ids, stored(values, arithmetic(table.kind))); })) {
      for (std::int64_t i = 0; i < count(values.values); ++i)
        wanted(at(ids, i / dim_), i % dim_) = at(values.values, i);
    }
    REQUIRE(table == stored(wanted, table.kind, where));
  }

  random draw_;
  engine& on_;
  pool pool_;
  std::int64_t rows_;
  std::int64_t dim_;
  batch bags_;
  std::optional<refusal> refusal_;
};

}  // namespace

TEST_CASE("random calls do what the reference does, or are refused as they should be", "[fuzz]") {
  for_each_seed(1, [](std::uint64_t seed) { fuzz_case(seed).run(); });
}

}  // namespace test
