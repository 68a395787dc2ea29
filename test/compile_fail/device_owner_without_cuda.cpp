// error: to own device or pinned memory
#include <embedbag/core/matrix.hpp>

const embedbag::matrix<float, embedbag::memory::device> out(2, 2);
