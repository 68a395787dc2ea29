// error: this array must hold std::int64_t
#include <embedbag/embedbag.hpp>

#include <vector>

namespace eb = embedbag;

void rank(eb::backend::host& cpu, const eb::matrix<float>& queries, const eb::table<eb::layout::f32>& items) {
  std::vector<int> best(4);
  eb::matrix<float> scores(1, 4);
  eb::top_k(cpu, queries, items, best, scores);
}
