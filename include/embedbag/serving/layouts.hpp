// Layouts as run-time values, for a server that learns them from its file.
#pragma once

#include <embedbag/io/format/tensor_file.hpp>
#include <embedbag/layout/shipped.hpp>
#include <embedbag/ops/lookup_dot.hpp>
#include <embedbag/ops/top_k.hpp>
#include <embedbag/serving/stored_tables.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The layouts that tables can be converted to. Those that sum in double are left out, since results are floats.
#ifdef EMBEDBAG_TEST_FEW_KERNELS
using served_layouts = layout_list<layout::f32, layout::q8>;
using common_mix = layout::one_of<layout::f32, layout::q8>;
#else
using served_layouts = shipped_layouts;
/// One kernel looks up a sample in any mix of these.
using common_mix = layout::one_of<layout::f32, layout::q8, layout::f16, layout::bf16, layout::q4>;
#endif

/// What a call on some features needs of their layouts.
struct feature_kernels {
  host_pooler pooler;
  sample_pooler sample;
  score_kernel<backend::host> score;
  decltype(score_call<backend::host>::cosine) cosine;
};

/// What any call on one table needs of its layout.
struct table_kernels : feature_kernels {
  item_kernels items;
  std::optional<common_mix> in_mix;

  template <row_layout Layout>
  static table_kernels of(const host_pooler& bags, sample_pooler samples) {
    table_kernels made = {{bags, samples, entry<score_rows<backend::host, Layout, float>>(),
                           entry<score_by_cosine<backend::host, Layout, float>>()},
                          entry<find_item_kernels<Layout>>()(),
                          std::nullopt};
    if constexpr (std::convertible_to<Layout, common_mix>) made.in_mix = Layout{};
    return made;
  }
};

/// What a served table's any_rows::layout points to. It starts with the layout's state, where kernels expect that.
struct table_layout {
  alignas(std::max_align_t) std::byte state[128] = {};
  const table_kernels* kernels = nullptr;
  std::string_view name;  // of a string literal
  /// What the state of a stack points to.
  std::shared_ptr<const void> parts;

  template <row_layout Layout>
  void keep(const Layout& layout) {
    static_assert(sizeof(Layout) <= sizeof(state));
    ::new (state) Layout(layout);
  }

  static const table_kernels& of(const any_rows& rows) {
    return *static_cast<const table_layout*>(rows.layout)->kernels;
  }
};

struct served_layout : table_kernels {
  loaded_layout stored;
  /// Views a tensor in place.
  any_rows (*view)(const tensor_file& file, std::string_view name);
};

template <storable_layout Layout>
any_rows view_in_layout(const tensor_file& file, std::string_view name) {
  const table_view<const Layout> rows = file.view<Layout>(name);
  return any_rows::of(rows);
}

template <storable_layout Layout>
void add_served_layout([[maybe_unused]] std::vector<served_layout>& all) {
  if constexpr (std::same_as<typename Layout::value_type, float>) {
    all.push_back(
        {table_kernels::of<Layout>(host_pooler_for<Layout, pooling::of_features<>>(), entry<pool_sample<Layout>>()),
         loaded_layout::of<Layout>(), view_in_layout<Layout>});
  }
}

template <storable_layout... Layouts>
std::vector<served_layout> serve_layouts(layout_list<Layouts...> /*all*/) {
  std::vector<served_layout> all;
  (add_served_layout<Layouts>(all), ...);
  return all;
}

inline std::span<const served_layout> all_served_layouts() {
  // Never destroyed, since other threads may still be serving when the process exits.
  static const auto* const all = new std::vector(serve_layouts(served_layouts{}));
  return *all;
}

/// Null if there is none.
inline const served_layout* find_served_layout(std::string_view name) {
  for (const served_layout& known : all_served_layouts()) {
    if (known.stored.name == name) return &known;
  }
  return nullptr;
}

inline const served_layout& served_layout_named(std::string_view name) {
  if (const served_layout* const found = find_served_layout(name)) return *found;
  std::string names;
  for (const served_layout& known : all_served_layouts())
    names.append(names.empty() ? "" : ", ").append(known.stored.name);
  const char* const problem = is_readable_layout(name) ? "\" is only read from files: use" : "\" is not";
  fail(errc::bad_argument, {"the layout \"", name, problem, " one of ", names});
}

/// The layout of a copy of a tensor that is stored in this one.
inline std::string_view served_as(std::string_view stored) {
  return is_readable_layout(stored) && find_served_layout(stored) == nullptr ? layout::f32::name() : stored;
}

/// Calls function(layout, first, count) for each run of features whose tables have one layout, until it returns false.
template <class Feature, class Function>
bool for_each_layout_run(const Feature* features, std::int64_t count, const Function& function) {
  for (std::int64_t first = 0, end = 0; first < count; first = end) {
    const table_kernels& shared = table_layout::of(features[first].table);
    while (++end < count && &table_layout::of(features[end].table) == &shared) {
    }
    if (!function(shared, first, end - first)) return false;
  }
  return true;
}

/// The kernels of features whose tables have several layouts. They pass each feature on to its own.
struct mixed_layouts {
  static pool_policies policies(isa set, const any_rows& rows, combiner kind) {
    return table_layout::of(rows).pooler.policies(set, rows, kind);
  }

  static bool sample(const sample_job& job, const sample_feature* features) {
    bag_arrays run = job.bags;
    const sample_job part = {job.set, job.pooler, run, job.results};
    return for_each_layout_run(features, run.count,
                               [&](const table_kernels& own, std::int64_t first, std::int64_t count) {
                                 run.first = job.bags.first + first;
                                 run.count = count;
                                 return own.sample(part, features + first);
                               });
  }

  template <auto Kernel, class... Rest>
  static void score(call<backend::host>& work, const placed_features& placed, Rest... rest) {
    const any_feature* const features = placed.features.items;
    for_each_layout_run(features, placed.features.size(),
                        [&](const table_kernels& own, std::int64_t first, std::int64_t count) {
                          (own.*Kernel)(work, {{features + first, features + first, count}}, rest...);
                          return true;
                        });
  }
};

/// Returns the kernels for a model's tables, and describes the tables as those kernels expect.
inline feature_kernels kernels_for(std::span<table_ref> tables, std::span<table_layout> layouts) {
  if (layouts.empty()) return {};
  if (std::ranges::all_of(layouts, [&](const table_layout& own) { return own.kernels == layouts[0].kernels; }))
    return *layouts[0].kernels;
  feature_kernels mixed = {{mixed_layouts::policies, entry<find_divisors<float>>()},
                           mixed_layouts::sample,
                           mixed_layouts::score<&feature_kernels::score>,
                           mixed_layouts::score<&feature_kernels::cosine, cosine_terms*>};
  if (!std::ranges::all_of(layouts, [](const table_layout& own) { return own.kernels->in_mix.has_value(); }))
    return mixed;
  // A call for each feature would take twice as long as the lookup. A one_of's sizes are in bytes.
  for (table_layout& own : layouts) own.keep(*own.kernels->in_mix);
  for (table_ref& table : tables) {
    table.rows.stride = table.rows.row_size = table.rows.row_bytes();
    table.rows.element_bytes = 1;
  }
  mixed.sample = entry<pool_sample<common_mix>>();
  return mixed;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
