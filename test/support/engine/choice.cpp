// Which engines a test program has.
#include "support/engine.hpp"

const test::engine_list& test::engines() {
#ifdef EMBEDBAG_TEST_CUDA
  static const engine_list chosen{host_engines().front(), cuda_engine()};
#else
  static const engine_list chosen = host_engines();
#endif
  return chosen;
}
