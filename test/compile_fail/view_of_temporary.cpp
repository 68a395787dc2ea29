// error: view() would point into a temporary
#include <embedbag/embedbag.hpp>

using embedbag::layout::f32;

const embedbag::table_view<const f32> view = embedbag::table<f32>(2, 2);
