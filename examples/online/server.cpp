// Follows the folder that online_trainer publishes into, and meanwhile scores the held-out ads on several threads.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "online/answers.hpp"
#include "online/folder.hpp"

namespace eb = embedbag;

namespace example {
namespace {

using replica = eb::replica<served_layout>;
using clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds poll_time(10);
constexpr std::chrono::milliseconds report_time(250);

/// Answers every `step`-th of the held-out samples, one request at a time.
void answer(const replica& model, const click_log& log, std::size_t first, std::size_t step, answer_sheet& answers) {
  eb::backend::host cpu;  // each thread has its own
  eb::matrix<float> rows(1, model.schema().total_width());
  for (std::size_t sample = log.training_size() + first; sample < log.size(); sample += step) {
    const std::vector<std::int64_t> keys = batch_keys(log, sample, 1);
    const clock::time_point start = clock::now();
    eb::lookup(cpu, model, eb::fixed_bags(keys, 1), rows);
    const float score = click_score(rows.row(0));
    answers.add(sample, {score, log.clicked[sample]},
                std::chrono::duration<double, std::micro>(clock::now() - start).count());
  }
}

/// Returns what `step` does, or false if a file was missing, damaged or out of order. Each new complaint is printed.
template <class Step>
bool attempt(std::string& complaint, const Step& step) {
  try {
    return step();
  } catch (const eb::error& refused) {
    if (std::exchange(complaint, refused.what()) != refused.what()) std::printf("will try again: %s\n", refused.what());
    return false;
  }
}

class follower {
 public:
  follower(eb::backend::host& cpu, const live_folder& folder) : cpu_(cpu), folder_(folder) {}

  replica first_model() {
    std::optional<replica> model;
    const auto load = [&] {
      model.emplace(cpu_, eb::tensor_file(folder_.snapshot()));
      return true;
    };
    while (!attempt(snapshot_complaint_, load)) std::this_thread::sleep_for(poll_time);
    return std::move(model).value();
  }

  /// Takes the next delta, or else a snapshot that is newer or of another run. Returns whether the trainer has
  /// finished.
  bool follow(replica& model) {
    if (attempt(delta_complaint_, [&] { return take_delta(model); })) return has_finished_;
    attempt(snapshot_complaint_, [&] { return take_snapshot(model); });
    std::this_thread::sleep_for(poll_time);
    return has_finished_;
  }

 private:
  bool take_delta(replica& model) {
    const eb::publication next = {.sequence = model.sequence(), .version = model.version() + 1};
    if (std::error_code ignored; !std::filesystem::exists(folder_.delta(next.version), ignored)) return false;
    const eb::tensor_file delta(folder_.delta(next.version));
    if (eb::read_publication(delta) != next) return false;
    eb::apply_delta(cpu_, delta, model);
    has_finished_ = delta.metadata().contains(finished_key);
    return true;
  }

  bool take_snapshot(replica& model) {
    const eb::tensor_file snapshot(folder_.snapshot());
    const eb::publication found = eb::read_publication(snapshot);
    const bool is_new_run = found.sequence != model.sequence();
    if (is_new_run || found.version > model.version()) {
      eb::load_snapshot(cpu_, snapshot, model);
      std::puts(is_new_run ? "the trainer has started again" : "caught up from a snapshot");
    }
    has_finished_ = snapshot.metadata().contains(finished_key);
    return true;
  }

  eb::backend::host& cpu_;
  const live_folder& folder_;
  std::string delta_complaint_;
  std::string snapshot_complaint_;
  bool has_finished_ = false;
};

void serve(const arguments& args) {
  const live_folder folder(args);
  const auto threads = static_cast<std::size_t>(args.positive("--threads", 2, 1024));
  const click_log log = log_from(args);
  eb::backend::host cpu({.recorder = args.recorder});
  follower trainer(cpu, folder);
  replica model = trainer.first_model();
  if (model.schema().features() != raw_key_schema(log).features())
    throw std::runtime_error("the model in " + folder.path().string() + " was trained on other columns");

  answer_sheet answers;
  {
    std::vector<std::jthread> readers;
    readers.reserve(threads);
    for (std::size_t thread = 0; thread < threads; ++thread) {
      readers.emplace_back([&, thread](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(poll_time))
          answer(model, log, thread, threads, answers);
      });
    }
    for (clock::time_point reported = clock::now(); !trainer.follow(model);) {
      if (clock::now() - reported < report_time) continue;
      answers.report(model.version());
      reported = clock::now();
    }
  }
  answer(model, log, 0, 1, answers);
  answers.report(model.version());
  print_digest(cpu, model, log);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const char* usage =
      "usage: online_server [FILE] --folder FOLDER [--label COLUMN] [--threads N] [--trace FILE]\n"
      "Follows what online_trainer publishes into FOLDER until that has finished, and scores the last 20% of FILE\n"
      "over and over, on N threads (2).";
  return example::run_main(argc, argv, usage, example::serve,
                           {.options = {"--folder", "--threads"}, .file_options = {"--label"}});
}
