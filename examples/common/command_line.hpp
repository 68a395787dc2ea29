// The command line that the examples share: an optional file.
#pragma once

#include <cstddef>
#include <cstdio>
#include <exception>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace example {

/// What the user asked for.
struct arguments {
  std::optional<std::string> file;
};

/// Calls `program` with the parsed command line, prints any error, and returns the exit status.
inline int run_main(int argc, char** argv, const char* usage, void (*program)(const arguments&)) {
  try {
    arguments parsed;
    for (const std::string_view word : std::span(argv, static_cast<std::size_t>(argc)).subspan(1)) {
      if (word == "--help" || word == "-h") {
        std::puts(usage);
        return 0;
      }
      if (word.starts_with('-') || parsed.file) {
        throw std::runtime_error("unexpected argument " + std::string(word) + "\n" + usage);
      }
      parsed.file = word;
    }
    program(parsed);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

}  // namespace example
