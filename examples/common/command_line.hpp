// The command line that the examples share: [FILE] [--trace FILE], and any switches of their own.
#pragma once

#include <embedbag/trace.hpp>

#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace example {

/// What the user asked for.
struct arguments {
  std::optional<std::string> file;
  std::optional<std::string> trace_file;
  embedbag::recorder_ref recorder;  ///< for the back end; none without --trace
  bool wants_help = false;
  std::set<std::string_view> switches;
};

inline arguments parse_arguments(std::span<char* const> words, const std::string& usage,
                                 const std::set<std::string_view>& switches = {}) {
  arguments parsed;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h") {
      parsed.wants_help = true;
    } else if (word == "--trace" && !parsed.trace_file) {
      if (++i == words.size()) throw std::runtime_error("--trace needs a file to write\n" + usage);
      parsed.trace_file = words[i];
    } else if (switches.contains(word)) {
      parsed.switches.insert(word);
    } else if (word.starts_with('-') || parsed.file) {
      throw std::runtime_error("unexpected argument " + std::string(word) + "\n" + usage);
    } else {
      parsed.file = word;
    }
  }
  std::error_code absent;
  if (parsed.file && parsed.trace_file && std::filesystem::equivalent(*parsed.file, *parsed.trace_file, absent)) {
    throw std::runtime_error("the trace would overwrite " + *parsed.file);
  }
  return parsed;
}

/// Calls `program` with the parsed command line, prints any error, and returns the exit status.
inline int run_main(int argc, char** argv, const char* usage, void (*program)(const arguments&),
                    const std::set<std::string_view>& switches = {}) {
  try {
    const std::string help =
        usage +
        std::string("\n--trace FILE prints where the time went, and writes a Chrome trace that Perfetto opens.");
    arguments parsed = parse_arguments(std::span(argv, static_cast<std::size_t>(argc)).subspan(1), help, switches);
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
