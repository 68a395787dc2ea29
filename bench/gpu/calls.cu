// The calls that bench/gpu times, behind a C interface, on memory that PyTorch owns.
#include <embedbag/cuda.hpp>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string_view>

namespace eb = embedbag;

namespace timed {

using device = eb::memory::device;
using indices = eb::array_view<const std::int64_t, device>;

/// As in native.py.
struct arrays {
  const char* layout;
  void* table;
  void* out;
  const void* d_out;
  const std::int64_t* offsets;
  std::int64_t rows;
  std::int64_t dim;
  std::int64_t bags;
  std::int64_t ids;
  double learning_rate;
};

struct calls {
  virtual ~calls() = default;
  virtual void lookup(const std::int64_t* ids) = 0;
  virtual void step(const std::int64_t* /*ids*/) { throw std::logic_error("this layout cannot be trained"); }

  eb::backend::cuda gpu;
};

/// Results are of type T.
template <class Layout, class T>
class served : public calls {
 public:
  explicit served(const arrays& given)
      : table_(static_cast<typename Layout::storage_type*>(given.table), given.rows, given.dim),
        out_(static_cast<T*>(given.out), given.bags, given.dim),
        offsets_(given.offsets, given.bags + 1),
        id_count_(given.ids) {}

  void lookup(const std::int64_t* ids) override { eb::lookup<eb::pooling::sum>(gpu, table_, batch(ids), out_); }

 protected:
  eb::bags<device> batch(const std::int64_t* ids) const { return {indices(ids, id_count_), offsets_}; }

  eb::table_view<Layout, device> table_;

 private:
  eb::matrix_view<T, device> out_;
  indices offsets_;
  std::int64_t id_count_;
};

template <class T>
class trained final : public served<eb::layout::floating<T>, T> {
 public:
  explicit trained(const arrays& given)
      : served<eb::layout::floating<T>, T>(given),
        d_out_(static_cast<const T*>(given.d_out), given.bags, given.dim),
        sgd_(this->table_, eb::optimizer::sgd_rule{given.learning_rate}) {}

  void step(const std::int64_t* ids) override {
    eb::backward_update<eb::pooling::sum>(this->gpu, sgd_, this->table_, this->batch(ids), d_out_);
  }

 private:
  eb::matrix_view<const T, device> d_out_;
  eb::optimizer::sgd<device> sgd_;
};

calls* open(const arrays& given) {
  const std::string_view layout = given.layout;
  if (layout == "f32") return new trained<float>(given);
  if (layout == "f16") return new trained<eb::float16>(given);
  if (layout == "q8") return new served<eb::layout::q8, float>(given);
  if (layout == "q4") return new served<eb::layout::q4, float>(given);
  throw std::invalid_argument("there is no such layout");
}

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
  return timed::succeeds([&] { *opened = timed::open(*given); });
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
