#include "portability/calls.hpp"

float calls_in_wide_file(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, models& shared) {
  eb::backend::host own;
  return table_calls(own, items) + model_calls(cpu, shared);
}
