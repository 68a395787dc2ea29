// Partial packs, which each instruction set reads and writes in a way of its own, and folds of several packs.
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

/// Counts the lanes in which folds_of() and fold() differ, for an operation in which the order matters.
struct compare_folds {
  template <eb::simd::team Team>
  EMBEDBAG_INLINE int operator()(Team /*team*/) const {
    using pack = eb::simd::team_pack<Team, float>;
    const auto operation = [](const pack& a, const pack& b) EMBEDBAG_LAMBDA { return a * 3 - b; };
    pack packs[pack::width];
    float wanted[pack::width];
    for (int i = 0; i < pack::width; ++i) {
      packs[i] = (pack::lane_numbers() - i) * pack::lane_numbers() + 7 * i;
      wanted[i] = packs[i].fold(operation);
    }
    return static_cast<int>(if_equal(pack::folds_of(packs, operation), pack::from_lanes(wanted), 0, 1).sum());
  }
};

}  // namespace

TEST_CASE("packs that are folded together are each folded in the usual order", "[kernels]") {
  for (const eb::isa limit : {eb::isa::portable, eb::isa::avx2, eb::isa::avx512})
    CHECK(eb::detail::run_kernel<int>(eb::best_isa(limit), compare_folds{}) == 0);
}

TEST_CASE("lanes past the count load as zero, and are not stored", "[kernels]") {
  check_partial_packs<float, float>();
  check_partial_packs<double, double>();
  check_partial_packs<float, eb::float16>();
  check_partial_packs<float, eb::bfloat16>();
}
