// The remaining calls on tables, slices, optimizers, files and traces.
// Builds with: c++ -std=c++20 -pthread -Iinclude tables.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>
#include <embedbag/trace.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "expect.hpp"

namespace eb = embedbag;

namespace {

using table_type = eb::table<eb::layout::f32>;
using numbers = std::vector<std::int64_t>;

static_assert(EMBEDBAG_VERSION_MAJOR >= 0 && EMBEDBAG_VERSION_MINOR >= 0 && EMBEDBAG_VERSION_PATCH >= 0);
static_assert(eb::back_end<eb::backend::host> && eb::traceable<eb::backend::host> && eb::executor<eb::thread_pool>);
static_assert(eb::memory_space<eb::memory::device> && eb::host_readable<eb::memory::pinned>);
static_assert(!eb::reachable_from<eb::memory::host, eb::memory::device>);
static_assert(eb::memory_resource<std::pmr::memory_resource> && eb::scope_recorder<eb::trace_recorder>);
static_assert(eb::contiguous_array<eb::buffer<float>> && eb::integer_array<numbers>);
static_assert(eb::floating_element<eb::bfloat16> && eb::slices_like<eb::slices_view<float>>);
static_assert(eb::matrix_like<eb::matrix<double>> && !eb::writable_matrix<eb::matrix_view<const float>>);
static_assert(eb::table_like<table_type> && eb::writable_table<table_type>);
static_assert(eb::trainable_layout<eb::layout::f64> && eb::storable_layout<eb::layout::q4>);
static_assert(eb::row_layout<eb::layout::quantized<2>> && !eb::paged_layout<eb::layout::floating<float>>);
static_assert(eb::layout::q4::row_size(8) == 8 && eb::layout::q2::row_size(8) == 6);
static_assert(eb::pooling_rule<eb::pooling::min> && eb::pooling::min::combines == eb::combiner::min);
static_assert(eb::update_rule<eb::optimizer::adam_rule> && eb::checkpointable<table_type>);
static_assert(static_cast<int>(eb::errc::ok) == 0 && static_cast<int>(eb::errc::bad_offsets) == 2 &&
              static_cast<int>(eb::errc::bad_shape) == 3 && static_cast<int>(eb::errc::too_large) == 6 &&
              static_cast<int>(eb::errc::out_of_memory) == 7 && static_cast<int>(eb::errc::device) == 8 &&
              static_cast<int>(eb::errc::transport) == 11);

// A policy of each kind, as a user writes one.
struct damped_mean {
  static constexpr eb::combiner combines = eb::combiner::add;
  EMBEDBAG_INLINE static double divisor(const eb::bag_totals& bag) {
    return bag.count + bag.weights + bag.squared_weights;
  }
  EMBEDBAG_INLINE static double divisor_slope(const eb::bag_totals& /*bag*/, double weight) { return 1 + 2 * weight; }
};

struct codebook {
  using storage_type = std::uint8_t;
  using value_type = float;
  const float* centres = nullptr;

  EMBEDBAG_INLINE static std::int64_t row_size(std::int64_t dim) { return dim; }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE eb::simd::pack_of<Columns> load(const std::uint8_t* row, std::int64_t /*dim*/, Columns at) const {
    return at.generate([&](std::int64_t column) EMBEDBAG_LAMBDA { return centres[row[column]]; });
  }
};

struct halved {
  using storage_type = float;
  using value_type = float;

  EMBEDBAG_INLINE static std::int64_t row_size(std::int64_t dim) { return dim; }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE static auto load(const float* row, std::int64_t /*dim*/, Columns at) {
    return at.load(row) * 2;
  }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE static void store(float* row, std::int64_t /*dim*/, Columns at,
                                    const eb::simd::pack_of<Columns>& values) {
    at.store(row, values / 2);
  }
};

// The rate grows with the step, and with the squares that a row has seen.
struct warming_rule {
  double learning_rate = 1;
  static constexpr int row_states = 1;

  static double initial_state(int /*which*/) { return 4; }
  void check() const {
    if (learning_rate > 9) throw eb::error(eb::status(eb::errc::bad_argument, {"the rate is ", learning_rate}));
  }
  EMBEDBAG_INLINE warming_rule at_step(std::int64_t step) const { return {learning_rate * static_cast<double>(step)}; }
  EMBEDBAG_INLINE eb::optimizer::sgd_rule at_row(float mean_square, float& seen) const {
    seen += mean_square;
    return {.learning_rate = learning_rate * seen};
  }
};

struct momentum_rule {
  double learning_rate = 1;
  static constexpr const char* name = "momentum";
  static constexpr int column_states = 1;

  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& velocity) const {
    velocity = fma(velocity, 0.5, g);
    x = fma(velocity, -learning_rate, x);
  }
};

