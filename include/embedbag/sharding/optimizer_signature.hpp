// Hashes an optimizer's settings into a call's signature.
#pragma once

#include <embedbag/backend/copies.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>
#include <embedbag/sharding/signature.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a byte of T is part of a number, and not padding or a pointer, which may differ between ranks. The test
/// works because a constant expression cannot read those.
template <class T, std::size_t Byte>
concept holds_a_number = requires {
  typename std::integral_constant<unsigned char, std::bit_cast<std::array<unsigned char, sizeof(T)>>(T{})[Byte]>;
};

template <class T, std::size_t... Bytes>
void sign_numbers(digest& all, const T& object, std::index_sequence<Bytes...> /*bytes*/) {
  const auto* const bytes = reinterpret_cast<const unsigned char*>(&object);
  all.add((holds_a_number<T, Bytes> ? bytes[Bytes] : 0)...);
}

using rule_signer = void (*)(digest&, const void* rule);

template <update_rule Rule>
void sign_rule(digest& all, const void* rule) {
  visit_rule(*static_cast<const Rule*>(rule),
             [&](const auto& chosen) { sign_numbers(all, chosen, std::make_index_sequence<sizeof(chosen)>{}); });
}

template <back_end Backend>
void sign_optimizer(Backend& backend, digest& all, const optimizer_core& optimizer, rule_signer sign) {
  all.add(optimizer.seed, optimizer.mode);
  for (std::int64_t table = 0; table < optimizer.table_count(); ++table)
    sign(all.add(name_of_rule(optimizer, table)), optimizer.rule(table));
  for (const table_clock& clock : read_back(backend, optimizer.clocks.as<table_clock>(), optimizer.table_count()))
    all.add(clock.step, clock.learning_rate);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
