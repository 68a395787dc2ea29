// error: an optimizer cannot update a quantised
#include <embedbag/embedbag.hpp>

#include <vector>

namespace eb = embedbag;

void train(eb::backend::host& cpu, eb::table<eb::layout::q8>& items, const std::vector<int>& ids) {
  eb::optimizer::sgd sgd(items, {});
  const eb::matrix<float> d_out(1, 4);
  eb::backward_update<eb::pooling::sum>(cpu, sgd, items, eb::fixed_bags(ids, 1), d_out);
}
