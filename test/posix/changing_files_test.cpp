// Files that are cut short or rewritten while they are open.
#include <embedbag/io.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/published.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using f32 = eb::layout::f32;
using mixed = eb::mixed_collection<f32>;

constexpr std::int64_t rows = 20'000;

/// Every id from 0 has a row, whose values are random from `low` up to `low + 1`.
mixed filled_model(double low) {
  const eb::uniform values = {low, low + 1};
  mixed model({{.name = "items", .rows = rows, .dim = 16, .initializer = values},
               {.name = "ads", .rows = rows, .dim = 16, .initializer = values, .dynamic = eb::dynamic_options{}}},
              {{"item", "items"}, {"ad", "ads"}});
  back_end be;
  eb::initialize(be, model);
  std::vector<std::int64_t> keys(rows);
  for (std::int64_t key = 0; key < rows; ++key) at(keys, key) = key;
  f32_matrix out(1, 16);
  eb::lookup_or_insert<eb::pooling::sum>(be, model.dynamic_table("ads"), eb::fixed_bags(keys, rows), out);
  return model;
}

template <class Model>
std::vector<double> rows_of(const Model& model) {
  return served_rows(model, 0, rows - 1).values;
}

void overwrite_in_place(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace

TEST_CASE("a file that changes after it was opened is refused, and the model is kept") {
  back_end be;
  const scratch_folder folder;
  mixed model = filled_model(1);
  mixed newer = filled_model(2);
  const file_bytes first = eb::publish_snapshot<f32>(be, model);
  eb::replica<f32> served(be, eb::tensor_file(first));
  eb::publish_snapshot<f32>(be, folder / "snapshot", newer);
  eb::save_checkpoint(be, folder / "checkpoint", newer);
  const eb::tensor_file snapshot(folder / "snapshot");
  const eb::tensor_file checkpoint(folder / "checkpoint");

  const std::size_t kept_tenths = GENERATE(0U, 4U, 9U);
  const bool is_cut_short = GENERATE(false, true);
  for (const char* name : {"snapshot", "checkpoint"}) {
    std::string bytes = contents_of(folder / name);
    const std::size_t size = bytes.size();
    bytes.resize(size * kept_tenths / 10);
    if (!is_cut_short) bytes.resize(size);
    overwrite_in_place(folder / name, bytes);
  }
  const char* const cause = is_cut_short ? "cut short" : "checksum";
  CHECK(refused(outcome_of([&] { eb::load_snapshot(be, snapshot, served); }), errc::bad_file, {"snapshot: ", cause}));
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, checkpoint, model); }), errc::bad_file, {cause}));
  CHECK(refused(outcome_of([&] { checkpoint.verify(); }), errc::bad_file, {cause}));
  CHECK(checkpoint.metadata().at("embedbag.checkpoint") == "1");
  CHECK((rows_of(model) == rows_of(filled_model(1)) && rows_of(served) == rows_of(model)));
}

TEST_CASE("a load beside a writer gives one whole version, or changes nothing") {
  back_end be;
  const scratch_folder folder;
  std::vector<std::string> files;
  std::vector<std::vector<double>> versions;
  for (const double low : {2, 3}) {
    mixed saved = filled_model(low);
    eb::save_checkpoint(be, folder / "model", saved);
    files.push_back(contents_of(folder / "model"));
    versions.push_back(rows_of(saved));
  }
  mixed model = filled_model(1);
  const std::jthread writer([&](const std::stop_token& stop) {
    for (std::size_t turn = 0; !stop.stop_requested(); ++turn) {
      overwrite_in_place(folder / "model", files[turn % 2]);
      std::this_thread::sleep_for(std::chrono::milliseconds(turn % 8));
    }
  });
  for (int attempt = 0; attempt < 20; ++attempt) {
    const std::vector<double> before = rows_of(model);
    const eb::status outcome = outcome_of([&] { eb::load_checkpoint(be, eb::tensor_file(folder / "model"), model); });
    const std::vector<double> after = rows_of(model);
    CHECK((outcome.ok() ? std::ranges::count(versions, after) == 1
                        : outcome.code() == errc::bad_file && after == before));
  }
}

TEST_CASE("a table too large to remember is checked before any of it is overwritten") {
  back_end be;
  const scratch_folder folder;
  f32_table table(1'100'000, 64);
  table.row(1)[0] = 2;
  eb::save_checkpoint(be, folder / "large", table);
  table.row(1)[0] = 3;
  const eb::tensor_file file(folder / "large");
  const auto set_last_byte = [&](char value) {
    std::fstream(folder / "large", std::ios::binary | std::ios::in | std::ios::out).seekp(-1, std::ios::end).put(value);
  };
  set_last_byte(1);
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, file, table); }), errc::bad_file, {"checksum"}));
  CHECK(table.row(1)[0] == 3);
  set_last_byte(0);
  eb::load_checkpoint(be, file, table);
  CHECK(table.row(1)[0] == 2);
}

}  // namespace test
