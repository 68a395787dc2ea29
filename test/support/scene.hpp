// A collection with a batch and a gradient for it, and what the reference makes of them feature by feature.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/back_end.hpp"
#include "support/random.hpp"

namespace test {

using f32_collection = eb::collection<eb::layout::f32, space>;

inline void fill(back_end& be, f32_collection& model, const std::vector<grid>& tables) {
  finish(be);
  for (std::int64_t t = 0; t < model.table_count(); ++t) {
    const std::vector<float> values = vector_of<float>(at(tables, t).values);
    eb::detail::copy_elements<space, eb::memory::host>(model.table(t).data(), values.data(), count(values));
  }
}

/// Compares each of a collection's tables, or each of some matrices.
template <class Parts>
verdict all_near(back_end& be, const Parts& got, const std::vector<grid>& wanted, double tolerance = 1e-5) {
  for (std::int64_t i = 0; i < count(wanted); ++i) {
    verdict found;
    if constexpr (eb::collection_like<Parts>) {
      found = near(download(be, got.table(i)), at(wanted, i), tolerance);
    } else {
      found = near(download(be, at(got, i)), at(wanted, i), tolerance);
    }
    if (!found) return {text("part ", i, ": ", found.problem)};
  }
  return {};
}

/// A batch in the back end's memory.
struct placed_batch {
  array<std::int64_t> ids;
  array<std::int32_t> offsets;
  array<std::int32_t> lengths;
  array<float> weights;
  eb::bag_options<space> options;

  explicit placed_batch(const batch& source)
      : ids(upload(source.ids)), offsets(upload(vector_of<std::int32_t>(source.offsets))) {
    std::vector<std::int64_t> sizes;
    for (std::int64_t bag = 0; bag < source.size(); ++bag)
      sizes.push_back(at(source.offsets, bag + 1) - at(source.offsets, bag));
    lengths = upload(vector_of<std::int32_t>(sizes));
    if (source.weights) options.weights = weights = upload(*source.weights);
    options.padding_id = source.padding_id;
    options.has_spare_room = source.has_spare_room();
    if (source.skip_bad_ids) options.on_bad_id = eb::bad_id::skip;
  }

  eb::bags<space> bags() const { return {ids, offsets, options}; }
  eb::jagged_lengths<space> by_lengths() const { return {ids, lengths, options}; }
};

class scene {
 public:
  /// Up to four tables and seven features. With `samples` below 0, each feature has a batch size of its own.
  scene(random& draw, std::int64_t samples) : scene(draw, samples, draw.one_in(2)) {}

  eb::schema schema;
  std::vector<grid> tables;
  std::vector<batch> parts;
  std::vector<grid> d_outs;

  pool pool_of(std::int64_t f) const {
    return *std::ranges::find_if(
        every_pool, [&](pool rule) { return name(rule) == std::string(schema.feature(f).pooling.name()); });
  }

  /// Feature-major. Unlike the parts, it does not repeat the features' padding ids.
  batch joined() const {
    batch all = parts.front();
    if (schema.feature(0).padding_id) all.padding_id.reset();
    for (auto part = parts.begin() + 1; part != parts.end(); ++part) {
      for (std::int64_t bag = 1; bag <= part->size(); ++bag)
        all.offsets.push_back(count(all.ids) + at(part->offsets, bag));
      all.ids.insert(all.ids.end(), part->ids.begin(), part->ids.end());
      if (all.weights) all.weights->insert(all.weights->end(), part->weights->begin(), part->weights->end());
    }
    return all;
  }

