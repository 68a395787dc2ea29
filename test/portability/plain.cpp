// Usage: program [wide]. Runs the calls as this file has them, or as the wide file does.
#include "portability/calls.hpp"

int main(int argc, char** /*argv*/) {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(10, 37);
  eb::dynamic_table<eb::layout::f32> keyed(100, 8, eb::uniform{4, 4});
  eb::optimizer::adam adam(keyed, {});
  models shared = {{{{.name = "items", .rows = 10, .dim = 8, .initializer = eb::uniform{2, 2}}},
                    {{.name = "item", .table = "items"}}},
                   std::move(keyed),
                   std::move(adam)};
  const float total =
      argc > 1 ? calls_in_wide_file(cpu, items, shared) : table_calls(cpu, items) + model_calls(cpu, shared);
  return total == 0.8125F + 2 + 4 ? 0 : 1;
}
