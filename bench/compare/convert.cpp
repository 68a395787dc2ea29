// Quantising a table of f32, for Python.
#include <cstdint>

#include "engine.hpp"

namespace compare {

namespace {

template <class Layout>
const char* convert_to(const call& work) {
  const auto from = work.table_as<eb::layout::f32>();
  const eb::table_view<Layout> to(static_cast<std::uint8_t*>(work.pooled), work.rows, work.dim);
  return repeated(work.repeats, [&] { eb::convert(work.on->cpu, from, to); });
}

}  // namespace

EMBEDBAG_EXPORT const char* convert_to_q8(const call* work) { return convert_to<eb::layout::q8>(*work); }

EMBEDBAG_EXPORT const char* convert_to_q4(const call* work) { return convert_to<eb::layout::q4>(*work); }

}  // namespace compare
