// error: a memory space that this back end cannot reach
#include <embedbag/embedbag.hpp>

void fill(embedbag::backend::host& cpu, embedbag::table_view<embedbag::layout::f32, embedbag::memory::device> items) {
  embedbag::initialize(cpu, items, {});
}
