// Walks a batch for prefetch_batch().
#pragma once

#include <embedbag/engine/given_batch.hpp>
#include <embedbag/io/format/paging.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void advise_batch::run(backend::host& cpu, const batch_call& arguments) {
  call work(cpu);
  given_batch given(arguments);
  require(given.check(work, ""));
  for (std::int64_t index = 0; index < given.count(); ++index) {
    const any_feature feature = given.describe(index);
    advise_rows(feature, feature.table.data, feature.table.pitch(), feature.table.row_bytes());
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
