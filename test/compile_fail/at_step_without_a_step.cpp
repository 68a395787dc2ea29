// error: at_step
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

struct scheduled : eb::optimizer::sgd_rule {
  eb::optimizer::sgd_rule at_step() const { return *this; }
};

void train(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, const eb::indexed_slices<float>& grad) {
  eb::optimizer::basic optimizer(items, scheduled{});
  eb::update(cpu, optimizer, items, grad);
}
