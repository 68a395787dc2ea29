// A model with every pooling on every kind of shard, and batches for it that each rank can make for all ranks.
#pragma once

#include <embedbag/mpi.hpp>
#include <embedbag/sharding.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <random>
#include <string>
#include <vector>

#include "support/back_end.hpp"

namespace test {

using sharded_model = eb::sharded_collection<eb::layout::f32, eb::mpi_communicator, space>;
using whole_model = eb::mixed_collection<eb::layout::f32, space>;

inline constexpr std::int64_t longest_bag = 5;

/// Tables with fewer rows, and fewer columns, than there may be ranks are among them.
inline eb::sharding_plan every_kind_of_shard(int ranks) {
  using enum eb::sharding;
  return {{{.table = "mod", .rotation = 2},
           {.table = "blocks", .kind = row_blocks},
           {.table = "whole", .kind = whole, .rank = ranks - 1},
           {.table = "columns", .kind = columns},
           {.table = "narrow", .kind = columns},
           {.table = "replicated", .kind = replicated},
           {.table = "gathered", .kind = columns, .same_batch = true},
           {.table = "split", .kind = columns, .same_batch = true, .split_output = true},
           {.table = "frozen"},
           {.table = "keyed", .kind = key},
           {.table = "keyed whole", .kind = whole, .rank = ranks / 2}}};
}

inline eb::schema schema_with(const std::vector<std::string>& poolings, const eb::initializer& values = eb::normal{}) {
  const eb::dynamic_options counts_misses = {.on_miss = eb::missing_key::default_row};
  const std::vector<eb::table_spec> tables = {{"mod", 23, 19, values},
                                              {"blocks", 6, 3, values, false, 0.3},
                                              {"whole", 9, 4, values},
                                              {"columns", 11, 21, values},
                                              {"narrow", 7, 2, values},
                                              {"replicated", 5, 8, values},
                                              {"gathered", 10, 7, values},
                                              {"split", 12, 5, values},
                                              {"frozen", 3, 2, values, true},
                                              {"keyed", 400, 6, values, false, {}, eb::dynamic_options{}},
                                              {"keyed whole", 400, 3, values, false, {}, counts_misses}};
  std::vector<eb::feature_spec> features;
  for (const std::string& pooling : poolings) {
    for (const eb::table_spec& table : tables) {
      features.push_back({table.name + " " + pooling, table.name, eb::pooling::any::named(pooling), longest_bag});
    }
  }
  return {tables, features};
}

/// One feature's bags and the gradient of its output, on the host.
struct feature_data {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> offsets = {0};
  std::vector<float> weights;
  grid d_out;

  void append(const feature_data& more) {
    for (std::size_t bag = 1; bag < more.offsets.size(); ++bag) offsets.push_back(count(ids) + more.offsets[bag]);
    ids.insert(ids.end(), more.ids.begin(), more.ids.end());
    weights.insert(weights.end(), more.weights.begin(), more.weights.end());
    d_out.values.insert(d_out.values.end(), more.d_out.values.begin(), more.d_out.values.end());
    d_out.rows += more.d_out.rows;
    d_out.cols = more.d_out.cols;
  }
};

/// Some ids are the padding id, -1.
inline feature_data random_feature(const eb::schema& schema, std::int64_t feature, std::int64_t bags,
                                   std::uint64_t seed) {
  const eb::table_spec& table = schema.table(schema.table_of(feature));
  std::mt19937_64 random(seed * 1000 + static_cast<std::uint64_t>(feature));
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() >> 1U) % limit; };
  feature_data made;
  for (std::int64_t bag = 0; bag < bags; ++bag) {
    for (std::int64_t left = below(longest_bag + 1); left > 0; --left) {
      const std::int64_t id = below(table.dynamic ? 60 : table.rows + 1) - 1;
      made.ids.push_back(table.dynamic && id > 0 ? (id - 30) * (std::int64_t{1} << 57) : id);
      made.weights.push_back(static_cast<float>(1 + below(8)) / 4);
    }
    made.offsets.push_back(count(made.ids));
  }
  made.d_out.rows = schema.feature(feature).pooling.combines == eb::combiner::none ? count(made.ids) : bags;
  made.d_out.cols = table.dim;
  while (count(made.d_out.values) < made.d_out.rows * table.dim) {
    made.d_out.values.push_back(static_cast<double>(below(2001) - 1000) / 1024);
  }
  return made;
}

inline grid part_of(const grid& all, const eb::table_shard& shard) {
  grid part;
  part.rows = shard.rows;
  part.cols = shard.dim;
  for (std::int64_t at = 0; at < shard.rows * shard.dim; ++at) {
    const std::int64_t row = shard.first_row + at / shard.dim * shard.row_step;
    part.values.push_back(all.values[static_cast<std::size_t>(row * all.cols + shard.first_column + at % shard.dim)]);
  }
  return part;
}

