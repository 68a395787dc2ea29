// A read-only collection of q8 tables, for Python.
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine.hpp"

namespace compare {

namespace {

/// What the last call of make_q8_collection made.
std::optional<eb::collection_view<const eb::layout::q8>> served;

}  // namespace

/// The tables have a feature each.
EMBEDBAG_EXPORT const char* make_q8_collection(std::size_t count, const std::uint8_t* const* data,
                                               const std::int64_t* rows, const std::int64_t* dims) {
  return repeated(1, [&] {
    std::vector<eb::table_spec> tables;
    std::vector<eb::feature_spec> features;
    std::vector<eb::table_view<const eb::layout::q8>> views;
    for (std::size_t index = 0; index < count; ++index) {
      const std::string name = std::to_string(index);
      tables.push_back({.name = name, .rows = rows[index], .dim = dims[index]});
      features.push_back({.name = name, .table = name, .pooling = eb::pooling::sum{}});
      views.emplace_back(data[index], rows[index], dims[index]);
    }
    served.emplace(eb::schema(std::move(tables), std::move(features)), std::move(views));
  });
}

EMBEDBAG_EXPORT const char* q8_collection_lookup(const call* work) {
  return repeated(work->repeats,
                  [&] { eb::lookup(work->on->cpu, *served, work->batch(), work->pooled_for(served->schema())); });
}

}  // namespace compare
