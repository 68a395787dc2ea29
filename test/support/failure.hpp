// Checks on how a call is refused.
#pragma once

#include <embedbag/core/status.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "support/grid.hpp"

namespace test {

/// What a call throws, or an ok status.
inline embedbag::status outcome_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const embedbag::error& error) {
    return error.status();
  }
  return {};
}

/// The outcome has this code, its message has all the words, and its position is this one, if that is given.
inline verdict refused(const embedbag::status& outcome, embedbag::errc code,
                       std::initializer_list<std::string_view> words = {}, std::int64_t position = -1) {
  if (outcome.ok()) return {"the call was not refused"};
  const std::string_view message = outcome.message();
  if (outcome.code() != code) return {text("code ", static_cast<int>(outcome.code()), " for: ", message)};
  if (position >= 0 && outcome.position() != position)
    return {text("position ", outcome.position(), " for: ", message)};
  for (const std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) return {text("no '", word, "' in: ", message)};
  }
  return {};
}

}  // namespace test