EMBEDBAG_DEFINE_OPTIMIZER(momentum, momentum_rule);

static_assert(std::same_as<momentum<>::rule_type, momentum_rule> && std::same_as<table_type::element_type, float>);
static_assert(std::same_as<table_type::layout_type, eb::layout::f32> &&
              std::same_as<table_type::space_type, eb::memory::host>);
static_assert(std::same_as<eb::slices_view<const float>::id_type, const std::int64_t>);

template <class Call>
eb::errc code_of(const Call& call) {
  try {
    call();
  } catch (const eb::error& error) {
    EXPECT(std::string_view(error.what()) == error.status().message() && error.position() >= -1);
    return error.code();
  }
  return eb::errc::ok;
}

// Ones for row 1, of a table of 3 by 2.
eb::indexed_slices<float> ones_for_row_one() {
  eb::indexed_slices<float> grad(1, 2, 3);
  grad.ids()[0] = 1;
  auto values = grad.values();
  fill_with_ones(values);
  return grad;
}

void memory_and_threads() {
  std::pmr::monotonic_buffer_resource arena;
  const eb::allocator_ref<> allocator(arena);
  allocator.deallocate(allocator.allocate(8), 8);
  eb::thread_pool pool;
  eb::backend::host cpu(eb::backend::host_options{.executor = pool, .max_isa = eb::isa::neon, .allocator = arena});
  EXPECT(cpu.isa() == eb::best_isa(eb::isa::neon) && eb::isa::avx2 < eb::isa::avx512);
  EXPECT(std::string_view(eb::name(eb::isa::avx2)) == "avx2" && cpu.executor().concurrency() == pool.concurrency());

  eb::buffer<std::int64_t> lengths(3, allocator);
  const auto number = [&](std::int64_t index) { lengths.data()[index] = index; };
  eb::executor_ref(pool).parallel_for(lengths.size(), eb::task_ref(number));
  const eb::array_view<const std::int64_t> borrowed(lengths);
  EXPECT(borrowed[2] == 2 && !borrowed.empty() && borrowed.end() - borrowed.begin() == 3);
  const eb::buffer<std::int64_t> copy = eb::copy_to(cpu, borrowed);
  EXPECT(close_to(copy.elements(), {0, 1, 2}));
}

void offsets_and_rows() {
  eb::backend::host cpu;
  numbers offsets(4);
  eb::offsets_from_lengths(cpu, numbers{2, 0, 1}, offsets);
  EXPECT(close_to(offsets, {0, 2, 2, 3}) && cpu.scratch_bytes() > 0);
  eb::offsets_from_bag_numbers(cpu, numbers{1, 1, 2}, offsets);
  EXPECT(close_to(offsets, {0, 0, 2, 3}));

  eb::matrix<float> values(2, 2);
  number_rows(values);
  table_type items(3, 2);
  eb::initialize(cpu, items, eb::normal{.mean = 7, .stddev = 0, .seed = 1});
  eb::assign_rows(cpu, items, numbers{2, 0}, values);
  EXPECT(close_to(items.row(0), {1, 10}) && close_to(items.row(1), {7, 7}) && eb::initializer() != eb::normal{});
  EXPECT(items.view().row_data(1) == items.data() + items.stride() && items.layout().name() == std::string("f32"));
  eb::table<eb::layout::bf16> halves(3, 2);
  EXPECT(eb::try_convert(cpu, items, halves).ok() && halves.row(1)[0].bits == eb::bfloat16(7).bits);

  const numbers ids{0, 1, 9};
  const auto batch = eb::fixed_bags(ids, 3, eb::bag_options<>{.on_bad_id = eb::bad_id::skip});
  eb::matrix<float> out(1, 2);
  eb::lookup(cpu, items, batch, out, eb::pooling::any(eb::pooling::min{}));
  cpu.synchronize();
  EXPECT(close_to(out.row(0), {1, 7}) && cpu.skipped_bad_ids() == 1);
  const float centre = 6;
  eb::lookup<damped_mean>(cpu, eb::table<codebook>(3, 2, codebook{&centre}), batch, out);
  EXPECT(close_to(out.row(0), {2, 2}) && out.cols() == 2);
  std::vector<float> d_weights(3);
  eb::weight_gradient<damped_mean>(cpu, items, batch, out, d_weights);
  EXPECT(close_to(d_weights, {-0.5, 0.5, 0}));

  eb::segment_reduce_backward<eb::pooling::mean>(cpu, eb::copy_to(cpu, values), numbers{0, 0}, out, values);
  EXPECT(close_to(values.row(1), {1, 1}));
}

