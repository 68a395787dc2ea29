#include "mixed.hpp"

template <class Backend, class Space>
void pool(Backend& backend, const eb::table<eb::layout::f32, Space>& table, const eb::bags<Space>& batch,
          eb::matrix<float, Space>& out) {
  eb::lookup<eb::pooling::sum>(backend, table, batch, out);
}

template void pool(eb::backend::host&, const eb::table<eb::layout::f32>&, const eb::bags<>&, eb::matrix<float>&);
template void pool(eb::backend::cuda&, const eb::table<eb::layout::f32, eb::memory::device>&,
                   const eb::bags<eb::memory::device>&, eb::matrix<float, eb::memory::device>&);
