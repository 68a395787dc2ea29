// Reads the arrays that describe FBGEMM's tables.
#pragma once

#include <embedbag/core/bags.hpp>
#include <embedbag/model/fbgemm.hpp>
#include <embedbag/pooling/rules.hpp>

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline pooling::any fbgemm_pooling(int code) {
  if (code < 0 || code > 2)
    fail(errc::bad_argument, {"pooling_code is ", code, ", but must be 0 (sum), 1 (mean) or 2 (none)"});
  const pooling::any rules[] = {pooling::sum{}, pooling::mean_by_count{}, pooling::none{}};
  return rules[code];
}

inline void require_sizes(const char* name, index_array values, std::int64_t count) {
  require(check_array(name, values.data, values.size));
  if (values.size != count) fail(errc::bad_shape, {name, " has ", values.size, " values, but needs ", count});
  for (std::int64_t index = 0; index < count; ++index) {
    if (values[index] < 0)
      fail(status(errc::bad_argument, {name, "[", index, "] is ", values[index], ", below 0"}, index));
  }
}

template <std::integral Index>
fbgemm_tables read_fbgemm_arrays<Index>::run(index_array starts, index_array columns, index_array rows_before,
                                             int pooling_code) {
  require_sizes("weights_offsets", starts, starts.size);
  require_sizes("D_offsets", columns, starts.size + 1);
  require_sizes("hash_size_cumsum", rows_before, starts.size + 1);

  // Features that share a table repeat its entry, and need not be neighbours.
  std::map<Index, Index> first_feature;
  for (std::int64_t feature = 0; feature <= starts.size; ++feature)
    first_feature.emplace(rows_before[feature], feature);
  const auto dim_of = [&](std::int64_t feature) { return columns[feature + 1] - columns[feature]; };

  std::vector<table_spec> tables;
  std::vector<std::int64_t> table_starts;
  std::map<Index, std::string> table_names;
  for (auto entry = first_feature.begin(); std::next(entry) != first_feature.end() && entry->second < starts.size;
       ++entry) {
    table_names[entry->first] = "table" + std::to_string(tables.size());
    tables.push_back({table_names[entry->first], std::next(entry)->first - entry->first, dim_of(entry->second)});
    table_starts.push_back(starts[entry->second]);
  }

  std::vector<feature_spec> features;
  for (std::int64_t feature = 0; feature < starts.size; ++feature) {
    const std::int64_t first = first_feature[rows_before[feature]];
    if (!table_names.contains(rows_before[feature])) {
      fail(status(errc::bad_argument,
                  {"hash_size_cumsum[", feature, "] is ", rows_before[feature], ", but must be below the last"},
                  feature));
    }
    if (starts[feature] != starts[first] || dim_of(feature) != dim_of(first)) {
      fail(status(errc::bad_argument,
                  {"features ", first, " and ", feature,
                   " share a table by hash_size_cumsum, but not by weights_offsets and D_offsets"},
                  feature));
    }
    features.push_back(
        {"feature" + std::to_string(feature), table_names[rows_before[feature]], fbgemm_pooling(pooling_code)});
  }
  return {{std::move(tables), std::move(features)}, std::move(table_starts)};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
