// error: a memory space that this back end cannot reach
#include <embedbag/backend/host/host.hpp>
#include <embedbag/engine/initialize.hpp>

void fill(embedbag::backend::host& cpu, embedbag::table_view<embedbag::layout::f32, embedbag::memory::device> items) {
  embedbag::initialize(cpu, items, {});
}
