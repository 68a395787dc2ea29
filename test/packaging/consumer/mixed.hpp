#pragma once

#include <embedbag/cuda.hpp>

namespace eb = embedbag;

/// mixed.cu has this for both back ends.
template <class Backend, class Space>
void pool(Backend& backend, const eb::table<eb::layout::f32, Space>& table, const eb::bags<Space>& batch,
          eb::matrix<float, Space>& out);
