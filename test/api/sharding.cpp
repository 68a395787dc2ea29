// Two ranks, which here are threads with a communicator of the user's own.
// Builds with: c++ -std=c++20 -pthread -Iinclude sharding.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/sharding.hpp>

#include <algorithm>
#include <array>
#include <barrier>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <thread>
#include <vector>

#include "expect.hpp"

namespace eb = embedbag;

namespace {

struct mailbox {
  std::barrier<> both{2};
  const void* from[2][2] = {};
};

struct two_threads {
  mailbox& shared;
  int own_rank;

  int rank() const { return own_rank; }
  int size() const { return 2; }

  template <class Backend, class T>
  void all_to_all(Backend& /*backend*/, eb::array_view<const T> send, std::span<const std::int64_t> send_counts,
                  eb::array_view<T> receive, std::span<const std::int64_t> receive_counts) {
    trade(send.data(), send.data() + send_counts[0], receive.data(), receive_counts[0], receive_counts[1]);
  }

  template <class Backend, class T>
  void all_gather(Backend& /*backend*/, eb::array_view<const T> send, eb::array_view<T> receive) {
    trade(send.data(), send.data(), receive.data(), send.size(), send.size());
  }

  template <class T>
  void trade(const T* for_first, const T* for_second, T* to, std::int64_t from_first, std::int64_t from_second) {
    shared.from[own_rank][0] = for_first;
    shared.from[own_rank][1] = for_second;
    shared.both.arrive_and_wait();
    to = std::copy_n(static_cast<const T*>(shared.from[0][own_rank]), from_first, to);
    std::copy_n(static_cast<const T*>(shared.from[1][own_rank]), from_second, to);
    shared.both.arrive_and_wait();
  }
};

using model_type = eb::sharded_collection<eb::layout::f32, two_threads>;

static_assert(eb::communicator<two_threads, eb::backend::host> && eb::sharded_like<model_type>);
static_assert(eb::local_collection<eb::mixed_collection<eb::layout::f32>>);

void collectives(two_threads ranks) {
  eb::backend::host cpu;
  const std::array<std::int64_t, 2> one_each{1, 1};
  const std::array mine{ranks.rank(), 10 + ranks.rank()};
  std::array<int, 2> got{};
  eb::all_to_all(cpu, ranks, mine, one_each, got, one_each);
  EXPECT(got[0] == 10 * ranks.rank() && got[1] == got[0] + 1);
  eb::all_gather(cpu, ranks, std::span(mine).first(1), got);
  eb::all_reduce(cpu, ranks, got);
  EXPECT(close_to(got, {0, 2}));
}

void separate_steps(two_threads ranks) {
  eb::backend::host cpu;
  const eb::schema schema({{.name = "items", .rows = 4, .dim = 2, .initializer = eb::uniform{2, 2}}},
                          {{.name = "item", .table = "items"}});
  const eb::planner_options room{.memory = {48, 48}, .bytes_per_value = 4, .bytes_per_row = 4, .replicate_up_to = 48};
  EXPECT(eb::plan_shards(schema, room).tables[0].kind == eb::sharding::replicated);
  const eb::table_placement split{
      .table = "items", .kind = eb::sharding::columns, .rank = 0, .same_batch = true, .split_output = true};
  EXPECT(model_type(cpu, ranks, schema, {{split}}).output_schema().total_width() == 1);
  EXPECT(model_type(cpu, ranks, schema, {{{"items", eb::sharding::whole, 1}}}).shard(0).rows ==
         std::int64_t{4} * ranks.rank());

  const eb::sharding_plan plan{.tables = {{.table = "items", .kind = eb::sharding::row_blocks}}};
  model_type model(cpu, ranks, schema, plan);
  eb::initialize(cpu, model);
  const eb::table_shard own{
      .rows = 2, .dim = 2, .first_row = std::int64_t{2} * model.rank(), .row_step = 1, .first_column = 0};
  EXPECT(model.shard(0) == own && model.plan() == plan && model.schema() == schema);
  EXPECT(model.rank_count() == 2 && model.table_count() == 1);

  const std::array<std::int64_t, 2> ids{0, 2};
  const auto batch = eb::fixed_bags(ids, 2);
  eb::matrix<float> d_out(1, 2);
  fill_with_ones(d_out);
  std::vector<float> d_weights(2);
  eb::weight_gradient(cpu, model, batch, d_out, d_weights);
  EXPECT(close_to(d_weights, {4, 4}) && model.traffic().ids_asked == 2 && model.traffic().collectives > 0);
  model.reset_traffic();
  EXPECT(model.traffic() == eb::shard_traffic{});

  const std::filesystem::path folder = std::filesystem::temp_directory_path() / "separate";
  eb::save_checkpoint(cpu, folder, model);
  eb::optimizer::sgd sgd(model, {.learning_rate = 1});
  eb::update(cpu, sgd, model, eb::backward(cpu, model, batch, d_out));
  EXPECT(close_to(model.local().static_table(0).row(0), {0, 0}));
  eb::load_checkpoint(cpu, folder, model);
  EXPECT(close_to(model.local().static_table(0).row(0), {2, 2}));
}

void run_rank(two_threads ranks) {
  collectives(ranks);
  separate_steps(ranks);

  eb::backend::host cpu;
  const eb::schema schema(
      {{.name = "items", .rows = 6, .dim = 2, .initializer = eb::uniform{2, 2}},
       {.name = "shops", .rows = 1, .dim = 2},
       {.name = "queries", .rows = 10, .dim = 1, .initializer = eb::uniform{5, 5}, .dynamic = eb::dynamic_options{}}},
      {{.name = "history", .table = "items", .pooling = eb::pooling::mean{}},
       {.name = "shop", .table = "shops"},
       {.name = "query", .table = "queries"}});
  eb::sharding_plan plan = eb::plan_shards(schema, {.memory = {1000, 1000}, .bag_lengths = {2, 1, 1}});
  plan["items"] = {.table = "items", .kind = eb::sharding::row_mod, .rotation = 1};
  plan["shops"].kind = eb::sharding::columns;
  plan["queries"] = {.table = "queries", .kind = eb::sharding::key};
  EXPECT(to_string(plan) == "items: row_mod, rotation 1\nshops: columns\nqueries: key\n");

  eb::sharded_collection<eb::layout::f32, two_threads> model(cpu, ranks, schema, plan);
  eb::initialize(cpu, model);
  EXPECT(model.shard("items").first_row == 1 - model.rank() && model.shard("shops").first_column == model.rank());
  model.local().static_table("shops").row(0)[0] = model.rank() == 0 ? 3 : 4;

  // One sample on each rank: history {0, 1}, shop {0}, query {-7}.
  const std::array<std::int64_t, 4> ids{0, 1, 0, -7};
  const std::array<std::int32_t, 4> offsets{0, 2, 3, 4};
  const eb::bags batch(ids, offsets);
  eb::matrix<float> out(1, model.output_schema().total_width());
  eb::renorm(cpu, model, batch, {.max_norm = 4});
  eb::lookup_or_insert(cpu, model, batch, out);
  EXPECT(close_to(out.row(0), {2, 2, 2.4, 3.2, 5}));

  eb::optimizer::sgd sgd(model, {.learning_rate = 1});
  fill_with_ones(out);
  eb::backward_update(cpu, sgd, model, batch, out);
  eb::lookup(cpu, model, batch, out);
  EXPECT(close_to(out.row(0), {1, 1, 0.4, 1.2, 3}));
  const std::vector<eb::shard_traffic> traffic = eb::gather_traffic(cpu, model);
  EXPECT(traffic[0].bytes_sent == traffic[1].bytes_received && model.traffic().ids_served > 0);

  const std::filesystem::path folder = std::filesystem::temp_directory_path() / "sharded";
  eb::save_checkpoint(cpu, folder, model, sgd);
  eb::load_checkpoint(cpu, folder, model, sgd);
  eb::mixed_collection<eb::layout::f32> served(schema);
  eb::load_sharded_checkpoint(cpu, folder, served);
  EXPECT(close_to(served.static_table("shops").row(0), {0.4, 1.2}) && served.dynamic_table("queries").size() == 1);
  eb::optimizer::sgd served_sgd(served, {});
  eb::load_sharded_checkpoint(cpu, folder, served, served_sgd);
  EXPECT(served_sgd.step() == 1);
}

}  // namespace

int main() {
  mailbox shared;
  const std::jthread second(run_rank, two_threads{shared, 1});
  run_rank({shared, 0});
}
