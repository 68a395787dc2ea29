// error: this call writes the table, which is const
#include <embedbag/backend/host/host.hpp>
#include <embedbag/engine/initialize.hpp>

void fill(embedbag::backend::host& cpu, const embedbag::table<embedbag::layout::f32>& items) {
  embedbag::initialize(cpu, items, {});
}
