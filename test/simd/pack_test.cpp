// Partial packs, which each instruction set reads and writes in a way of its own.
#include <embedbag/simd/dispatch.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "support/catch.hpp"

namespace {

namespace eb = embedbag;

/// Loads the first `count` columns, if that is less than a pack. Stores the whole pack, and then those columns again.
template <class T, class Stored>
struct copy_partial_pack {
  const Stored* from;
  int count;
  T* whole;
  Stored* partial;

  template <eb::simd::team Team>
  EMBEDBAG_INLINE int operator()(Team /*team*/) const {
    using pack = eb::simd::team_pack<Team, T>;
    if (count >= pack::width) return 0;
    const eb::simd::columns<pack, int> first = {0, count};
    const pack loaded = first.load(from);
    eb::simd::columns<pack, eb::simd::all_lanes>{0, {}}.store(whole, loaded);
    first.store(partial, loaded);
    return pack::width;
  }
};

template <class T, class Stored>
void check_partial_packs() {
  for (const eb::isa limit : {eb::isa::portable, eb::isa::avx2, eb::isa::avx512}) {
    for (int count = 1; count < 16; ++count) {
      CAPTURE(name(eb::best_isa(limit)), count);
      std::vector<Stored> from(static_cast<std::size_t>(count));
      std::ranges::generate(from, [next = 0.0F]() mutable { return Stored(++next); });
      std::vector<T> whole(16, -1);
      std::vector<Stored> partial(16, Stored(-1.0F));
      const int width = eb::detail::run_kernel<int>(
          eb::best_isa(limit), copy_partial_pack<T, Stored>{from.data(), count, whole.data(), partial.data()});
      for (int lane = 0; lane < width; ++lane) {
        CHECK(whole.data()[lane] == static_cast<T>(lane < count ? lane + 1 : 0));
        CHECK(static_cast<T>(partial.data()[lane]) == static_cast<T>(lane < count ? lane + 1 : -1));
      }
    }
  }
}

}  // namespace

TEST_CASE("lanes past the count load as zero, and are not stored", "[kernels]") {
  check_partial_packs<float, float>();
  check_partial_packs<double, double>();
  check_partial_packs<float, eb::float16>();
  check_partial_packs<float, eb::bfloat16>();
}
