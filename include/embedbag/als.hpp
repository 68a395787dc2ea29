// Alternating least squares for implicit feedback, on the host. CMake: embedbag::eigen.
#pragma once

#include <embedbag/als/fit.hpp>
#include <embedbag/als/gramian.hpp>
#include <embedbag/als/half_step.hpp>
#include <embedbag/als/loss.hpp>
#include <embedbag/als/top_k.hpp>
#include <embedbag/eigen.hpp>
#include <embedbag/embedbag.hpp>
