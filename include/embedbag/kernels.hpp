// Compiles the host kernels of the shipped policies. Include it in one file of a program whose files all define
// EMBEDBAG_SEPARATE_KERNELS, and optimise that file. The CMake target embedbag::kernels does all of this.
#pragma once

#include <embedbag/embedbag.hpp>

#ifndef EMBEDBAG_FREESTANDING
#define EMBEDBAG_SHIP template
#include <embedbag/kernels/shipped.inl>
#endif
