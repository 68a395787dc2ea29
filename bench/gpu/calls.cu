// The calls that bench/gpu times, behind a C interface, on memory that PyTorch owns.
#include <embedbag/cuda.hpp>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>

namespace eb = embedbag;

namespace timed {

using device = eb::memory::device;
using indices = eb::array_view<const std::int64_t, device>;

/// As in native.py.
struct arrays {
  void* table;
  void* out;
  const void* d_out;
  const std::int64_t* offsets;
  std::int64_t rows;
  std::int64_t dim;
  std::int64_t bags;
  std::int64_t ids;
  std::int64_t element_bytes;
  double learning_rate;
};

struct calls {
  virtual ~calls() = default;
  virtual void lookup(const std::int64_t* ids) = 0;
  virtual void step(const std::int64_t* ids) = 0;

  eb::backend::cuda gpu;
};

template <class T>
class calls_on final : public calls {
 public:
  explicit calls_on(const arrays& given)
      : table_(static_cast<T*>(given.table), given.rows, given.dim),
        out_(static_cast<T*>(given.out), given.bags, given.dim),
        d_out_(static_cast<const T*>(given.d_out), given.bags, given.dim),
        offsets_(given.offsets, given.bags + 1),
        id_count_(given.ids),
        sgd_(table_, eb::optimizer::sgd_rule{given.learning_rate}) {}

  void lookup(const std::int64_t* ids) override { eb::lookup<eb::pooling::sum>(gpu, table_, batch(ids), out_); }
  void step(const std::int64_t* ids) override {
    eb::backward_update<eb::pooling::sum>(gpu, sgd_, table_, batch(ids), d_out_);
  }

 private:
  eb::bags<device> batch(const std::int64_t* ids) const { return {indices(ids, id_count_), offsets_}; }

  eb::table_view<eb::layout::floating<T>, device> table_;
  eb::matrix_view<T, device> out_;
  eb::matrix_view<const T, device> d_out_;
  indices offsets_;
  std::int64_t id_count_;
  eb::optimizer::sgd<device> sgd_;
};

/// No exception may pass into Python.
template <class Function>
bool succeeds(const Function& function) {
  try {
    function();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return false;
  }
}

}  // namespace timed

extern "C" {

bool open_calls(const timed::arrays* given, timed::calls** opened) {
  return timed::succeeds([&] {
    if (given->element_bytes == 2) {
      *opened = new timed::calls_on<eb::float16>(*given);
    } else {
      *opened = new timed::calls_on<float>(*given);
    }
  });
}

bool lookup(timed::calls* opened, const std::int64_t* ids) {
  return timed::succeeds([&] { opened->lookup(ids); });
}

bool step(timed::calls* opened, const std::int64_t* ids) {
  return timed::succeeds([&] { opened->step(ids); });
}

bool close_calls(timed::calls* opened) {
  const std::unique_ptr<timed::calls> owned(opened);
  return timed::succeeds([&] { owned->gpu.synchronize(); });
}
}
