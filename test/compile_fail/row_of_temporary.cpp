// error: row() would point into a temporary
#include <embedbag/embedbag.hpp>

void read() { embedbag::table<embedbag::layout::f32>(2, 2).row(0); }
