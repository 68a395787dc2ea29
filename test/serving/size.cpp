// A program with one q8 lookup, or with WITHOUT_LOOKUP none. What it looks up is unknown to the compiler.
#include <cstdint>
#include <cstdio>

#ifndef WITHOUT_LOOKUP
#include <embedbag_single.hpp>
#endif

std::uint8_t packed[1024];
std::int64_t ids[8];
float pooled[1024];

int main(int argc, char** /*argv*/) {
  std::printf("%d\n", argc);
#ifndef WITHOUT_LOOKUP
  namespace eb = embedbag;
  eb::backend::host cpu;
  const eb::table_view<const eb::layout::q8> items(packed, argc, argc);
  const eb::matrix_view<float> out(pooled, 8 / argc, argc);
  const eb::status outcome = eb::try_lookup<eb::pooling::sum>(cpu, items, eb::fixed_bags(ids, argc), out);
  std::puts(outcome.message());
  return outcome.ok() ? 0 : 1;
#endif
}
