// What the tests of dynamic tables share: their calls on plain vectors, and a model of one in a std::map.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "support/back_end.hpp"

namespace test {

using keys = std::vector<std::int64_t>;
using stacked_view = eb::dynamic_table<eb::layout::f32, space>;
using keyed_adagrad = eb::optimizer::adagrad<space>;

inline constexpr eb::normal start_values = {.seed = 5};
inline constexpr eb::optimizer::adagrad_rule adagrad_settings = {.learning_rate = 0.5, .initial_accumulator = 0.25};

/// The means of bags of `length` keys. A const table is only read.
template <class Table>
grid means(back_end& be, Table& table, const keys& ids, std::int64_t length = 1,
           const eb::bag_options<space>& options = {}) {
  const auto uploaded = upload(ids);
  f32_matrix out(count(ids) / length, table.dim());
  if constexpr (std::is_const_v<Table>) {
    eb::lookup<eb::pooling::mean>(be, table, eb::fixed_bags(uploaded, length, options), out);
  } else {
    eb::lookup_or_insert<eb::pooling::mean>(be, table, eb::fixed_bags(uploaded, length, options), out);
  }
  return download(be, out);
}

inline std::int64_t erase(back_end& be, stacked_view& table, const keys& ids) {
  return eb::erase_keys(be, table, upload(ids));
}

/// All that a table holds.
struct snapshot {
  keys ids;
  keys last_used;
  keys uses;
  grid rows;
  grid state;
  std::int64_t clock = 0;
};

template <class Layout>
snapshot snapshot_of(back_end& be, const eb::dynamic_entries<Layout, space>& all) {
  return {download(be, all.keys), download(be, all.last_used), download(be, all.uses),
          download(be, all.rows), download(be, all.state),     all.clock};
}

template <eb::model_like Table, class... Optimizer>
snapshot snapshot_of(back_end& be, const Table& table, const Optimizer&... optimizer) {
  return snapshot_of(be, eb::export_entries(be, table, optimizer...));
}

inline verdict same(const snapshot& got, const snapshot& wanted, double tolerance = 0) {
  if (got.ids != wanted.ids) return {text("other keys: ", got.ids.size(), " for ", wanted.ids.size())};
  if (got.last_used != wanted.last_used || got.uses != wanted.uses || got.clock != wanted.clock) return {"other usage"};
  if (const verdict rows = near(got.rows, wanted.rows, tolerance); !rows) return {"rows: " + rows.problem};
  return near(got.state, wanted.state, tolerance);
}

/// A dynamic table with Adagrad, by the book. It counts sightings exactly, as a roomy sketch does.
struct table_model {
  struct entry {
    std::vector<double> row;
    std::vector<double> state;
    std::int64_t last_used = 0;
    std::int64_t uses = 0;
  };

  std::int64_t capacity;
  std::int64_t dim;
  eb::dynamic_options options;
  std::map<std::int64_t, std::vector<double>> start_rows = {};
  std::map<std::int64_t, entry> entries = {};
  std::multimap<std::int64_t, entry> evicted = {};
  std::map<std::int64_t, std::int64_t> sightings = {};
  eb::dynamic_counters counters = {};
  std::int64_t clock = 0;

  /// False, with nothing changed, if the call is refused.
  bool insert(const keys& ids, bool assigning) {
    std::map<std::int64_t, std::int64_t> missed;
    for (const std::int64_t key : ids) {
      if (!entries.contains(key)) ++missed[key];
    }
    keys arriving;
    for (const auto& [key, times] : missed) {
      if (assigning || sightings[key] + times >= options.admit_after) arriving.push_back(key);
    }
    const std::int64_t excess = std::max<std::int64_t>(count(entries) + count(arriving) - capacity, 0);
    const keys leaving = lowest(ids, excess);
    const std::int64_t refused = excess - count(leaving);
    if (refused > 0 && (assigning || options.on_full == eb::when_full::error)) return false;

    ++clock;
    for (const auto& [key, times] : missed) {
      if (!assigning) counters.misses += times;
      if (!std::ranges::binary_search(arriving, key)) sightings[key] += times;
    }
    counters.deferrals += count(missed) - count(arriving);
    arriving.resize(arriving.size() - static_cast<std::size_t>(refused));
    counters.inserts += count(arriving);
    counters.evictions += count(leaving);
    counters.refusals += refused;
    for (const std::int64_t key : leaving) evict(key);
    for (const std::int64_t key : arriving) {
      entries[key] = {start_rows.at(key), grid(1, dim, adagrad_settings.initial_accumulator).values};
    }
    for (const std::int64_t key : ids) {
      if (!entries.contains(key)) continue;
      if (options.count_repeats || entries[key].last_used != clock) ++entries[key].uses;
      entries[key].last_used = clock;
    }
    return true;
  }

