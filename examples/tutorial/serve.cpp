// The tutorial's server. It recommends five items to someone who liked the items on the command line.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/command_line.hpp"

namespace eb = embedbag;

namespace {

// The trainer saved each row's item as metadata, under the row's number.
std::vector<std::string> item_names(const eb::tensor_file& file, std::int64_t rows) {
  const auto& metadata = file.metadata();
  std::vector<std::string> names;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto found = metadata.find(std::to_string(row));
    if (found == metadata.end()) throw std::runtime_error("the model names no item for row " + std::to_string(row));
    names.emplace_back(found->second);
  }
  return names;
}

constexpr const char* usage =
    "usage: tutorial_serve MODEL [ITEM...] [--trace FILE]\n"
    "Recommends five items to someone who liked the ITEMs, from a MODEL that tutorial_train wrote.";

void recommend(const example::arguments& args) {
  if (!args.file) throw std::runtime_error(std::string("MODEL is needed\n") + usage);
  const std::string& path = *args.file;
  using stored = eb::layout::one_of<eb::layout::f32, eb::layout::f16, eb::layout::q8, eb::layout::q4>;
  const eb::tensor_file file(path);
  const auto history = file.view<stored>("history");
  const auto targets = file.view<stored>("targets");

  const std::vector<std::string> names = item_names(file, targets.rows());
  std::vector<std::int64_t> ids;
  for (const std::string& name : args.ids) {
    ids.push_back(std::ranges::find(names, name) - names.begin());
    if (ids.back() == std::ssize(names)) throw std::runtime_error("the model has no item " + name);
  }

  eb::backend::host cpu({.recorder = args.recorder});
  const std::vector<std::int64_t> offsets{0, std::ssize(ids)};  // one bag, which may be empty
  const eb::bags liked(ids, offsets);
  eb::matrix<float> user(1, history.dim());
  eb::lookup<eb::pooling::mean>(cpu, history, liked, user);

  std::vector<std::int64_t> best(5);
  eb::matrix<float> scores(1, 5);
  eb::top_k(cpu, user, targets, best, scores, {.exclude = liked});

  for (std::size_t place = 0; place < best.size() && best[place] >= 0; ++place)
    std::printf("%s %.2f\n", names[static_cast<std::size_t>(best[place])].c_str(), scores.row(0)[place]);
}

}  // namespace

int main(int argc, char** argv) { return example::run_main(argc, argv, usage, recommend, {.takes_ids = true}); }
