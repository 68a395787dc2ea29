// Live models through the C interface: versions, pins, and handles that move between threads.
#include <atomic>
#include <thread>

#include "calls.hpp"

namespace test::c {
namespace {

/// Publishes into a folder, with a dense tensor that holds the version.
struct published : trainer {
  scratch_folder folder;
  eb::publisher<f32> publisher{folder.path()};
  id_list versions = {-1};

  published() { publish(); }

  eb::publication publish() {
    step();
    ++versions[0];
    return publisher.publish(cpu, tables, {.tensors = {{"version", versions, {}}}, .metadata = {{"by", "test"}}});
  }

  model follow(const caller& call) const { return call.make(embedbag_follow, folder.path().string().c_str(), nullptr); }
};

std::int64_t dense_version(const caller& call, const model& pinned) {
  return *static_cast<const std::int64_t*>(call.get(embedbag_find_tensor, pinned, "version").data);
}

TEST_CASE("a snapshot takes deltas and snapshots from paths and from bytes") {
  const scratch_folder folder;
  trainer live;
  const std::string path = (folder / "file").string();
  eb::publish_snapshot<f32>(live.cpu, path, live.tables);
  const std::string first = contents_of(path);
  const floats first_answer = live.answer();
  const caller call;
  const model served = GENERATE(true, false) ? call.open(path)
                                             : call.make(embedbag_open_bytes, first.data(), std::ssize(first), nullptr);
  const auto is_at = [&](std::int64_t version, const floats& answer) {
    return call.describe(served).version == version && call.lookup(served, fixed(live.sample, 1), 1) == answer;
  };
  CHECK(call.describe(served).sequence == eb::read_publication(eb::tensor_file(path)).sequence);
  CHECK(is_at(0, first_answer));

  live.step();
  const std::string delta_path = (folder / "delta").string();
  eb::publish_delta<f32>(live.cpu, delta_path, live.tables);
  call.ok(embedbag_apply_delta(call, served.get(), delta_path.c_str()));
  CHECK(call.refused(embedbag_apply_delta(call, served.get(), delta_path.c_str()), EMBEDBAG_BAD_ARGUMENT, "in order"));
  CHECK(is_at(1, live.answer()));

  live.step();
  const auto delta = eb::publish_delta<f32>(live.cpu, live.tables);
  CHECK(embedbag_apply_delta_bytes(call, served.get(), delta.data(), std::ssize(delta) - 1) == EMBEDBAG_BAD_FILE);
  call.ok(embedbag_apply_delta_bytes(call, served.get(), delta.data(), std::ssize(delta)));
  CHECK(is_at(2, live.answer()));

  call.ok(embedbag_load_snapshot_bytes(call, served.get(), first.data(), std::ssize(first)));
  CHECK(is_at(0, first_answer));
  eb::publish_snapshot<f32>(live.cpu, path, live.tables);
  call.ok(embedbag_load_snapshot(call, served.get(), path.c_str()));
  CHECK(is_at(2, live.answer()));
  CHECK(call.refused(embedbag_catch_up(call, served.get(), nullptr), EMBEDBAG_BAD_ARGUMENT, "does not follow"));

  embedbag_open_options options = {};
  options.convert_to = "q8";
  const model small = call.open(path, options);
  live.step();
  eb::publish_delta<f32>(live.cpu, delta_path, live.tables);
  call.ok(embedbag_apply_delta(call, small.get(), delta_path.c_str()));
  CHECK(call.table(small, "ads").layout == std::string("q8"));
  CHECK_THAT(call.lookup(small, fixed(live.sample, 1), 1), Catch::Matchers::Approx(live.answer()).margin(0.02F));
}

TEST_CASE("catching up says what happened, and a damaged file does not stop the serving") {
  published live;
  const caller call;
  const model served = live.follow(call);
  embedbag_progress progress = {};
  live.publish();
  const eb::publication second = live.publish();
  call.ok(embedbag_catch_up(call, served.get(), &progress));
  CHECK((progress.version == 2 && progress.sequence == second.sequence && progress.deltas_applied == 2));
  CHECK((progress.is_current && progress.is_news && !progress.new_run && progress.problem == EMBEDBAG_NO_PROBLEM));

  const floats answer = live.answer();
  live.publish();
  for (const auto& entry : std::filesystem::directory_iterator(live.folder.path()))
    std::filesystem::resize_file(entry.path(), 100);
  call.ok(embedbag_catch_up(call, served.get(), &progress));
  CHECK((progress.version == 2 && !progress.is_current && progress.problem == EMBEDBAG_DAMAGED_FILE));
  CHECK_THAT(progress.message, Catch::Matchers::ContainsSubstring("delta.safetensors"));
  CHECK(call.lookup(served, fixed(live.sample, 1), 1) == answer);

  trainer restarted;
  eb::publisher<q8>(live.folder.path()).publish(restarted.cpu, restarted.tables);
  call.ok(embedbag_catch_up(call, served.get(), &progress));
  CHECK((progress.version == 0 && progress.new_run && progress.loaded_snapshot && progress.converted));
}

TEST_CASE("only the context that holds a pin is refused a write") {
  published live;
  published other;
  const caller call;
  const model served = live.follow(call);
  embedbag_tensor_info tensor;
  CHECK(
      call.refused(embedbag_find_tensor(call, served.get(), "version", &tensor), EMBEDBAG_BAD_ARGUMENT, "from a pin"));

  model pinned = call.pin(served);
  CHECK(call.get(embedbag_find_metadata, pinned, "by").value == std::string("test"));
  CHECK(call.refused(embedbag_catch_up(call, served.get(), nullptr), EMBEDBAG_BAD_ARGUMENT, "its context holds one"));
  CHECK(call.refused(embedbag_apply_delta(call, served.get(), "any"), EMBEDBAG_BAD_ARGUMENT, "its context holds one"));
  CHECK(call.refused(embedbag_catch_up(call, pinned.get(), nullptr), EMBEDBAG_BAD_ARGUMENT, "a pin keeps"));
  const caller second;
  model shared = second.pin(pinned);
  CHECK(second.refused(embedbag_catch_up(second, served.get(), nullptr), EMBEDBAG_BAD_ARGUMENT, "context holds one"));
  shared.reset();
  const model unrelated = other.follow(call);
  other.publish();
  call.ok(embedbag_catch_up(call, unrelated.get(), nullptr));
  pinned.reset();
  live.publish();
  call.ok(embedbag_catch_up(call, served.get(), nullptr));
  CHECK(dense_version(call, call.pin(served)) == 1);
}

TEST_CASE("a pin outlives its model, its context, and the pin that it was made of") {
  const published live;
  model pinned(nullptr, embedbag_close);
  {
    const caller gone;
    pinned = gone.pin(gone.pin(live.follow(gone)));
  }
  const caller call;
  CHECK(call.lookup(pinned, fixed(live.sample, 1), 1) == live.answer());
  CHECK(dense_version(call, pinned) == 0);
}

TEST_CASE("a task may write on the thread where another pinned, and a pin may be closed anywhere", "[threads]") {
  published live;
  const caller reader;
  const caller writer;
  const model served = live.follow(writer);
  const floats answer = live.answer();
  embedbag_model* const pin = reader.pin(served).release();
  live.publish();

  floats out = room(trainer::width);
  std::thread moved([&] {
    // The writer shows the next version, and then waits for the pin.
    for (embedbag_model_info info = {}; info.version == 0; std::this_thread::yield())
      embedbag_describe(reader, served.get(), &info);
    const embedbag_batch batch = fixed(live.sample, 1);
    embedbag_lookup(reader, pin, &batch, out.data(), trainer::width);
    embedbag_close(pin);
  });
  writer.ok(embedbag_catch_up(writer, served.get(), nullptr));
  moved.join();
  CHECK(out == answer);
}

TEST_CASE("pinned rows and tensors stay of one version while deltas arrive", "[threads]") {
  published live;
  const caller writer;
  const model served = live.follow(writer);
  constexpr std::int64_t last = 30;
  std::vector<floats> answers(last + 1);
  answers[0] = live.answer();
  std::atomic<int> mismatches = 0;
  const auto read = [&](embedbag_context* context) {
    const embedbag_batch batch = fixed(live.sample, 1);
    floats out = room(trainer::width);
    for (std::int64_t version = 0; version < last && mismatches == 0; std::this_thread::yield()) {
      embedbag_model* pin = nullptr;
      embedbag_tensor_info tensor;
      const bool has_read = embedbag_pin(context, served.get(), &pin) == EMBEDBAG_OK &&
                            embedbag_find_tensor(context, pin, "version", &tensor) == EMBEDBAG_OK &&
                            embedbag_lookup(context, pin, &batch, out.data(), trainer::width) == EMBEDBAG_OK;
      if (has_read) version = *static_cast<const std::int64_t*>(tensor.data);
      if (!has_read || out != answers.data()[version]) ++mismatches;
      embedbag_close(pin);
    }
  };
  const caller first;
  const caller second;
  std::thread readers[] = {std::thread(read, static_cast<embedbag_context*>(first)),
                           std::thread(read, static_cast<embedbag_context*>(second))};
  for (std::size_t version = 1; version <= last; ++version) {
    live.publish();
    answers[version] = live.answer();
    writer.ok(embedbag_catch_up(writer, served.get(), nullptr));
  }
  for (std::thread& reader : readers) reader.join();
  CHECK(mismatches == 0);
}

}  // namespace
}  // namespace test::c
