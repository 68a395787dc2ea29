#include "portability/step.hpp"

float step_built_natively() { return step_built_here(); }
