// The trainer for the servers in this folder. For what its folder had, and then for each version, it prints C++'s
// answer to the request "3 -7", in the form of serve.c.
#include <embedbag/io.hpp>

#include <array>
#include <cinttypes>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <optional>

#include "common/command_line.hpp"

namespace {

namespace eb = embedbag;
using q8 = eb::layout::q8;
using sample = std::array<std::int64_t, 2>;

double logit_of(const eb::matrix<float>& row, const float* dense) {
  double logit = 0;
  for (int i = 0; i < 12; ++i) logit += double{row(0, i)} * dense[i];
  return logit;
}

void print_answer(eb::backend::host& cpu, const eb::follower<q8>& served) {
  const sample ids = {3, -7};
  const auto pinned = served.pin();
  eb::matrix<float> row(1, 12);
  eb::matrix<float> scores(1, 3);
  std::array<std::int64_t, 3> best = {};
  eb::lookup(cpu, pinned, eb::fixed_bags(ids, 1), row);
  eb::top_k(cpu, eb::matrix_view<const float>(row.data() + 4, 1, 8), pinned.table("ads"), best, scores);
  std::printf("%" PRIu64 " %" PRId64 " %.12f %" PRId64 " %" PRId64 " %" PRId64 "\n", pinned.sequence(),
              pinned.version(), logit_of(row, pinned.tensor<float>("dense").values().data()), best[0], best[1],
              best[2]);
  std::fflush(stdout);
}

void train(const example::arguments& args) {
  const std::filesystem::path folder = args.file.value_or("live");
  eb::backend::host cpu({.recorder = args.recorder});
  std::optional<eb::follower<q8>> served;
  if (std::filesystem::exists(folder)) print_answer(cpu, served.emplace(cpu, folder));

  eb::mixed_collection<eb::layout::f32> model(
      {{.name = "hours", .rows = 24, .dim = 4, .initializer = eb::normal{}},
       {.name = "ads", .rows = 1'000'000, .dim = 8, .initializer = eb::normal{}, .dynamic = eb::dynamic_options{}}},
      {{.name = "hour", .table = "hours"}, {.name = "ad", .table = "ads"}});
  eb::initialize(cpu, model);
  constexpr float rate = 0.01F;
  eb::optimizer::sgd sgd(model, {.learning_rate = rate});
  std::array<float, 12> dense = {};
  eb::publisher<q8> publisher(folder, {.deltas_per_snapshot = 10, .deltas_kept = 3});

  for (sample ids = {}; std::cin >> ids[0] >> ids[1];) {
    eb::matrix<float> row(1, 12);
    eb::matrix<float> d_row(1, 12);
    eb::lookup_or_insert(cpu, model, eb::fixed_bags(ids, 1), row);
    const auto d_logit = static_cast<float>(-1 / (1 + std::exp(logit_of(row, dense.data()))));
    for (int i = 0; float& weight : dense) {
      d_row(0, i) = d_logit * weight;
      weight -= rate * d_logit * row(0, i++);
    }
    eb::backward_update(cpu, sgd, model, eb::fixed_bags(ids, 1), d_row);
    publisher.publish(cpu, model, {.tensors = {{"dense", dense, {12}}}});

    if (!served) served.emplace(cpu, folder);
    served->catch_up(cpu);
    print_answer(cpu, *served);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const char* usage =
      "usage: languages_train [FOLDER] [--trace FILE]\n"
      "Learns from each line 'HOUR AD' of its input as a click, and publishes a version into FOLDER (live).";
  return example::run_main(argc, argv, usage, train);
}
