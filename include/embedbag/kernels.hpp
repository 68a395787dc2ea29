// Compiles the host engine, and the kernels of the shipped policies. Include it in one file of a program whose files
// all define EMBEDBAG_SEPARATE_KERNELS, and optimise that file. The CMake target embedbag::kernels does all of this,
// with a file for each EMBEDBAG_KERNELS_PART.
#pragma once

#include <embedbag/embedbag.hpp>

#if defined(EMBEDBAG_SEPARATE_KERNELS) && !defined(EMBEDBAG_FREESTANDING) && !defined(__CUDA_ARCH__)
#include <embedbag/live/definitions.hpp>

#include <tuple>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <class... Entries>
const whole_program::any_function* functions_of(entry_list<Entries...> /*part*/) {
  static const whole_program::any_function all[] = {reinterpret_cast<whole_program::any_function>(&Entries::run)...,
                                                    nullptr};
  return all;
}

template <int Part, class... Parts>
std::tuple_element_t<Part, std::tuple<Parts...>> part_of(compiled::library<Parts...>);

}  // namespace EMBEDBAG_DETAIL

namespace whole_program {

template <int Part>
const any_function* compiled_kernels() {
  return detail::functions_of(decltype(detail::part_of<Part>(detail::compiled::contents{})){});
}

#ifdef EMBEDBAG_KERNELS_PART
template const any_function* compiled_kernels<EMBEDBAG_KERNELS_PART>();
#else
static_assert(detail::compiled::contents::size == 12);
template const any_function* compiled_kernels<0>();
template const any_function* compiled_kernels<1>();
template const any_function* compiled_kernels<2>();
template const any_function* compiled_kernels<3>();
template const any_function* compiled_kernels<4>();
template const any_function* compiled_kernels<5>();
template const any_function* compiled_kernels<6>();
template const any_function* compiled_kernels<7>();
template const any_function* compiled_kernels<8>();
template const any_function* compiled_kernels<9>();
template const any_function* compiled_kernels<10>();
template const any_function* compiled_kernels<11>();
#endif

}  // namespace whole_program
}  // namespace embedbag::inline EMBEDBAG_ABI
#endif
