// error: an optimizer cannot update a quantised
#include <embedbag/embedbag.hpp>

const embedbag::table<embedbag::layout::q8> items(2, 2);
const embedbag::optimizer::sgd sgd(items, {.learning_rate = 0.1});
