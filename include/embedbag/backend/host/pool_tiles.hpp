// Runs the lookup kernel on rows of any width, and on bags of any length.
#pragma once

#include <embedbag/backend/fold.hpp>
#include <embedbag/backend/host/tile_job.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Pools the job's first bag. The kernel takes each chunk for a bag of its own.
template <std::floating_point T>
void pool_in_chunks(void (*kernel)(tile_job&), tile_job& job) {
  constexpr std::size_t most_columns = most_tile_packs * cache_line_bytes / sizeof(T);
  T total[most_columns] = {};
  T sums[most_columns] = {};
  std::int64_t bounds[] = {job.bounds[0], job.bounds[0]};
  tile_job chunk = job;
  chunk.bounds = bounds;
  chunk.last_bound = bounds + 1;
  chunk.divisors = nullptr;
  chunk.results = reinterpret_cast<char*>(sums);
  chunk.result_kind = kind_of<T>;
  chunk.stores_sums = true;
  for (; bounds[0] < job.bounds[1]; bounds[0] = bounds[1]) {
    bounds[1] = smaller(bounds[0] + job.chunk_ids, job.bounds[1]);
    kernel(chunk);
    for (std::size_t column = 0; column < most_columns; ++column) total[column] += sums[column];
  }
  job.met_bad_input = chunk.met_bad_input;
  const T divisor = job.divisors != nullptr ? *static_cast<const T*>(job.divisors) : 1;
  any_matrix{.data = job.results, .kind = job.result_kind}.visit<T>([&]<class Result>(Result* result) {
    for (std::int64_t column = 0; column < job.rows.width; ++column)
      result[column] = element_cast<Result>(divisor == 0 ? 0 : total[column] / divisor);
  });
}

/// Finishes a job whose kernel has stopped at a long bag.
EMBEDBAG_APART inline void pool_from_long_bag(void (*kernel)(tile_job&), tile_job& job) {
  const bool has_doubles = job.result_kind == element_kind::f64;
  tile_job rest = job;
  const auto skip_to = [&](const any_int64* bound) {
    const std::int64_t bags = bound - std::exchange(rest.bounds, bound);
    rest.results += bags * rest.result_pitch;
    if (rest.divisors != nullptr)
      rest.divisors = static_cast<const char*>(rest.divisors) + bags * (has_doubles ? 8 : 4);
  };
  while (rest.long_bag != nullptr) {
    skip_to(std::exchange(rest.long_bag, nullptr));
    has_doubles ? pool_in_chunks<double>(kernel, rest) : pool_in_chunks<float>(kernel, rest);
    if (rest.bounds + 1 == rest.last_bound) break;
    skip_to(rest.bounds + 1);
    kernel(rest);
  }
  job.long_bag = nullptr;
  job.met_bad_input = rest.met_bad_input;
}

/// Runs a job one tile at a time.
inline void pool_tiles(const pool_kernels& kernels, pool_loop loop, int column_bits, tile_job& job) {
  const row_slice rows = job.rows;
  char* const results = job.results;
  for (std::int64_t column = 0; column < rows.width;) {
    const tile_span part = kernels[loop].tile_at(column, rows.width, column_granule(column_bits));
    job.rows = rows.part(part.columns, column_bits);
    job.results = results + part.columns.begin * bytes_of(job.result_kind);
    kernels[loop].by_packs[part.packs](job);
    if (job.long_bag != nullptr) pool_from_long_bag(kernels[loop].by_packs[part.packs], job);
    column = part.columns.end;
  }
  job.rows = rows;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
