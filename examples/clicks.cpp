// Predicts clicks on ads with a factorisation machine, whose tables are looked up and updated in one call each.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <vector>

#include "click_model/auc.hpp"
#include "click_model/click_log.hpp"
#include "click_model/factorisation_machine.hpp"
#include "common/command_line.hpp"

namespace eb = embedbag;

namespace example {
namespace {

using static_model = eb::collection<eb::layout::f32>;
using dynamic_model = eb::mixed_collection<eb::layout::f32>;

// The two differ only in this: to train, a dynamic table must first give rows to new keys.
void look_up_to_train(eb::backend::host& cpu, static_model& model, const eb::bags<>& batch, eb::matrix<float>& rows) {
  eb::lookup(cpu, model, batch, rows);
}

void look_up_to_train(eb::backend::host& cpu, dynamic_model& model, const eb::bags<>& batch, eb::matrix<float>& rows) {
  eb::lookup_or_insert(cpu, model, batch, rows);
}

template <eb::model_like Model>
void train(eb::backend::host& cpu, Model& model, const click_log& log) {
  const eb::trace_scope scope(cpu, "train");
  eb::initialize(cpu, model);
  eb::optimizer::adagrad adagrad(model, {.learning_rate = click_learning_rate});
  double loss = 0;
  for (std::size_t first = 0; first < log.training_size(); first += click_batch_size) {
    const std::size_t count = std::min(click_batch_size, log.training_size() - first);
    const std::vector<std::int64_t> keys = batch_keys(log, first, count);
    const eb::bags batch = eb::fixed_bags(keys, 1);
    eb::matrix<float> rows(static_cast<std::int64_t>(count), model.schema().total_width());
    look_up_to_train(cpu, model, batch, rows);
    loss += replace_by_gradient(rows, log, first);
    eb::backward_update(cpu, adagrad, model, batch, rows);
  }
  std::printf("training loss %.4f\n", loss / static_cast<double>(std::max<std::size_t>(log.training_size(), 1)));
}

template <eb::model_like Model>
double test_auc(eb::backend::host& cpu, const Model& model, const click_log& log, std::optional<std::int64_t> padding) {
  const eb::trace_scope scope(cpu, "evaluate");
  std::vector<prediction> predictions;
  for (std::size_t first = log.training_size(); first < log.size(); first += click_batch_size) {
    const std::size_t count = std::min(click_batch_size, log.size() - first);
    const std::vector<std::int64_t> keys = batch_keys(log, first, count);
    eb::matrix<float> rows(static_cast<std::int64_t>(count), model.schema().total_width());
    eb::lookup(cpu, model, eb::fixed_bags(keys, 1, {.padding_id = padding}), rows);
    for (std::size_t sample = 0; sample < count; ++sample) {
      predictions.push_back({click_score(rows.row(static_cast<std::int64_t>(sample))), log.clicked[first + sample]});
    }
  }
  return auc(predictions);
}

void clicks(const arguments& args) {
  click_log log =
      args.file ? read_click_log(delimited_file::open(*args.file), args.text("--label")) : planted_click_log();
  std::puts(log.source.c_str());
  std::printf("%zu samples, %td clicked\n", log.size(), std::count(log.clicked.begin(), log.clicked.end(), true));

  eb::backend::host cpu({.recorder = args.recorder});
  if (args.switches.contains("--dynamic")) {
    dynamic_model model(raw_key_schema(log));
    train(cpu, model, log);
    std::printf("auc %.4f\n", test_auc(cpu, model, log, std::nullopt));
  } else {
    static_model model(number_keys(log));
    train(cpu, model, log);
    std::printf("auc %.4f\n", test_auc(cpu, model, log, unknown_id));
  }
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const char* usage =
      "usage: clicks [FILE] [--label COLUMN] [--dynamic] [--trace FILE]\n"
      "Trains on the first 80% of FILE, or else of made-up data, and tests on the rest. FILE has a header with a\n"
      "'click' or 'label' column, or is a Criteo log (a label, 13 integers, 26 categories).\n"
      "--label COLUMN chooses the label by name, or by number from 1.\n"
      "--dynamic uses the raw hashed values as keys, with no vocabulary pass.";
  return example::run_main(argc, argv, usage, example::clicks,
                           {.switches = {"--dynamic"}, .file_options = {"--label"}});
}
