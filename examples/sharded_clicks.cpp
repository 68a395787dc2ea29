// The click model of clicks.cpp, with its tables spread over the ranks of mpirun. Each rank takes a share of every
// batch, so the batches, and the AUC, are the same for any number of ranks.
#include <embedbag/embedbag.hpp>
#include <embedbag/mpi.hpp>
#include <embedbag/sharding.hpp>

#include <algorithm>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "click_model/auc.hpp"
#include "click_model/click_log.hpp"
#include "click_model/factorisation_machine.hpp"
#include "common/command_line.hpp"

namespace eb = embedbag;

namespace example {
namespace {

using sharded_model = eb::sharded_collection<eb::layout::f32, eb::mpi_communicator>;

constexpr const char* usage =
    "usage: mpirun -n P sharded_clicks [FILE] [--label COLUMN] [--dynamic] [--trace FILE]\n"
    "Trains as `clicks` does, with the tables sharded over P ranks. Every rank reads FILE; rank 0 is traced.";

/// Calls function(first, count) with this rank's share, perhaps empty, of each batch of the samples [begin, end).
template <class Function>
void for_each_share(const sharded_model& model, std::size_t begin, std::size_t end, const Function& function) {
  for (std::size_t first = begin; first < end; first += click_batch_size) {
    const std::size_t count = std::min(click_batch_size, end - first);
    const auto cut = [&](int rank) {
      return count * static_cast<std::size_t>(rank) / static_cast<std::size_t>(model.rank_count());
    };
    function(first + cut(model.rank()), cut(model.rank() + 1) - cut(model.rank()));
  }
}

void train(eb::backend::host& cpu, sharded_model& model, const click_log& log) {
  eb::initialize(cpu, model);
  eb::optimizer::adagrad adagrad(model, {.learning_rate = click_learning_rate});
  for_each_share(model, 0, log.training_size(), [&](std::size_t first, std::size_t count) {
    const std::vector<std::int64_t> keys = batch_keys(log, first, count);
    const eb::bags batch = eb::fixed_bags(keys, 1);
    eb::matrix<float> rows(static_cast<std::int64_t>(count), model.schema().total_width());
    eb::lookup_or_insert(cpu, model, batch, rows);
    replace_by_gradient(rows, log, first);
    eb::backward_update(cpu, adagrad, model, batch, rows);
  });
}

double test_auc(eb::backend::host& cpu, eb::mpi_communicator& ranks, const sharded_model& model, const click_log& log,
                std::optional<std::int64_t> padding) {
  std::vector<float> scores(log.size() - log.training_size());
  for_each_share(model, log.training_size(), log.size(), [&](std::size_t first, std::size_t count) {
    const std::vector<std::int64_t> keys = batch_keys(log, first, count);
    eb::matrix<float> rows(static_cast<std::int64_t>(count), model.schema().total_width());
    eb::lookup(cpu, model, eb::fixed_bags(keys, 1, {.padding_id = padding}), rows);
    for (std::size_t sample = 0; sample < count; ++sample) {
      scores[first + sample - log.training_size()] = click_score(rows.row(static_cast<std::int64_t>(sample)));
    }
  });
  eb::all_reduce(cpu, ranks, scores);
  std::vector<prediction> predictions(scores.size());
  for (std::size_t i = 0; i < scores.size(); ++i) predictions[i] = {scores[i], log.clicked[log.training_size() + i]};
  return auc(predictions);
}

void sharded_clicks(eb::mpi_communicator& ranks, const arguments& args) {
  const bool leads = ranks.rank() == 0;
  click_log log =
      args.file ? read_click_log(delimited_file::open(*args.file), args.text("--label")) : planted_click_log();
  if (leads) std::puts(log.source.c_str());
  const bool dynamic = args.switches.contains("--dynamic");
  const eb::schema schema = dynamic ? raw_key_schema(log) : number_keys(log);

  // Adagrad doubles the bytes of a value. Hardly anything is replicated, so that even a small log is spread out.
  const std::vector<std::int64_t> memory(static_cast<std::size_t>(ranks.size()), std::int64_t{8} << 30);
  const eb::sharding_plan plan =
      eb::plan_shards(schema, {.memory = memory, .bytes_per_value = 8, .replicate_up_to = 500});
  if (leads) std::fputs(to_string(plan).c_str(), stdout);

  eb::trace_recorder recorder;
  eb::backend::host cpu({.recorder = args.trace_file ? eb::recorder_ref(recorder) : eb::recorder_ref()});
  sharded_model model(cpu, ranks, schema, plan);
  train(cpu, model, log);
  const double area = test_auc(cpu, ranks, model, log, dynamic ? std::nullopt : std::optional(unknown_id));
  const std::vector<eb::shard_traffic> traffic = eb::gather_traffic(cpu, model);
  if (!leads) return;

  for (std::size_t rank = 0; traffic.size() > 1 && rank < traffic.size(); ++rank) {
    std::printf("rank %zu served %" PRId64 " ids and sent %" PRId64 " bytes\n", rank, traffic[rank].ids_served,
                traffic[rank].bytes_sent);
  }
  std::printf("auc %.4f\n", area);
  if (args.trace_file) {
    std::fputs(recorder.summary().c_str(), stdout);
    recorder.save_chrome_trace(*args.trace_file);
  }
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    eb::mpi_communicator ranks(MPI_COMM_WORLD);
    const auto words = std::span(argv, static_cast<std::size_t>(argc)).subspan(1);
    const example::arguments args =
        example::parse_arguments(words, example::usage, {.switches = {"--dynamic"}, .file_options = {"--label"}});
    if (!args.wants_help) {
      example::sharded_clicks(ranks, args);
    } else if (ranks.rank() == 0) {
      std::puts(example::usage);
    }
  } catch (const std::exception& error) {
    // The library's errors are thrown on all ranks, but reading the file may have failed on this one alone.
    std::fprintf(stderr, "error: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
