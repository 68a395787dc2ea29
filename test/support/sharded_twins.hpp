// Compares a sharded model with a whole one that is given every rank's batch.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "support/sharded.hpp"

namespace test {

inline constexpr double rounding = 2e-5;

inline std::vector<std::string> all_poolings() {
  return {"sum", "mean", "mean_by_count", "sqrtn", "max", "min", "none"};
}

/// A sharded model, and a whole one that starts the same.
struct twins {
  back_end be;
  eb::mpi_communicator ranks{MPI_COMM_WORLD};
  sharded_model model;
  whole_model whole;
  bool is_last = ranks.rank() == ranks.size() - 1;
  std::string last_rank = text("rank ", ranks.size() - 1);

  explicit twins(const eb::schema& schema = schema_with(all_poolings()), const eb::sharding_plan& plan = {})
      : model(be, ranks, schema, plan.tables.empty() ? every_kind_of_shard(ranks.size()) : plan), whole(schema) {
    eb::initialize(be, model);
    eb::initialize(be, whole);
  }

  /// Gives the dynamic tables about half of the keys that other steps have.
  void insert_some_keys() {
    random_step step(model, 9, 1);
    eb::lookup_or_insert(be, model, step.mine.batch, step.mine.out);
    eb::lookup_or_insert(be, whole, step.joined.batch, step.joined.out);
  }

  verdict same(double tolerance = rounding) { return same_tables(be, model, whole, tolerance); }

  verdict same_outputs(const random_step& step) {
    for (std::size_t feature = 0; feature < step.outputs.size(); ++feature) {
      const grid wanted = part_of(download(be, step.joined.out[feature]), step.outputs[feature]);
      const verdict alike = near(download(be, step.mine.out[feature]), wanted, rounding);
      if (!alike) return {text(model.schema().features()[feature].name, ": ", alike.problem)};
    }
    return {};
  }
};

}  // namespace test
