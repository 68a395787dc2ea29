// A libFuzzer target. Each input is tried as all that follows the signature, and as a header whose length is right.
#include <cstdint>
#include <string>
#include <vector>

#include "invariants.hpp"

namespace {

void check_after_signature(const std::string& rest) {
  const std::string text = std::string(embedbag::detail::npy_signature) + rest;
  const std::vector<char> file(text.begin(), text.end());  // with no spare byte at the end, for ASan's sake
  fuzz::check_file(std::as_bytes(std::span(file)));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input(data, data + size);
  check_after_signature(input);
  const std::string version_and_length{1, 0, static_cast<char>(size % 256), static_cast<char>(size / 256)};
  check_after_signature(version_and_length + input + std::string(64, '\0'));
  return 0;
}
