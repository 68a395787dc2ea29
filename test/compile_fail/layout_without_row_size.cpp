// error: a layout needs std::int64_t row_size
#include <embedbag/embedbag.hpp>

struct plain {
  using storage_type = float;
  using value_type = float;

  static auto load(const float* row, std::int64_t /*dim*/, auto at) { return at.load(row); }
};

const embedbag::table<plain> items(2, 4);
