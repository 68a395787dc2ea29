// Back ends and table memory, for Python.
#include "engine.hpp"

#include <cstdint>

namespace compare {

namespace {

eb::isa isa_limit(bool cap_to_avx2) { return cap_to_avx2 ? eb::isa::avx2 : eb::isa::avx512; }

}  // namespace

EMBEDBAG_EXPORT const char* isa_name(bool cap_to_avx2) { return eb::name(eb::best_isa(isa_limit(cap_to_avx2))); }

EMBEDBAG_EXPORT engine* make_engine(int threads, bool cap_to_avx2) {
  return new engine(threads, isa_limit(cap_to_avx2));
}

EMBEDBAG_EXPORT void free_engine(engine* made) { delete made; }

EMBEDBAG_EXPORT std::int64_t scratch_bytes(const engine* of) { return of->cpu.scratch_bytes(); }

/// Sets `data` to the memory of an owning table, which lasts until the next call.
EMBEDBAG_EXPORT const char* own_table(std::int64_t rows, std::int64_t dim, void** data) {
  static eb::table<eb::layout::f32> table;
  return repeated(1, [&] {
    table = eb::table<eb::layout::f32>(rows, dim);
    *data = table.data();
  });
}

}  // namespace compare
