// As <windows.h> leaves them.
#define min(a, b) ((a) < (b) ? (a) : (b))  // NOLINT(readability-identifier-naming)
#define max(a, b) ((a) < (b) ? (b) : (a))  // NOLINT(readability-identifier-naming)

#include "portability/step.hpp"

int main() { return step_built_here() != 0 && step_built_here() == step_built_natively() ? 0 : 1; }
