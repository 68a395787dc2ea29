#pragma once

#include "device_checker/kernel_language.hpp"

namespace cooperative_groups {

struct grid_group {
  static void sync() { checker::meet(checker::meeting::grid_barrier, ~0U, 0, checker::lane()); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
