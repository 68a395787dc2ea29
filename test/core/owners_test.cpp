#include <embedbag/core/indexed_slices.hpp>
#include <embedbag/layout/quantized.hpp>
#include <embedbag/table/table.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory_resource>
#include <string>
#include <utility>

#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/failure.hpp"

namespace eb = embedbag;
using test::outcome_of;
using test::refused;
using f32_table = eb::table<eb::layout::f32>;

TEST_CASE("owners start zeroed, and give their memory back once however they move") {
  test::counting_resource memory;
  {
    f32_table table(3, 5, memory);
    eb::matrix<double> matrix(2, 7, memory);
    CHECK(memory.live_bytes == 15 * sizeof(float) + 14 * sizeof(double));
    CHECK(std::count(table.data(), table.data() + 15, 0.0F) == 15);
    CHECK(std::count(matrix.data(), matrix.data() + 14, 0.0) == 14);

    table.row(2)[4] = 7;
    f32_table other(1, 1, memory);
    other = std::move(table);
    CHECK(other.row(2)[4] == 7);
    CHECK(memory.live_bytes == 15 * sizeof(float) + 14 * sizeof(double));
  }
  CHECK(memory.live_bytes == 0);
}

TEST_CASE("an owner can live in a standard memory resource") {
  alignas(64) std::array<std::byte, 256> arena{};
  std::pmr::monotonic_buffer_resource memory(arena.data(), arena.size(), std::pmr::null_memory_resource());
  const f32_table table(4, 4, memory);
  CHECK(static_cast<const void*>(table.data()) == arena.data());
  CHECK_THROWS_AS(f32_table(100, 4, memory), std::bad_alloc);
}

TEST_CASE("large tables are aligned for huge pages, and small ones to a cache line") {
  const f32_table small(3, 3);
  const f32_table large(1 << 16, 16);
  CHECK(reinterpret_cast<std::uintptr_t>(small.data()) % 64 == 0);
  CHECK(reinterpret_cast<std::uintptr_t>(large.data()) % (2 << 20) == 0);
}

TEST_CASE("owners refuse sizes that are negative or overflow") {
  constexpr std::int64_t huge = std::int64_t{1} << 62;
  CHECK(refused(outcome_of([] { return f32_table(-1, 4); }), eb::errc::bad_shape, {"-1"}));
  CHECK(refused(outcome_of([] { return eb::table<eb::layout::q4>(4, -3); }), eb::errc::bad_shape, {"-3"}));
  CHECK(refused(outcome_of([] { return eb::matrix<float>(-2, -2); }), eb::errc::bad_shape, {"-2"}));
  CHECK(refused(outcome_of([] { return f32_table(huge, 4); }), eb::errc::too_large));
  CHECK(refused(outcome_of([] { return f32_table(huge, 1); }), eb::errc::too_large));
  CHECK(refused(outcome_of([] { return eb::table<eb::layout::q8>(1, INT64_MAX); }), eb::errc::too_large));
  CHECK(refused(outcome_of([] { return eb::indexed_slices<float>(2, huge, 2); }), eb::errc::too_large));

  test::counting_resource memory{.failing = 0};
  CHECK(refused(outcome_of([&] { return f32_table(2, 2, memory); }), eb::errc::out_of_memory, {"16 bytes"}));
}

TEST_CASE("a quantised row has its codes, then its scale and bias") {
  CHECK(eb::table<eb::layout::q8>(1, 5).stride() == 13);
  CHECK(eb::table<eb::layout::q4>(1, 5).stride() == 7);
  CHECK(eb::table<eb::layout::q2>(1, 5).stride() == 6);
}

TEST_CASE("aligned rows take a power of two bytes, or whole cache lines") {
  const auto [dim, stride] = GENERATE(
      Catch::Generators::table<int, int>({{0, 0}, {1, 1}, {3, 4}, {8, 8}, {9, 16}, {16, 16}, {17, 32}, {33, 48}}));
  test::counting_resource memory;
  const f32_table aligned(3, dim, {.align_rows = true, .allocator = memory});
  CHECK(aligned.stride() == stride);
  CHECK(aligned.row(2).data() == aligned.data() + 2 * aligned.stride());
  CHECK(std::ssize(aligned.row(2)) == dim);
  CHECK(memory.live_bytes == 3 * sizeof(float) * static_cast<std::size_t>(stride));
}

TEST_CASE("aligned rows count a quantised row's scale and bias, and refuse the sizes that packed ones do") {
  CHECK(eb::table<eb::layout::q8>(1, 32, {.align_rows = true}).stride() == 64);
  CHECK(eb::table<eb::layout::q8>(1, 128, {.align_rows = true}).stride() == 192);
  CHECK(eb::table<eb::layout::q4>(1, 5, {.align_rows = true}).stride() == 8);
  CHECK(refused(outcome_of([] { return f32_table(4, -3, {.align_rows = true}); }), eb::errc::bad_shape, {"-3"}));
  CHECK(refused(outcome_of([] { return f32_table(1, INT64_MAX, {.align_rows = true}); }), eb::errc::too_large));
  CHECK(refused(outcome_of([] { return f32_table(INT64_MAX / 3, 3, {.align_rows = true}); }), eb::errc::too_large));
}

TEST_CASE("a message too long for a status is cut, and says so") {
  const eb::status failure(eb::errc::bad_argument, {"id ", -7, " of ", 0.5, std::string(5000, 'x')}, 3);
  const std::string message = eb::error(failure).what();
  CHECK(message.starts_with("id -7 of 0.5xxx"));
  CHECK(message.ends_with("xxx..."));
  CHECK(failure.position() == 3);
}
