// Converts the tables of a file to a smaller layout, and reports what that saves and costs.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "shrink/budget.hpp"
#include "shrink/conversion.hpp"
#include "shrink/tensor_model.hpp"
#include "shrink/word_model.hpp"

namespace example {
namespace {

namespace fs = std::filesystem;

constexpr const char* usage = R"(usage: shrink IN OUT [LAYOUT [NAME...]] [--size BYTES]
Converts the named tables of IN, or else all of them, and copies the other tensors.
IN is a safetensors, .npy or GGUF file, a model.safetensors.index.json, or word vectors from word2vec, GloVe or fastText.
OUT is a .safetensors or .npy file.
LAYOUT is one of f32, f16, bf16, fp8, q8 (the default), q4, q2, nbit8, nbit4 and nbit2.
A NAME such as 'shard_*.weight' joins the numbered tensors into one table.
--size BYTES, such as 30MB, gives each table the layout with which OUT fits with the least error. LAYOUT is then the
layouts to choose from, such as q8,q4, or any (the default).)";

struct request {
  std::string in;
  std::string out;
  std::vector<target_layout> layouts = {};
  std::vector<std::string> names = {};
  std::optional<std::int64_t> size = {};
};

[[noreturn]] void misuse(const std::string& problem) { throw std::runtime_error(problem + "\n" + usage); }

std::vector<target_layout> layouts_named(const std::string& names) {
  const std::vector<target_layout> all = choices_of(target_layout());
  std::vector<target_layout> layouts;
  // nbit4 and nbit2 have the size and the error of q4 and q2.
  std::istringstream list(names == "any" ? "q2,q4,nbit8,q8,fp8,f16,bf16,f32" : names);
  for (std::string name; std::getline(list, name, ',');) {
    const auto found = std::ranges::find(all, name, &target_layout::name);
    if (found == all.end()) misuse("there is no layout " + name);
    layouts.push_back(*found);
  }
  return layouts;
}

request parse_request(const std::vector<std::string>& words) {
  std::vector<std::string> plain;
  std::optional<std::int64_t> size;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (!word->starts_with('-')) {
      plain.push_back(*word);
    } else if (size || (*word != "--size" && !word->starts_with("--size="))) {
      misuse("unexpected argument " + *word);
    } else if (*word == "--size" && word + 1 == words.end()) {
      misuse("--size needs a value");
    } else {
      size = parse_size(*word == "--size" ? *++word : word->substr(word->find('=') + 1));
    }
  }
  if (plain.size() < 2) misuse("IN and OUT are needed");
  if (plain.size() == 2) plain.emplace_back(size ? "any" : "q8");
  request asked{plain[0], plain[1], layouts_named(plain[2]), {plain.begin() + 3, plain.end()}, size};
  if (asked.layouts.empty() || (asked.layouts.size() > 1 && !size)) misuse("give one layout, or several with --size");
  return asked;
}

std::string start_of(const std::string& path) {
  std::string start(4, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start;
}

/// Whether the index names the file as one of its own.
bool is_in_index(const fs::path& index, const fs::path& file) {
  std::ifstream text(index, std::ios::binary);
  std::error_code absent;
  for (std::string word; std::getline(text, word, '"');) {
    if (word.ends_with(".safetensors") && fs::equivalent(index.parent_path() / word, file, absent)) return true;
  }
  return false;
}

/// The conversion cannot be undone, so it replaces only what could be an earlier output.
void check_output(const request& asked) {
  if (asked.out.ends_with(".gguf") || asked.out.ends_with(".json"))
    throw std::runtime_error("cannot write " + asked.out + ": the output is safetensors or .npy");
  std::error_code absent;
  if (!fs::is_regular_file(asked.out, absent) || fs::is_empty(asked.out)) return;
  if (fs::equivalent(asked.in, asked.out, absent) || (asked.in.ends_with(".json") && is_in_index(asked.in, asked.out)))
    throw std::runtime_error(asked.out + " is an input: give the output another name");
  if (start_of(asked.out) == "GGUF" || !eb::tensor_file().try_open(asked.out, {.verify = false}).ok())
    throw std::runtime_error(asked.out + " exists, and is not safetensors or .npy: remove it, or give another name");
}

source_model read_model(eb::backend::host& cpu, const request& asked) {
  eb::tensor_file file;
  const eb::status opened = file.try_open(asked.in);
  if (opened.ok()) {
    source_model model = read_tensor_model(cpu, std::move(file), asked.names);
    if (!asked.in.ends_with(".json")) model.bytes = fs::file_size(asked.in);
    if (start_of(asked.in) == "GGUF")
      model.notes.emplace_back("lists in GGUF's metadata, such as tokens, are left out");
    return model;
  }
  if (opened.code() == eb::errc::io) throw std::runtime_error(opened.message());
  vector_file vectors(asked.in);
  if (!vectors.has_vectors()) {
    throw std::runtime_error(opened.message() +
                             std::string("\nWord vectors have a word on each line, and then numbers such as -0.25, "
                                         "separated by spaces."));
  }
  if (!asked.names.empty()) throw std::runtime_error("word vectors are one table: leave out " + asked.names[0]);
  if (asked.out.ends_with(".npy")) throw std::runtime_error("a .npy file has no room for words: save as .safetensors");
  return read_word_model(std::move(vectors), fs::file_size(asked.in));
}

void report(const source_model& model, const converted_model& output, std::uintmax_t bytes) {
  int width = 5;
  for (const source_table& source : model.tables) width = std::max(width, static_cast<int>(source.stored_as.size()));
  std::printf("        rows    dim  %-*s to          bytes    bytes after  largest error  relative error  name\n",
              width, "from");
  for (const converted_table& table : output.tables) {
    const source_table& source = table.source();
    std::printf("%12jd %6jd  %-*s %-5s%12jd %14jd %14.3g %15.3g  %s\n", std::intmax_t{source.rows},
                std::intmax_t{source.dim}, width, source.stored_as.c_str(), table.layout().name(),
                std::intmax_t{source.bytes}, std::intmax_t{table.bytes()}, table.error().largest,
                table.error().relative(), source.name.c_str());
  }
  for (const std::string& note : model.notes) std::printf("note: %s\n", note.c_str());
  std::printf("%zu converted, %zu copied: %ju bytes became %ju\n", output.tables.size(), model.copied.size(),
              model.bytes, bytes);
}

void shrink(const request& asked) {
  check_output(asked);
  eb::thread_pool pool;
  eb::backend::host cpu({.executor = pool});
  const source_model model = read_model(cpu, asked);
  if (model.tables.empty()) {
    std::string problem = asked.in + " has no table in a layout that can be read";
    for (const std::string& note : model.notes) problem += "\n" + note;
    throw std::runtime_error(problem);
  }

  block_converter block(cpu);
  const std::vector<target_layout> layouts =
      asked.size ? choose_layouts(model, asked.layouts, *asked.size, asked.out.ends_with(".npy"), block)
                 : std::vector(model.tables.size(), asked.layouts[0]);
  const converted_model output(model, layouts, block);
  eb::save(asked.out, output.tensors, model.options);
  report(model, output, fs::file_size(asked.out));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    std::puts(example::usage);
    return 0;
  }
  try {
    example::shrink(example::parse_request(words));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