void slices() {
  eb::backend::host cpu;
  const eb::indexed_slices<float> one = ones_for_row_one();
  eb::indexed_slices<float> sum = eb::add(cpu, one, eb::coalesce(cpu, one));
  eb::scale(cpu, sum, 1.5);
  EXPECT(sum.size() == 1 && sum.dim() == 2 && close_to(std::array{eb::norm(cpu, sum)}, {3 * std::sqrt(2.0)}));

  numbers ids(2);
  eb::matrix<float> values(2, 2);
  std::int64_t count = 0;
  const eb::slices_view<float> borrowed{.ids = ids, .values = values, .dense_rows = 3, .count = &count};
  eb::add(cpu, sum.view(), one, borrowed);
  eb::coalesce(cpu, eb::copy_to(cpu, borrowed), sum);
  EXPECT(count == 1 && close_to(sum.values().row(0), {4, 4}));
}

void rules() {
  eb::backend::host cpu;
  const eb::indexed_slices<float> grad = ones_for_row_one();
  const auto first_step = [&](const auto& rule) {
    table_type items(3, 2);
    eb::optimizer::basic optimizer(items, rule);
    eb::update(cpu, optimizer, items, grad);
    return std::array{items.row(1)[0]};
  };
  namespace opt = eb::optimizer;
  EXPECT(close_to(first_step(opt::sgd_rule{.learning_rate = 2, .weight_decay = 0.1}), {-2}));
  const opt::adagrad_rule adagrad{.learning_rate = 3, .epsilon = 1, .initial_accumulator = 3, .weight_decay = 0};
  const opt::rowwise_adagrad_rule by_row{.learning_rate = 3, .epsilon = 1, .initial_accumulator = 3, .weight_decay = 0};
  EXPECT(close_to(first_step(adagrad), {-1}) && close_to(first_step(by_row), {-1}));
  const opt::adam_rule adam{.learning_rate = 3,
                            .beta1 = 0.5,
                            .beta2 = 0.75,
                            .epsilon = 1,
                            .weight_decay = 0,
                            .epsilon_before_correction = true};
  EXPECT(close_to(first_step(adam), {-1}));

  table_type items(3, 2);
  opt::ftrl ftrl(items, opt::ftrl_rule{.learning_rate = 1, .l1 = 0.5, .l2 = 1, .beta = 1, .initial_accumulator = 3});
  eb::update(cpu, ftrl, items, grad);
  EXPECT(close_to(items.row(1), {-0.1, -0.1}) && ftrl.rule().l1 == 0.5);

  eb::table<halved> own(3, 2);
  opt::basic warming(own, warming_rule{});
  eb::update(cpu, warming, own, grad);
  EXPECT(close_to(own.row(1), {-2.5, -2.5}));
  EXPECT(code_of([&] { warming.set_learning_rate(10); }) == eb::errc::bad_argument);
}

void optimizer_state() {
  eb::backend::host cpu;
  table_type items(3, 2);
  std::vector<float> state(static_cast<std::size_t>(momentum<>::state_size(items)));
  momentum optimizer(items, {}, {.rounding = eb::rounding::nearest, .seed = 4, .allocator = {}, .state = state});
  EXPECT(optimizer.rounding() != eb::rounding::stochastic && optimizer.seed() == 4 && optimizer.table_count() == 1);

  optimizer.set_learning_rate(cpu, 2);
  eb::indexed_slices<float> grad = ones_for_row_one();
  const eb::update_options options{.gradient_scale = 8, .clip = 3, .refuse_non_finite = true};
  eb::update(cpu, optimizer, items, grad, options);
  EXPECT(close_to(items.row(1), {-6, -6}) && state[2] == 3 && optimizer.state()(1, 0) == 3);
  grad.values()(0, 0) = HUGE_VALF;
  EXPECT(code_of([&] { eb::update(cpu, optimizer, items, grad, options); }) == eb::errc::bad_value);

  optimizer.set_seed(5);
  optimizer.set_step(9);
  const auto path = std::filesystem::temp_directory_path() / "checkpoint.safetensors";
  eb::save_checkpoint(cpu, path, items, optimizer, {.metadata = {{"epoch", "1"}}});
  optimizer.reset();
  optimizer.set_learning_rate(1);
  optimizer.set_table_learning_rate(0, 7);
  EXPECT(state[2] == 0 && optimizer.step() == 0 && optimizer.table_learning_rate(0) == 7);
  eb::load_checkpoint(cpu, eb::tensor_file(path), items, optimizer);
  EXPECT(state[2] == 3 && optimizer.step() == 9 && optimizer.seed() == 5 && optimizer.learning_rate() == 2);
  EXPECT(optimizer.table_learning_rate(0) == std::nullopt);
}

