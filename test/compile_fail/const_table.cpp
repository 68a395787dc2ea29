// error: this call writes the table, which is const
#include <embedbag/embedbag.hpp>

void fill(embedbag::backend::host& cpu, const embedbag::table<embedbag::layout::f32>& items) {
  embedbag::initialize(cpu, items, {});
}
