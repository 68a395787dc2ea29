// Usage: shrunk_keys FILE. Checks that shrink has kept the keys of fixtures/checksums.safetensors with their rows.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <array>

namespace eb = embedbag;

int main(int /*argc*/, char** argv) {
  eb::backend::host cpu;
  eb::dynamic_table<eb::layout::f16> table(9, 1);
  eb::load_checkpoint(cpu, eb::tensor_file(argv[1]), table);
  const std::array keys{1, 3};
  eb::matrix<float> out(2, 1);
  eb::lookup<eb::pooling::sum>(cpu, table, eb::fixed_bags(keys, 1), out);
  return out(0, 0) == 10 && out(1, 0) == 30 ? 0 : 1;
}