void layer() {
  eb::backend::host cpu;
  using layer_type = eb::embedding_bag<eb::backend::host, eb::pooling::sum, eb::layout::f32>;
  layer_type::table_type rows(3, 2);
  number_rows(rows);
  layer_type layer(eb::copy_to(cpu, rows),
                   eb::embedding_bag_options{.max_norm = 5, .norm_type = HUGE_VAL, .scale_grad_by_freq = true});
  const numbers ids{1, 1};
  const auto batch = eb::fixed_bags(ids, 2);
  eb::matrix<float> out(1, 2);
  EXPECT(layer.try_lookup(cpu, batch, out).code() == eb::errc::bad_argument && layer.options().max_norm == 5);
  layer.lookup(cpu, batch, out);
  EXPECT(close_to(out.row(0), {1, 10}) && layer.pooling().combines == eb::combiner::add);

  std::vector<float> d_weights(2);
  layer.weight_gradient(cpu, batch, out, d_weights);
  eb::sorted_batch sorted;
  eb::sort_batch(cpu, layer.table(), batch, sorted);
  layer_type::slices_type grad;
  layer.backward(cpu, batch, out, grad, eb::backward_options<>{.scale_grad_by_freq = false, .sorted = &sorted});
  EXPECT(close_to(d_weights, {50.5, 50.5}, 1e-4) && close_to(grad.values().row(0), {1, 10}));

  eb::optimizer::sgd sgd(layer.table(), {.learning_rate = 1});
  const eb::backward_update_options<> options{
      .gradient_scale = 2, .clip = 4, .refuse_non_finite = true, .scale_grad_by_freq = true, .sorted = &sorted};
  layer.backward_update(cpu, sgd, batch, out, options);
  const auto path = std::filesystem::temp_directory_path() / "layer.safetensors";
  eb::save_checkpoint(cpu, path, layer);
  eb::load_checkpoint(cpu, eb::tensor_file(path), rows);
  EXPECT(close_to(rows.row(1), {-1.5, 1}));
}

void files() {
  eb::matrix<float> values(3, 2);
  number_rows(values);
  const auto folder = std::filesystem::temp_directory_path();
  eb::save(folder / "values.npy", values);
  const eb::tensor_file npy(folder / "values.npy", eb::open_options{.prefault = true});
  const eb::tensor_info info = npy.tensors()[0];
  EXPECT(info.name.empty() && info.dtype == "F32" && info.layout == "f32" && info.dim == 2 && info.bytes.size() == 24);
  EXPECT(close_to(info.shape(), {3, 2}) && info.rank < eb::tensor_info::max_rank && info.extents[0] == 3);
  EXPECT(!info.fortran_order && !info.big_endian);

  eb::save(folder / "both", {eb::named_tensor("copied", info), {"plain", values}},
           eb::save_options{.metadata = {{"by", "me"}}});
  std::ifstream stream(folder / "both", std::ios::binary);
  const std::vector<unsigned char> bytes(std::istreambuf_iterator<char>(stream), {});
  eb::tensor_file file;
  EXPECT(file.try_open(folder / "absent").code() == eb::errc::io && file.try_open(bytes).ok());
  eb::table_view<const eb::layout::f32> rows;
  EXPECT(file.try_view("copied", rows).ok() && close_to(rows.row(2), {2, 20}));
  EXPECT(file.find("plain") && !file.find("other") && file.metadata().at("by") == "me");
  EXPECT(code_of([&] { return eb::tensor_file(info.bytes); }) == eb::errc::bad_file);
}

void traces() {
  eb::trace_recorder recorder(eb::trace_options{.max_events = 1, .process = 3});
  const eb::backend::host cpu({.recorder = eb::recorder_ref(recorder)});
  {
    const eb::trace_scope scope(cpu, "step");
    EXPECT(eb::named_call(cpu, "twice", [](int number) { return 2 * number; })(2) == 4);
  }
  recorder.open_scope("step");
  recorder.close_scope();
  const std::vector<eb::scope_total> totals = recorder.totals();
  EXPECT(totals[0].calls == 2 && totals[0].own_seconds <= totals[0].seconds);
  EXPECT(totals[1].name == "twice" && totals[1].depth == 1 && recorder.dropped_events() == 2);
  const auto path = std::filesystem::temp_directory_path() / "trace.json";
  recorder.save_chrome_trace(path);
  EXPECT(std::filesystem::file_size(path) == recorder.chrome_trace().size());
  EXPECT(recorder.summary().find("twice") != std::string::npos);
}

}  // namespace

int main() {
  memory_and_threads();
  offsets_and_rows();
  slices();
  rules();
  optimizer_state();
  layer();
  files();
  traces();
}
