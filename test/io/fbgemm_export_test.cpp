// FBGEMM's IntNBit tables, as the manual exports them.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <string>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/failure.hpp"

namespace {

namespace eb = embedbag;
namespace layout = eb::layout;
using eb::errc;
using namespace test;  // NOLINT(google-build-using-namespace)

struct exported {
  const eb::tensor_file file{EMBEDBAG_TEST_DIR "/golden/fbgemm_export.safetensors"};

  /// What FBGEMM looked up in a table. They are FP32, FP16, FP8, INT8, INT4 and INT2.
  grid lookups(const std::string& variant, std::int64_t table) const {
    return values_of(file.view<layout::f32>(variant + ".out")).part(0, 3, 16 * table, 16);
  }
};

template <eb::row_layout Layout>
grid decoded(const eb::table_view<const Layout>& rows) {
  eb::backend::host cpu;
  eb::table<layout::f32> floats(rows.rows(), rows.dim());
  eb::convert(cpu, rows, floats);
  return values_of(floats);
}

TEST_CASE_METHOD(exported, "every kind of IntNBit table has FBGEMM's values, whatever the operator's options") {
  for (const std::string variant : {"plain", "padded", "reversed", "e5m2"}) {
    for (int table = 0; table < 6; ++table) {
      const std::string name = variant + ".table" + std::to_string(table);
      INFO(name);
      CHECK(near(values_of(file.load<layout::f32>(name)), lookups(variant, table), 1e-6));
    }
  }
}

TEST_CASE_METHOD(exported, "an exported table is refused in any layout but its own") {
  CHECK(file.describe("padded.table2").layout == "fp8");
  CHECK(file.view<layout::nbit4>("padded.table4").dim() == 16);
  CHECK(refused(outcome_of([&] { file.view<layout::q4>("reversed.table4"); }), errc::bad_argument, {"nbit4"}));
  CHECK(refused(outcome_of([&] { file.view<layout::nbit8>("plain.table1"); }), errc::bad_argument, {"f16"}));
  CHECK(refused(outcome_of([&] { file.view<layout::nbit8>("plain.table2"); }), errc::bad_argument, {"fp8"}));
}

TEST_CASE_METHOD(exported, "FBGEMM's 4-bit and 2-bit rows with reverse_qparam are q4 and q2") {
  CHECK(near(decoded(file.view<layout::q4>("reversed_bytes.int4")), lookups("plain", 4), 1e-6));
  CHECK(near(decoded(file.view<layout::q2>("reversed_bytes.int2")), lookups("plain", 5), 1e-6));
}

TEST_CASE_METHOD(exported, "the bytes of floats are not read as floats") {
  const auto is_refused = [](const auto& call) { return refused(outcome_of(call), errc::bad_argument, {"floats"}); };
  CHECK(is_refused([&] { file.view<layout::f16>("reversed_bytes.fp16"); }));
  CHECK(is_refused([&] { file.view<layout::fp8>("reversed_bytes.fp8"); }));
  CHECK(is_refused([&] { file.view<layout::any>("reversed_bytes.fp16"); }));
  CHECK(is_refused([&] { file.load<layout::f32>("reversed_bytes.fp32"); }));
}

}  // namespace
