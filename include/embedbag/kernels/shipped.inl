// The host kernels that can be compiled once. EMBEDBAG_SHIP is `extern template` in the files that call them, and
// `template` in the one that holds them. What is not listed here is compiled where it is used.

// clang-format off
#define EMBEDBAG_SHIP_KERNEL(...) EMBEDBAG_SHIP void run_kernel(isa, const __VA_ARGS__&);
#define EMBEDBAG_SHIP_ROWS(...) EMBEDBAG_SHIP_KERNEL(rows_kernel<__VA_ARGS__>)
#define EMBEDBAG_SHIP_TARGET(T, ...) EMBEDBAG_SHIP void deliver(isa, const __VA_ARGS__&, const delivery<T>&);
#define EMBEDBAG_SHIP_SUMS(...) EMBEDBAG_SHIP const sum_kernels<__VA_ARGS__>* sum_kernels_of<__VA_ARGS__>(isa);
#define EMBEDBAG_SHIP_WINNERS(T, ...) EMBEDBAG_SHIP_KERNEL(segments_kernel<find_winners<T>, feature<__VA_ARGS__>>)

#define EMBEDBAG_SHIP_LOOKUPS(Layout)                                                             \
  EMBEDBAG_SHIP const pool_kernels* pool_kernels_of<Layout, combiner::add>(isa);                  \
  EMBEDBAG_SHIP const pool_kernels* pool_kernels_of<Layout, combiner::max>(isa);                  \
  EMBEDBAG_SHIP const pool_kernels* pool_kernels_of<Layout, combiner::min>(isa);                  \
  EMBEDBAG_SHIP bool pool_sample(isa, const sample_feature<table_view<const Layout>>*,            \
                                 std::uint64_t, const bag_arrays&, const any_matrix&);            \
  EMBEDBAG_SHIP_ROWS(convert_each_row<table_view<const layout::f32>, table_view<Layout>>)

#define EMBEDBAG_SHIP_TRAINING(Layout, T)                                                         \
  EMBEDBAG_SHIP_SUMS(run_gradients<T, Layout::storage_type, false>)                               \
  EMBEDBAG_SHIP_SUMS(run_gradients<T, Layout::storage_type, true>)                                \
  EMBEDBAG_SHIP_WINNERS(T, table_view<const Layout>, pooling::any)                                \
  EMBEDBAG_SHIP_WINNERS(T, table_view<const Layout>, pooling::max)                                \
  EMBEDBAG_SHIP_WINNERS(T, table_view<const Layout>, pooling::min)                                \
  EMBEDBAG_SHIP_TARGET(T, rule_target<table_view<Layout>, optimizer::sgd_rule>)                   \
  EMBEDBAG_SHIP_TARGET(T, rule_target<table_view<Layout>, optimizer::adagrad_rule>)               \
  EMBEDBAG_SHIP_TARGET(T, rule_target<table_view<Layout>, optimizer::rowwise_adagrad_rule>)       \
  EMBEDBAG_SHIP_TARGET(T, rule_target<table_view<Layout>, optimizer::adam_rule>)                  \
  EMBEDBAG_SHIP_TARGET(T, rule_target<table_view<Layout>, optimizer::ftrl_rule>)                  \
  EMBEDBAG_SHIP_TARGET(T, dense_target<Layout::storage_type>)                                     \
  EMBEDBAG_SHIP_ROWS(initialize_row<table_view<Layout>>)                                          \
  EMBEDBAG_SHIP_ROWS(initialize_new_row<table_view<Layout>>)

#define EMBEDBAG_SHIP_ARITHMETIC(T)                                                               \
  EMBEDBAG_SHIP void find_divisors<T, pooling::any>(const void*, const tile_job&, void*);         \
  EMBEDBAG_SHIP void find_divisors<T, pooling::mean>(const void*, const tile_job&, void*);        \
  EMBEDBAG_SHIP void find_divisors<T, pooling::mean_by_count>(const void*, const tile_job&, void*); \
  EMBEDBAG_SHIP void find_divisors<T, pooling::sqrtn>(const void*, const tile_job&, void*);       \
  EMBEDBAG_SHIP_KERNEL(add_chunks_kernel<T>)                                                      \
  EMBEDBAG_SHIP_KERNEL(adjust_kernel<T>)                                                          \
  EMBEDBAG_SHIP_TARGET(T, slices_target<T>)                                                       \
  EMBEDBAG_SHIP_TARGET(T, finite_check<T>)                                                        \
  EMBEDBAG_SHIP_TARGET(T, squares_target<T>)

namespace embedbag::inline EMBEDBAG_ABI::detail {

EMBEDBAG_SHIP void pool_share<>(isa, const feature_base&, const row_slice&, const pool_policies&, const feature_share&,
                                fault_reporter);
EMBEDBAG_SHIP void group_array<>(const executor_ref&, scratch_stack<memory::host>&, const std::uint64_t*, id_range,
                                 id_runs);
EMBEDBAG_SHIP void group_features<>(const executor_ref&, scratch_stack<memory::host>::frame&, const feature_base**,
                                    std::int64_t, const id_tags&, id_runs, fault_reporter);
EMBEDBAG_SHIP bool run_kernel<bool>(isa, const stage_kernel&);

EMBEDBAG_SHIP_ROWS(for_each_span<find_keys>)
EMBEDBAG_SHIP_ROWS(for_each_span<find_inserted>)
EMBEDBAG_SHIP_ROWS(for_each_span<gather_misses>)
EMBEDBAG_SHIP_ROWS(for_each_span<use_rows>)

EMBEDBAG_SHIP_ARITHMETIC(float)
EMBEDBAG_SHIP_ARITHMETIC(double)
EMBEDBAG_SHIP_LOOKUPS(layout::f32) EMBEDBAG_SHIP_TRAINING(layout::f32, float)
EMBEDBAG_SHIP_LOOKUPS(layout::f64) EMBEDBAG_SHIP_TRAINING(layout::f64, double)
EMBEDBAG_SHIP_LOOKUPS(layout::f16) EMBEDBAG_SHIP_TRAINING(layout::f16, float)
EMBEDBAG_SHIP_LOOKUPS(layout::bf16) EMBEDBAG_SHIP_TRAINING(layout::bf16, float)
EMBEDBAG_SHIP_LOOKUPS(layout::q8)
EMBEDBAG_SHIP_LOOKUPS(layout::q4)
EMBEDBAG_SHIP_LOOKUPS(layout::q2)

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
// clang-format on

#undef EMBEDBAG_SHIP
