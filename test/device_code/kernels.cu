// The kernels whose machine code .ci/check_kernels.py reads: lookups, and each shipped rule's update in f32 and f16.
#include <embedbag/cuda.hpp>

namespace eb = embedbag;
using device = eb::memory::device;

template <class Layout, class... Rules>
struct training_calls {
  using matrix = eb::matrix<float, device>;

  static void on_table(eb::backend::cuda& gpu, eb::table<Layout, device>& table, eb::bags<device> batch, matrix& out,
                       eb::optimizer::basic<Rules, device>&... optimizers) {
    eb::lookup<eb::pooling::sum>(gpu, table, batch, out);
    (eb::backward_update<eb::pooling::sum>(gpu, optimizers, table, batch, out), ...);
  }

  static void on_collection(eb::backend::cuda& gpu, eb::collection<Layout, device>& model, eb::bags<device> batch,
                            matrix& out, eb::optimizer::basic<Rules, device>&... optimizers) {
    eb::lookup(gpu, model, batch, out);
    (eb::backward_update(gpu, optimizers, model, batch, out), ...);
  }
};

template <class Layout>
struct serving_calls {
  static void on_both(eb::backend::cuda& gpu, eb::collection<Layout, device>& model, eb::bags<device> batch,
                      eb::matrix<float, device>& out) {
    eb::lookup<eb::pooling::sum>(gpu, model.table(0), batch, out);
    eb::lookup(gpu, model, batch, out);
  }
};

template struct serving_calls<eb::layout::q8>;
template struct serving_calls<eb::layout::q4>;

using namespace eb::optimizer;  // NOLINT(google-build-using-namespace)
template struct training_calls<eb::layout::f32, sgd_rule, adagrad_rule, rowwise_adagrad_rule, adam_rule, ftrl_rule,
                               momentum_rule, partial_rowwise_adam_rule, lamb_rule, lars_rule>;
template struct training_calls<eb::layout::f16, sgd_rule, adagrad_rule, rowwise_adagrad_rule, adam_rule, ftrl_rule>;
