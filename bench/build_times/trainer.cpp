// A mixed collection's lookup and an Adam step: the file whose compile time is reported.
#include <embedbag/embedbag.hpp>

#include <array>
#include <cstdint>
#include <vector>

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::mixed_collection<eb::layout::f32> model(
      {{.name = "hours", .rows = 24, .dim = 4},
       {.name = "ads", .rows = 1000, .dim = 16, .dynamic = eb::dynamic_options{}}},
      {{.name = "hour", .table = "hours"}, {.name = "ad", .table = "ads"}});
  eb::optimizer::adam adam(model, {.learning_rate = 0.01});
  const std::vector<std::int64_t> ids{23, -77};
  const auto batch = eb::fixed_bags(ids, 1);
  eb::matrix<float> out(1, model.schema().total_width());
  eb::lookup_or_insert(cpu, model, batch, out);
  eb::backward_update(cpu, adam, model, batch, out);

#ifdef MORE_SPELLINGS  // The same step, with five other types of batch or output.
  const auto step = [&](const auto& bags, auto&& pooled) {
    eb::lookup_or_insert(cpu, model, bags, pooled);
    eb::backward_update(cpu, adam, model, bags, pooled);
  };
  const std::vector<int> narrow{23, 77};
  const std::vector<int> offsets{0, 1, 2};
  std::vector<float> flat(20);
  eb::matrix<eb::bfloat16> halves(1, 20);
  step(eb::bags(narrow, offsets), out);
  step(std::vector{eb::fixed_bags(narrow, 2), eb::fixed_bags(narrow, 2)}, out);
  step(std::array{eb::fixed_bags(ids, 2), eb::fixed_bags(ids, 2)}, out.view());
  step(batch, eb::matrix_view<float>(flat.data(), 1, 20));
  step(batch, halves);
#endif
}
