#include "support/random.hpp"

#include <array>

namespace test {

grid random::values(std::int64_t rows, std::int64_t cols) {
  grid made(rows, cols);
  for (double& value : made.values) value = between(-1, 1);
  return made;
}

std::vector<std::int64_t> random::ids(std::int64_t id_count, std::int64_t rows) {
  std::vector<std::int64_t> made(static_cast<std::size_t>(id_count));
  for (std::int64_t& id : made) id = below(rows);
  return made;
}

std::vector<float> random::weights(std::int64_t id_count) {
  std::vector<float> made(static_cast<std::size_t>(id_count));
  for (float& weight : made) weight = static_cast<float>(between(0.25, 2));
  return made;
}

batch random::bags(const batch_shape& shape) {
  constexpr std::array types{integer::int64, integer::int32, integer::uint32, integer::uint64};
  batch made{.offsets = {0}, .skip_bad_ids = shape.with_bad_ids};
  made.given_as = one_of({form::offsets, form::offsets, form::starts, form::fixed});
  if (shape.bags == 0 || shape.longest == 0) made.given_as = form::offsets;
  made.id_type = one_of(types);
  made.offset_type = one_of(types);
  for (std::int64_t bag = 0; bag < shape.bags; ++bag) {
    made.offsets.push_back(made.offsets.back() +
                           (made.given_as == form::fixed ? shape.longest : below(shape.longest + 1)));
  }
  made.ids = ids(made.offsets.back(), shape.rows);
  if (shape.weighted) made.weights = weights(count(made.ids));
  const std::int64_t negative = made.id_type == integer::uint32 ? 0xffffffffLL : -1;
  if (shape.padded) made.padding_id = one_in(2) ? negative : below(shape.rows);
  for (std::int64_t& id : made.ids) {
    if (shape.padded && one_in(4)) id = *made.padding_id;
    if (shape.with_bad_ids && one_in(5)) id = one_of({shape.rows, negative - 1, std::int64_t{0x7fffffff}});
  }
  return made;
}

}  // namespace test