/// The arguments of a collection's calls, with an array for each feature, in the back end's space.
struct step_arguments {
  std::vector<eb::bags<space>> batch;
  std::vector<f32_matrix> out;
  std::vector<f32_matrix> d_out;
  std::vector<array<float>> d_weights;

  void add(const feature_data& feature, bool weighted, bool gives_padding = true) {
    const auto& ids = indices_.emplace_back(upload(feature.ids));
    eb::bag_options<space> options;
    if (gives_padding) options.padding_id = -1;
    if (weighted) options.weights = weights_.emplace_back(upload(feature.weights));
    const eb::array_view<const std::int64_t, space> id_view(ids);
    batch.emplace_back(id_view, indices_.emplace_back(upload(feature.offsets)), options);
    d_out.push_back(upload<f32_matrix>(feature.d_out));
    out.push_back(upload<f32_matrix>(feature.d_out));
    d_weights.push_back(upload(feature.weights));
  }

 private:
  std::vector<array<std::int64_t>> indices_;
  std::vector<array<float>> weights_;
};

/// This rank's batch and the joined one. Rank 1 has no bags, but for the features that all ranks share.
struct random_step {
  step_arguments mine;
  step_arguments joined;
  /// Where this rank's outputs, and its ids, stand among the joined ones.
  std::vector<eb::table_shard> outputs;
  std::vector<std::int64_t> first_ids;

  random_step(const sharded_model& model, std::uint64_t seed, int bags = 19) {
    const eb::schema& schema = model.schema();
    for (std::int64_t feature = 0; feature < schema.feature_count(); ++feature) {
      const eb::table_placement& placed = model.plan()[schema.feature(feature).table];
      const bool weighted = seed % 2 == 1 && !eb::detail::picks_a_row(schema.feature(feature).pooling.combines);
      feature_data all;
      for (int rank = 0; rank < (placed.same_batch ? 1 : model.rank_count()); ++rank) {
        feature_data part =
            random_feature(schema, feature, rank == 1 ? 0 : bags + 3 * rank, seed * 10 + static_cast<unsigned>(rank));
        eb::table_shard place = {part.d_out.rows, part.d_out.cols, all.d_out.rows};
        const std::int64_t first_id = count(all.ids);
        all.append(part);
        if (!placed.same_batch && rank != model.rank()) continue;
        if (placed.split_output) {
          place.dim = model.shard(placed.table).dim;
          place.first_column = model.shard(placed.table).first_column;
          part.d_out = part_of(part.d_out, place);
        }
        mine.add(part, weighted, !schema.feature(feature).padding_id);
        outputs.push_back(place);
        first_ids.push_back(first_id);
      }
      joined.add(all, weighted);
    }
  }
};

/// Each of the keys has the row that it has among all keys, and the ranks have as many keys as there are.
inline verdict same_keyed_rows(const std::vector<std::int64_t>& keys, const grid& rows,
                               const std::vector<std::int64_t>& all_keys, const grid& all_rows, double tolerance) {
  std::int64_t total = count(keys);
  MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  if (total != count(all_keys)) return {text("the ranks have ", total, " keys, not ", count(all_keys))};
  for (std::int64_t row = 0; row < count(keys); ++row) {
    const std::int64_t place = std::find(all_keys.begin(), all_keys.end(), at(keys, row)) - all_keys.begin();
    if (verdict same = near(rows.part(row, 1), all_rows.part(place, 1), tolerance); !same) return same;
  }
  return {};
}

/// Every shard is its part of the whole table. All ranks call it.
inline verdict same_tables(back_end& be, const sharded_model& model, const whole_model& whole, double tolerance) {
  verdict all;
  for (std::int64_t table = 0; table < model.table_count(); ++table) {
    verdict same;
    if (model.schema().table(table).dynamic) {
      const auto got = eb::export_entries(be, model.local().dynamic_table(table));
      const auto wanted = eb::export_entries(be, whole.dynamic_table(table));
      same = same_keyed_rows(download(be, got.keys), download(be, got.rows), download(be, wanted.keys),
                             download(be, wanted.rows), tolerance);
    } else {
      const grid wanted = part_of(download(be, whole.static_table(table)), model.shard(table));
      same = near(download(be, model.local().static_table(table)), wanted, tolerance);
    }
    if (!same) all.problem += text("table ", model.schema().table(table).name, ": ", same.problem, "\n");
  }
  return all;
}

}  // namespace test
