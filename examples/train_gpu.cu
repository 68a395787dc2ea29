// A training loop on the GPU: learn a hidden table from nothing but sums of its rows. Lookup, loss gradient and update
// all stay on the device. It also runs on Thrust's OpenMP system, with no GPU.
#include <embedbag/cuda.hpp>

#include <thrust/device_ptr.h>
#include <thrust/device_vector.h>
#include <thrust/functional.h>
#include <thrust/inner_product.h>
#include <thrust/transform.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "common/command_line.hpp"
#include "common/random.hpp"

namespace eb = embedbag;

namespace {

constexpr std::int64_t rows = 10'000;
constexpr std::int64_t width = 32;
constexpr std::int64_t batch_size = 1'024;
constexpr std::int64_t bag_length = 8;
constexpr std::int64_t output_size = batch_size * width;
constexpr int steps = 200;

using device_table = eb::table<eb::layout::f32, eb::memory::device>;
using device_matrix = eb::matrix<float, eb::memory::device>;

// Stands for a data loader.
std::vector<std::int32_t> next_ids(example::random_source& random) {
  std::vector<std::int32_t> ids(batch_size * bag_length);
  for (std::int32_t& id : ids) id = random.below(std::int32_t{rows});
  return ids;
}

void train(const example::arguments& args) {
  if (args.file) throw std::runtime_error("train_gpu makes up its own data, so it cannot read " + *args.file);
  eb::backend::cuda gpu({.recorder = args.recorder});  // on the default stream, like the Thrust calls below
  device_table hidden(rows, width);
  eb::initialize(gpu, hidden, eb::uniform{.low = -1, .high = 1, .seed = 1});
  device_table learned(rows, width);
  eb::optimizer::sgd sgd(learned, {.learning_rate = 0.1});

  example::random_source random(2);
  thrust::device_vector<std::int32_t> ids;
  device_matrix wanted(batch_size, width);
  device_matrix out(batch_size, width);
  device_matrix d_out(batch_size, width);
  const auto predictions = thrust::device_pointer_cast(out.data());
  const auto errors = thrust::device_pointer_cast(d_out.data());

  for (int step = 0; step <= steps; ++step) {
    const eb::trace_scope scope(gpu, "step");
    ids = next_ids(random);
    const auto batch = eb::fixed_bags(ids, bag_length);
    eb::lookup<eb::pooling::sum>(gpu, hidden, batch, wanted);
    eb::lookup<eb::pooling::sum>(gpu, learned, batch, out);
    // The loss is half the squared error, so its gradient is the error.
    thrust::transform(predictions, predictions + output_size, thrust::device_pointer_cast(wanted.data()), errors,
                      thrust::placeholders::_1 - thrust::placeholders::_2);
    eb::backward_update<eb::pooling::sum>(gpu, sgd, learned, batch, d_out);

    if (step % 25 == 0) {
      gpu.synchronize();  // This is where a bad id would be reported.
      const float squares = thrust::inner_product(errors, errors + output_size, errors, 0.0F);
      std::printf("step %3d: mean squared error %.6f\n", step, squares / output_size);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run_main(argc, argv, "usage: train_gpu [--trace FILE]\nLearns a table from sums of its rows.", train);
}
