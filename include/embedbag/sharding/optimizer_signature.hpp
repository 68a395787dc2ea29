// Hashes an optimizer's settings into a call's signature.
#pragma once

#include <embedbag/backend/copies.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>
#include <embedbag/sharding/signature.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend>
void sign_optimizer(Backend& backend, digest& all, const optimizer_core& optimizer, const rule_codec& codec) {
  all.add(optimizer.seed, optimizer.mode);
  for (std::int64_t table = 0; table < optimizer.table_count(); ++table) {
    const std::vector<std::uint8_t> numbers = codec.encode(optimizer.rule(table));
    all.add(name_of_rule(optimizer, table), as_text(std::as_bytes(std::span(numbers))));
  }
  for (const table_clock& clock : read_back(backend, optimizer.clocks.as<table_clock>(), optimizer.table_count()))
    all.add(clock.step, clock.learning_rate);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
