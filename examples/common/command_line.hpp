// The command line that the examples share: [FILE] [--trace FILE], and any flags of their own.
#pragma once

#include <embedbag/trace.hpp>

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace example {

/// The flags that a program takes, beside --help and --trace.
struct flags {
  std::set<std::string_view> switches = {};
  std::set<std::string_view> options = {};       ///< each takes a value
  std::set<std::string_view> file_options = {};  ///< each takes a value that says how to read FILE
  bool takes_ids = false;                        ///< after FILE
};

/// What the user asked for.
struct arguments {
  std::optional<std::string> file;
  std::vector<std::string> ids;
  std::optional<std::string> trace_file;
  embedbag::recorder_ref recorder;  ///< for the back end; none without --trace
  bool wants_help = false;
  std::set<std::string_view> switches;
  std::map<std::string, std::string> options;

  /// The option's value, if it was given.
  std::optional<std::string> text(const std::string& option) const {
    const auto found = options.find(option);
    return found == options.end() ? std::nullopt : std::optional(found->second);
  }

  /// The option's value, which must be above 0 and at most `most`, or `otherwise` if it was not given.
  template <class Number>
  Number positive(const std::string& option, Number otherwise, int most) const {
    const std::optional<std::string> given = text(option);
    if (!given) return otherwise;
    Number value = 0;
    const char* end = given->data() + given->size();
    if (std::from_chars(given->data(), end, value).ptr == end && value > 0 && value <= most) return value;
    throw std::runtime_error(option + " is '" + *given + "', but must be a " +
                             (std::integral<Number> ? "whole number" : "number") + " above 0 and at most " +
                             std::to_string(most));
  }
};

inline arguments parse_arguments(std::span<char* const> words, const std::string& usage, const flags& known = {}) {
  const auto misuse = [&](std::string_view first, std::string_view second) {
    return std::runtime_error(std::string(first) + " " + std::string(second) + "\n" + usage);
  };
  arguments parsed;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h") {
      parsed.wants_help = true;
    } else if (word == "--trace" || known.options.contains(word) || known.file_options.contains(word)) {
      if (++i == words.size() || std::string_view(words[i]).starts_with("--")) throw misuse(word, "needs a value");
      if (!parsed.options.emplace(word, words[i]).second) throw misuse(word, "is given twice");
    } else if (known.switches.contains(word)) {
      parsed.switches.insert(word);
    } else if (known.takes_ids && parsed.file && !word.starts_with("--")) {  // An id may be negative.
      parsed.ids.emplace_back(word);
    } else if (word.starts_with('-') || parsed.file) {
      throw misuse("unexpected argument", word);
    } else {
      parsed.file = word;
    }
  }
  for (const std::string_view option : known.file_options) {
    if (!parsed.file && parsed.text(std::string(option))) throw misuse(option, "needs a FILE");
  }
  parsed.trace_file = parsed.text("--trace");
  std::error_code absent;
  if (parsed.file && parsed.trace_file && std::filesystem::equivalent(*parsed.file, *parsed.trace_file, absent)) {
    throw std::runtime_error("the trace would overwrite " + *parsed.file);
  }
  return parsed;
}

/// Calls `program` with the parsed command line, prints any error, and returns the exit status.
inline int run_main(int argc, char** argv, const char* usage, void (*program)(const arguments&),
                    const flags& known = {}) {
  try {
    const std::string help =
        usage +
        std::string("\n--trace FILE prints where the time went, and writes a Chrome trace that Perfetto opens.");
    arguments parsed = parse_arguments(std::span(argv, static_cast<std::size_t>(argc)).subspan(1), help, known);
    if (parsed.wants_help) {
      std::puts(help.c_str());
      return 0;
    }
    embedbag::trace_recorder recorder;
    if (parsed.trace_file) parsed.recorder = recorder;
    program(parsed);
    if (parsed.trace_file) {
      std::fputs(recorder.summary().c_str(), stdout);
      recorder.save_chrome_trace(*parsed.trace_file);
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

}  // namespace example