  /// The features' matrices side by side. The slots that an unpooled bag leaves get the filler.
  grid wide(const std::vector<grid>& matrices, double filler) const {
    grid all(parts.front().size(), schema.total_width(), filler);
    for (std::int64_t f = 0; f < count(parts); ++f) {
      const grid& part = at(matrices, f);
      const std::vector<std::int64_t>& offsets = at(parts, f).offsets;
      for (std::int64_t bag = 0; bag < all.rows; ++bag) {
        const bool unpooled = pool_of(f) == pool::none;
        const std::int64_t first = unpooled ? at(offsets, bag) : bag;
        const grid rows = part.part(first, unpooled ? at(offsets, bag + 1) - first : 1);
        std::ranges::copy(rows.values, &all(bag, schema.first_column(f)));
      }
    }
    return all;
  }

  std::vector<grid> outputs() const {
    std::vector<grid> all;
    all.reserve(parts.size());
    for (std::int64_t f = 0; f < count(parts); ++f)
      all.push_back(reference::lookup(pool_of(f), table_of(f), at(parts, f)));
    return all;
  }

  const grid& table_of(std::int64_t f) const { return at(tables, schema.table_of(f)); }

  slices gradient(std::int64_t t) const {
    slices all{.values = grid(0, at(tables, t).cols), .dense_rows = at(tables, t).rows};
    for (std::int64_t f = 0; f < count(parts); ++f) {
      if (schema.table_of(f) != t || schema.table(t).frozen) continue;
      const slices some = reference::backward(pool_of(f), table_of(f), at(parts, f), at(d_outs, f));
      all.ids.insert(all.ids.end(), some.ids.begin(), some.ids.end());
      all.values.values.insert(all.values.values.end(), some.values.values.begin(), some.values.values.end());
      all.values.rows += some.values.rows;
    }
    return reference::coalesce(all);
  }

 private:
  static constexpr std::int64_t longest = 4;

  scene(random& draw, std::int64_t samples, bool weighted) : schema(any_schema(draw, weighted)) {
    for (const eb::table_spec& spec : schema.tables()) tables.push_back(draw.values(spec.rows, spec.dim));
    const auto has_padding = [](const eb::feature_spec& spec) { return spec.padding_id.has_value(); };
    const bool padded = draw.one_in(2) && std::ranges::none_of(schema.features(), has_padding);
    const bool skips = draw.one_in(3);
    for (std::int64_t f = 0; f < schema.feature_count(); ++f) {
      batch part = draw.bags({.rows = table_of(f).rows,
                              .bags = samples < 0 ? draw.below(6) : samples,
                              .longest = longest,
                              .weighted = weighted});
      part.padding_id = padded ? 1 : schema.feature(f).padding_id;
      if (part.padding_id && !part.ids.empty()) part.ids.front() = *part.padding_id;
      part.skip_bad_ids = skips;
      if (skips && !part.ids.empty()) part.ids.back() = table_of(f).rows;
      d_outs.push_back(draw.values(part.output_rows(pool_of(f)), table_of(f).cols));
      parts.push_back(part);
    }
  }

  static eb::schema any_schema(random& draw, bool weighted) {
    std::vector<eb::table_spec> specs;
    for (std::int64_t t = draw.below(4); t >= 0; --t) {
      specs.push_back({.name = text("table ", t),
                       .rows = 1 + draw.below(30),
                       .dim = draw.one_of({1, 3, 8, 17, 72}),
                       .frozen = draw.one_in(5)});
      if (!specs.back().frozen && draw.one_in(3)) specs.back().learning_rate = 0.5;
    }
    using choices = std::vector<std::optional<std::int64_t>>;
    const choices paddings = draw.one_in(2) ? choices(1) : draw.one_of({choices{0}, choices{std::nullopt, 0, 1, -2}});
    std::vector<eb::feature_spec> features;
    for (std::int64_t f = draw.below(7); f >= 0; --f) {
      pool rule = draw.one_of(every_pool);
      if (weighted && picks(rule)) rule = pool::none;
      features.push_back({text("feature ", f), draw.one_of(specs).name, eb::pooling::any::named(name(rule))});
      if (rule == pool::none || draw.one_in(3)) features.back().max_length = longest;
      features.back().padding_id = draw.one_of(paddings);
    }
    return {specs, features};
  }
};

}  // namespace test
