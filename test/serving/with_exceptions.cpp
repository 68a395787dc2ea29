// Linked with without_exceptions.cpp, in either order, this file still catches what the library throws.
#include <embedbag_single.hpp>

#include <array>
#include <cstdint>

#include "api/expect.hpp"
#include "serving/halves.hpp"
#include "support/scratch_folder.hpp"

namespace eb = embedbag;

namespace {

template <class Call>
eb::errc thrown_by(const Call& call) {
  try {
    call();
  } catch (const eb::error& error) {
    return error.code();
  }
  return eb::errc::ok;
}

}  // namespace

int main() {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> trained(5, 2);
  eb::table<eb::layout::q8> small(5, 2);
  number_rows(trained);
  eb::convert(cpu, trained, small);
  const test::scratch_folder folder;
  eb::save(folder / "model", {{"items", small}});
  serve_without_exceptions(folder / "model");

  const eb::tensor_file file(folder / "model");
  const auto items = file.view<eb::layout::q8>("items");
  std::array<std::int64_t, 2> ids{1, 5};
  std::array<float, 2> pooled{};
  const auto batch = eb::fixed_bags(ids, 2);
  const eb::matrix_view<float> out(pooled.data(), 1, 2);
  EXPECT(thrown_by([&] { const eb::tensor_file absent(folder / "absent"); }) == eb::errc::io);
  EXPECT(thrown_by([&] { file.view<eb::layout::q8>("other"); }) == eb::errc::bad_argument);
  EXPECT(thrown_by([&] { eb::lookup<eb::pooling::sum>(cpu, items, batch, out); }) == eb::errc::bad_id);
}