  std::int64_t expire(std::int64_t time) {
    keys idle;
    for (const auto& [key, held] : entries) {
      if (held.last_used < time) idle.push_back(key);
    }
    for (const std::int64_t key : idle) evict(key);
    return count(idle);
  }

  /// Calls function(bag, key, its share of the mean) for each id that has a row.
  template <class Function>
  void for_each_share(const keys& ids, std::int64_t length, const Function& function) const {
    for (std::int64_t bag = 0; bag < count(ids) / length; ++bag) {
      keys found(ids.begin() + bag * length, ids.begin() + (bag + 1) * length);
      std::erase_if(found, [&](std::int64_t key) { return !entries.contains(key); });
      const auto divisor = static_cast<double>(options.on_miss == eb::missing_key::skip ? count(found) : length);
      for (const std::int64_t key : found) function(bag, key, 1 / divisor);
    }
  }

  grid means(const keys& ids, std::int64_t length) const {
    grid out(count(ids) / length, dim);
    for_each_share(ids, length, [&](std::int64_t bag, std::int64_t key, double share) {
      for (std::int64_t c = 0; c < dim; ++c) out(bag, c) += share * at(entries.at(key).row, c);
    });
    return out;
  }

  /// Returns the keys that moved.
  keys step(const keys& ids, std::int64_t length, const grid& d_out) {
    std::map<std::int64_t, grid> gradients;
    for_each_share(ids, length, [&](std::int64_t bag, std::int64_t key, double share) {
      grid& sum = gradients.try_emplace(key, 1, dim).first->second;
      for (std::int64_t c = 0; c < dim; ++c) sum(0, c) += share * d_out(bag, c);
    });
    keys moved;
    for (const auto& [key, g] : gradients) {
      moved.push_back(key);
      for (std::int64_t c = 0; c < dim; ++c) {
        const double squares = at(entries[key].state, c) += g(0, c) * g(0, c);
        at(entries[key].row, c) -= adagrad_settings.learning_rate * g(0, c) / std::sqrt(squares);
      }
    }
    return moved;
  }

  snapshot all() const { return listed(entries); }
  snapshot take_evicted() { return listed(std::exchange(evicted, {})); }

 private:
  void evict(std::int64_t key) {
    if (options.keep_evicted) evicted.emplace(key, entries[key]);
    entries.erase(key);
  }

  template <class Map>
  snapshot listed(const Map& some) const {
    snapshot made = {{}, {}, {}, grid(0, dim), grid(0, dim), clock};
    made.rows.rows = made.state.rows = count(some);
    for (const auto& [key, held] : some) {
      made.ids.push_back(key);
      made.last_used.push_back(held.last_used);
      made.uses.push_back(held.uses);
      made.rows.values.insert(made.rows.values.end(), held.row.begin(), held.row.end());
      made.state.values.insert(made.state.values.end(), held.state.begin(), held.state.end());
    }
    return made;
  }

  keys lowest(const keys& in_use, std::int64_t wanted) const {
    if (wanted == 0 || options.on_full == eb::when_full::error) return {};
    const std::set used(in_use.begin(), in_use.end());
    std::set<std::tuple<std::int64_t, std::int64_t, std::int64_t>> ranks;
    for (const auto& [key, held] : entries) {
      if (used.contains(key) || held.last_used > clock + 1 - options.calls_in_flight) continue;
      ranks.emplace(options.on_full == eb::when_full::evict_least_frequent ? held.uses : 0, held.last_used, key);
      if (count(ranks) > wanted) ranks.erase(std::prev(ranks.end()));
    }
    keys chosen;
    for (const auto& rank : ranks) chosen.push_back(std::get<2>(rank));
    return chosen;
  }
};

}  // namespace test
