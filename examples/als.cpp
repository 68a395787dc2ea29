// A recommender by alternating least squares: a table of users and a table of items, each solved in turn for the other.
#include <embedbag/als.hpp>

#include <cstdint>
#include <iterator>

#include "common/command_line.hpp"
#include "recommender/item_bags.hpp"
#include "recommender/report.hpp"

namespace eb = embedbag;

namespace example {
namespace {

constexpr std::int64_t factors = 64;
constexpr int epochs = 12;
constexpr eb::als::objective objective{.regularization = 0.01, .unobserved_weight = 0.1, .frequency_exponent = 1};

void recommend(const arguments& args) {
  const interactions data = load_interactions(args.file);
  const split parts = hold_out_every_fifth(data);
  eb::thread_pool pool;
  eb::backend::host cpu({.executor = pool, .recorder = args.recorder});
  print_summary(data, eb::name(cpu.isa()));

  const item_bags training = one_bag_each(parts.training);
  const eb::bags batch(training.ids, training.offsets);
  eb::table<eb::layout::f32> users(batch.size(), factors);
  eb::table<eb::layout::f32> items(std::ssize(data.item_names), factors);
  const auto show_progress = [&](const eb::als::progress& reached) {
    print_epoch(static_cast<int>(reached.epoch), epochs, reached.loss / static_cast<double>(batch.id_count()));
    return true;
  };
  eb::als::fit(cpu, eb::als::conjugate_gradient{}, batch, users, items,
               {.objective = objective, .epochs = epochs, .on_epoch = show_progress});

  const eb::trace_scope scope(cpu, "evaluate");
  print_results(data, parts, dot_product_scorer(users, items));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const char* usage =
      "usage: als [FILE] [--trace FILE]\n"
      "Factorises FILE, whose first two columns are a user and an item, or else made-up data.";
  return example::run_main(argc, argv, usage, example::recommend);
}
