// An update rule's hyperparameters as bytes, for any rule, a user's included.
#pragma once

#include <embedbag/rule/one_of.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a byte of T is part of a number, and not padding or a pointer. The test works because a constant expression
/// cannot read those.
template <class T, std::size_t Byte>
concept holds_a_number = requires {
  typename std::integral_constant<unsigned char, std::bit_cast<std::array<unsigned char, sizeof(T)>>(T{})[Byte]>;
};

/// Copies the bytes of a T that are parts of numbers.
template <class T>
void copy_numbers(void* to, const void* from) {
  constexpr auto is_number = []<std::size_t... Bytes>(std::index_sequence<Bytes...>) {
    return std::array<bool, sizeof(T)>{holds_a_number<T, Bytes>...};
  }(std::make_index_sequence<sizeof(T)>{});
  for (std::size_t byte = 0; byte < sizeof(T); ++byte) {
    if (is_number[byte]) static_cast<char*>(to)[byte] = static_cast<const char*>(from)[byte];
  }
}

/// Each function takes a pointer to a rule, and for a one_of works on the rule that it holds.
struct rule_codec {
  /// The learning rate is kept apart, so it is zero here.
  std::vector<std::uint8_t> (*encode)(const void* rule) = nullptr;
  /// The bytes must be as many as encode() returns.
  void (*decode)(const std::uint8_t* bytes, void* rule) = nullptr;
  bool may_differ_by_table = false;

  template <update_rule Rule>
  static rule_codec of() {
    return {typed_encode<Rule>, typed_decode<Rule>, is_rule_choice<Rule>};
  }

 private:
  template <update_rule Rule>
  static std::vector<std::uint8_t> typed_encode(const void* rule) {
    std::vector<std::uint8_t> bytes;
    visit_rule(*static_cast<const Rule*>(rule), [&]<class Chosen>(Chosen chosen) {
      chosen.learning_rate = 0;
      bytes.resize(sizeof(chosen));
      copy_numbers<Chosen>(bytes.data(), &chosen);
    });
    return bytes;
  }

  template <update_rule Rule>
  static void typed_decode(const std::uint8_t* bytes, void* rule) {
    Rule& typed = *static_cast<Rule*>(rule);
    visit_rule(Rule(typed), [&]<class Chosen>(Chosen chosen) {
      copy_numbers<Chosen>(&chosen, bytes);
      chosen.learning_rate = typed.learning_rate;
      typed = chosen;
    });
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
