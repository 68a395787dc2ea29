// The implementation of a follower: which of a folder's files to load next, and what to say about the others.
#pragma once

#include <embedbag/live/folder_files.hpp>
#include <embedbag/live/follower.hpp>
#include <embedbag/live/refused_files.hpp>
#include <embedbag/live/served_model.hpp>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class folder_reader final : public follower_state {
 public:
  folder_reader(const std::filesystem::path& folder, bool converts)
      : folder_(fixed_folder(folder)), converts_(converts) {}

  /// Returns null if there is no usable snapshot, and then `first_report` says why.
  owned<served_state> start(backend::host& cpu, const layout_finder& choose) {
    owned<served_state> model;
    const auto make = [&](const tensor_file& file) {
      const schema described = schema_of_snapshot(file);
      owned<served_state> made(new served_model(described, choose(layout_of_file(file, described))));
      load(cpu, file, *made.get());
      model = std::move(made);
    };
    if (begin_round()) {
      for (auto file = files_.rbegin(); file != files_.rend() && model.get() == nullptr; ++file) {
        if (file->is_snapshot) attempt(*file, make);
      }
      model.get() != nullptr ? advance(cpu, *model.get()) : note_missing_snapshot();
    }
    first_report = end_round(model.get());
    return model;
  }

  follow_report catch_up(backend::host& cpu, served_state& model) override {
    model.require_no_pin("catch_up");
    const std::scoped_lock one_at_a_time(mutex_);
    const bool is_listed = begin_round();
    note_if_held(model.finish(reader_wait::limited));
    if (is_listed) advance(cpu, model);
    return end_round(&model);
  }

 private:
  static version_mark mark_of(const served_state& model) { return (*served_state::hold(model)).mark; }

  bool begin_round() {
    report_ = {};
    is_held_ = false;
    refused_.start_round();
    const status listed = list_published(folder_, files_);
    if (!listed.ok()) note(follow_errc::missing_folder, folder_, {listed.message()});
    return listed.ok();
  }

  /// Deltas come before the snapshots of the same run, since they cost less.
  void advance(backend::host& cpu, served_state& model) {
    // If the program has loaded another model by hand, the run's snapshots are all new again.
    if (mark_of(model).sequence != sequence_) run_ = {};
    const bool is_run_gone = !has_run(files_, run_);
    // In a folder that was emptied, a trainer whose clock is behind gives its run a lower number.
    load_newest(cpu, model,
                [&](const folder_file& file) { return file.run > run_ || (is_run_gone && !is_superseded(file.run)); });
    do {
      apply_deltas(cpu, model);
    } while (load_newest(
        cpu, model, [&](const folder_file& file) { return file.run == run_ && file.version > mark_of(model).number; }));

    for (const folder_file& file : files_) {
      if (file.run < run_ && !is_run_gone) supersede(file.run, file.version);
    }
    if (!files_.empty() && files_.back() < folder_file{run_, mark_of(model).number, false}) {
      note(follow_errc::older_folder, folder_,
           {"the newest file in ", text_of(folder_), " is ", files_.back().name(), ", which is older than version ",
            mark_of(model).number, " of run ", run_.number, ": publish again, or make a new follower to go back"});
    }
    report_.is_current =
        !is_held_ && !files_.empty() && files_.back().run == run_ && files_.back().version == mark_of(model).number;
    note_missing_snapshot();
  }

  void supersede(const run_id& run, std::int64_t version) { superseded_[run] = larger(superseded_[run], version); }

  /// An older run counts again once it has gone further, as when a second trainer was stopped and its files removed.
  bool is_superseded(const run_id& run) const {
    const auto known = superseded_.find(run);
    return known != superseded_.end() && std::none_of(files_.begin(), files_.end(), [&](const folder_file& file) {
             return file.run == run && file.version > known->second;
           });
  }

  template <std::predicate<const folder_file&> Wanted>
  bool load_newest(backend::host& cpu, served_state& model, const Wanted& is_wanted) {
    const run_id before = run_;
    const std::int64_t version_before = mark_of(model).number;
    const bool loaded = std::any_of(files_.rbegin(), files_.rend(), [&](const folder_file& file) {
      return file.is_snapshot && is_wanted(file) &&
             attempt(file, [&](const tensor_file& snapshot) { load(cpu, snapshot, model); });
    });
    if (run_ > before) supersede(before, version_before);
    if (run_ != before) report_.new_run = true;
    return loaded;
  }

  void load(backend::host& cpu, const tensor_file& snapshot, served_state& model) {
    const schema found = schema_of_snapshot(snapshot);
    cause_ = follow_errc::other_schema;
    require_same_schema(snapshot, found, model.described);
    cause_.reset();
    note_if_held(model.load_snapshot(cpu, snapshot, converts_, reader_wait::limited));
    report_.loaded_snapshot = true;
    note_layout(snapshot, model);
  }

  /// It stops at the last version that was listed, so that a fast trainer cannot keep it for ever.
  void apply_deltas(backend::host& cpu, served_state& model) {
    const auto apply = [&](const tensor_file& delta) {
      note_if_held(model.apply_delta(cpu, delta, converts_, reader_wait::limited));
      ++report_.deltas_applied;
      note_layout(delta, model);
    };
    const auto last = std::find_if(files_.rbegin(), files_.rend(), [&](const auto& file) { return file.run == run_; });
    while (last != files_.rend() && mark_of(model).number < last->version) {
      const folder_file next = {run_, mark_of(model).number + 1, false};
      // A listing can miss a file that arrives while it is made, so it is not asked.
      if (std::error_code problem; !std::filesystem::exists(folder_ / next.name(), problem) && !problem)
        return note(follow_errc::missing_delta, folder_ / next.name(), {text_of(folder_ / next.name()), " is missing"});
      if (!attempt(next, apply)) return;
    }
  }

  /// Calls use() with the open file. Returns whether that succeeded, and otherwise reports why not.
  template <std::invocable<const tensor_file&> Use>
  bool attempt(const folder_file& listed, const Use& use) {
    const std::filesystem::path path = folder_ / listed.name();
    if (is_held_ || refused_.was_refused_this_round(path)) return false;
    std::optional<follow_problem> problem = refused_.attempt(path, [&]() -> std::optional<follow_problem> {
      cause_.reset();
      const status outcome = outcome_of([&] {
        const tensor_file file(path);
        const publication found = read_publication(file);
        if (found != publication{listed.is_snapshot, listed.run == run_ ? sequence_ : found.sequence, listed.version})
          internals(file).refuse(errc::bad_file, {"it holds another version or model than its name says"});
        // Damage to this one key would otherwise turn off every check.
        if (!internals(file).index.metadata(checksum_field, ""))
          internals(file).refuse(errc::bad_file, {"it has lost its checksum"});
        use(file);
        run_ = listed.run;
        sequence_ = found.sequence;
      });
      if (outcome.ok()) return std::nullopt;
      const bool is_damaged = outcome.code() == errc::bad_file || outcome.code() == errc::bad_shape;
      const bool names_file = std::string_view(outcome.message()).find(listed.name()) != std::string_view::npos;
      return follow_problem{cause_.value_or(is_damaged ? follow_errc::damaged_file : follow_errc::unusable_file),
                            text_of(path), in_file(names_file ? "" : text_of(path), outcome).message()};
    });
    if (problem) report_.problems.push_back(*problem);
    return !problem;
  }

  void note(follow_errc code, const std::filesystem::path& path, message_parts words) {
    report_.problems.push_back({code, text_of(path), status(errc::io, words).message()});
  }

  /// Nothing more can be loaded until the last write is complete.
  void note_if_held(bool is_write_complete) {
    is_held_ = !is_write_complete;
    if (!is_held_) return;
    note(follow_errc::held_by_pin, folder_,
         {"a pin or a call has kept an earlier version for over a second, and nothing more is loaded until it ends"});
  }

  void note_layout(const tensor_file& file, const served_state& model) {
    const std::string_view stored = layout_of_file(file, model.described);
    if (!stored.empty() && stored != model.layout.name) report_.converted = true;
  }

  void note_missing_snapshot() {
    if (files_.empty())
      return note(follow_errc::missing_snapshot, folder_, {text_of(folder_), " has no files from a publisher"});
    const run_id newest = files_.back().run;
    const auto starts_it = [&](const folder_file& file) { return file.run == newest && file.is_snapshot; };
    if (newest != run_ && std::none_of(files_.begin(), files_.end(), starts_it))
      note(follow_errc::missing_snapshot, folder_, {text_of(folder_), " has no snapshot of run ", newest.number});
  }

  follow_report end_round(const served_state* model) {
    std::string& text = report_.message;
    text = "no snapshot can be loaded";
    if (model != nullptr) {
      const version_mark mark = mark_of(*model);
      report_.sequence = mark.sequence;
      report_.version = mark.number;
      text = "serving version " + std::to_string(mark.number) + " of run " + std::to_string(run_.number);
      if (report_.loaded_snapshot)
        text += report_.new_run ? "; loaded the snapshot of a new run" : "; loaded a snapshot";
      if (report_.deltas_applied > 0)
        text +=
            "; applied " + std::to_string(report_.deltas_applied) + (report_.deltas_applied > 1 ? " deltas" : " delta");
      if (report_.converted) text.append("; converted the rows to ").append(model->layout.name);
    }
    for (const follow_problem& problem : report_.problems) text.append("; ").append(problem.message);

    report_.is_news = report_.loaded_snapshot || report_.deltas_applied > 0 || report_.problems != lasting_;
    lasting_ = report_.is_current ? std::vector<follow_problem>() : report_.problems;
    return std::move(report_);
  }

  std::filesystem::path folder_;
  bool converts_;
  std::mutex mutex_;
  run_id run_;
  std::uint64_t sequence_ = 0;                 // of that run
  std::map<run_id, std::int64_t> superseded_;  // older runs, and the last version seen of each
  refused_files refused_;
  std::vector<follow_problem> lasting_;

  // These belong to the round in progress.
  std::vector<folder_file> files_;
  follow_report report_;
  bool is_held_ = false;
  std::optional<follow_errc> cause_;  // of a failure now, where its errc does not tell
};

inline followed_folder follow_folder::run(backend::host& cpu, const std::filesystem::path& folder,
                                          const layout_finder& choose, const follow_options& options) {
  using std::chrono::milliseconds;
  if (options.wait < milliseconds(0)) fail(errc::bad_argument, {"wait must not be negative"});
  owned<folder_reader> reader(new folder_reader(folder, options.convert));
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    owned<served_state> model = reader->start(cpu, choose);
    if (model.get() != nullptr) return {std::move(model), owned<follower_state>(reader.release())};
    const milliseconds left =
        options.wait - std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now() - start);
    if (left <= milliseconds(0)) {
      fail(errc::io, {reader->first_report.message,
                      options.wait == milliseconds(0) ? ". To wait for the trainer, set the option `wait`" : ""});
    }
    std::this_thread::sleep_for((std::min)(left, milliseconds(20)));
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
