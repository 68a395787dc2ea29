// error: a pooling's hook is double divisor
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

struct halved {
  static constexpr eb::combiner combines = eb::combiner::add;
  double divisor(const eb::bag_totals& /*bag*/) { return 2; }
};

const eb::pooling::any rule = halved{};
