// The seam between the code that every file compiles and the code that one library can compile for all.
//
// An entry is a struct with a static function `run`: a call of the engine, or a kernel. Public headers declare the
// engine's entries, and engine/ defines them. kernels/contents.hpp lists those that the compiled library holds.
#pragma once

#include <embedbag/core/access.hpp>

#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Where the compiled library keeps an entry. A part is one object file.
struct entry_place {
  int part = -1;
  int index = -1;
};

template <class Entry>
inline constexpr entry_place place_of = {};

/// Returns Entry::run, and compiles it here only if the library does not have it. The library is reached by numbers,
/// since the names in `detail` depend on a file's -march flags.
template <class Entry>
auto entry() -> decltype(&Entry::run) {
  constexpr entry_place place = place_of<Entry>;
  if constexpr (place.part < 0) {
    return &Entry::run;
  } else {
    return reinterpret_cast<decltype(&Entry::run)>(whole_program::compiled_kernels<place.part>()[place.index]);
  }
}

/// Owns an object that the engine made, through a base with a virtual destructor. <memory> would double the time that
/// a file takes to compile.
template <class Base>
class owned {
 public:
  explicit owned(Base* object = nullptr) : object_(object) {}
  owned(owned&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}

  owned& operator=(owned&& other) noexcept {
    owned taken(std::move(other));
    std::swap(object_, taken.object_);
    return *this;
  }

  ~owned() { delete object_; }

  /// Null once it has been moved from.
  Base* get() const { return object_; }
  Base* operator->() const { return object_; }
  Base* release() { return std::exchange(object_, nullptr); }

 private:
  Base* object_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
