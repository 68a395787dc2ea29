// Catch2 2.13's implementation is compiled here, once for all test programs.
#include "support/run_tests.hpp"

#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

int run_tests(int argc, char** argv) {
  // Catch2 2.13 returns the number of failures, and 77 of them would read as a skip.
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
