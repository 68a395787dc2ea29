# shellcheck shell=bash
# What the stages share. Each runs at the top of the checkout; exit status 77 means that it was skipped.
# ONLY, a pattern of paths, narrows a stage to some files:  ONLY=lookup .ci/run asan tidy
set -euo pipefail
source test/support/apt.sh
apt_install g++ cmake ninja-build ccache git catch2

ONLY=${ONLY:-}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CMAKE_GENERATOR=Ninja CCACHE_BASEDIR=$PWD
# shellcheck disable=SC2034  # The stages use it.
warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)

skip() {
  echo "Skipped: $*"
  exit 77
}

# Lists the project's files that match the given git patterns, and ONLY. Without ONLY, it fails if none does.
project_files() {
  git ls-files --cached --others --exclude-standard -- "$@" | { grep -E -- "$ONLY" || [[ -n $ONLY ]]; }
}

# Runs a command for each line of the input, which replaces {}, side by side. Fails if any run does.
for_each_line() {
  xargs --no-run-if-empty --delimiter='\n' --max-procs="$jobs" -I{} "$@"
}

# pip_install NAME PACKAGE... installs packages from PyPI in the virtual environment build/NAME.
pip_install() {
  apt_install python3-venv
  [[ -x build/$1/bin/pip ]] || python3 -m venv "build/$1"
  "build/$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# Sets `zig_cxx` to a Clang that has the headers and libraries of many systems, in a folder of this stage's own.
install_zig() {
  local folder=zig/${0##*/}
  pip_install "$folder" ziglang==0.17.1
  zig_cxx=$PWD/build/$folder/c++
  printf '#!/bin/sh\nexec "%s" c++ "$@"\n' "$(echo "$PWD/build/$folder"/lib/*/site-packages/ziglang/zig)" >"$zig_cxx"
  chmod +x "$zig_cxx"
}

# Sets `cuda_on_openmp` to the flags with which a host compiler takes the CUDA back end.
find_thrust() {
  cuda_on_openmp=(-fopenmp -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_OMP)
  if command -v nvcc >/dev/null; then
    local toolkit
    toolkit=$(dirname "$(realpath "$(command -v nvcc)")")/..
    cuda_on_openmp+=(-isystem "$toolkit/include/cccl" -isystem "$toolkit/include")
  else
    apt_install libthrust-dev
  fi
}

# build_tests NAME PATTERN [CMAKE_OPTION...] builds, in build/NAME, the test files whose paths match PATTERN.
build_tests() {
  local folder=build/$1 pattern=${ONLY:-$2}
  shift 2
  cmake --preset test -B "$folder" --log-level=WARNING -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
    -DEMBEDBAG_BUILD_EXAMPLES=OFF -DEMBEDBAG_TEST_FILTER="$pattern" "$@"
  cmake --build "$folder" --parallel "$jobs"
}

# The options of a build that checks a platform or a compiler, and not the layouts.
# shellcheck disable=SC2034  # The stages use it.
few_kernels=(-DEMBEDBAG_TEST_FEW_KERNELS=ON -DEMBEDBAG_KERNELS_OPTIONS=-O0)

# The API programs that need no other library, less the one that compiles the kernels itself.
core_api_programs() {
  (cd test && grep -LE 'embedbag/(eigen|kernels|mpi)' api/*.cpp | paste -sd'|')
}

# run_tests NAME [CTEST_OPTION...] runs the tests in build/NAME.
run_tests() {
  ctest --test-dir "build/$1" --parallel "$jobs" --output-on-failure --no-tests=error --timeout 900 "${@:2}"
}

# The options of build/test. At -O1, GCC 12 wrongly finds uninitialised members in aggregates.
# shellcheck disable=SC2034  # The stages use it.
main_build_options=(-DCMAKE_CXX_FLAGS='-O1 -Wno-error=maybe-uninitialized' -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
  -DEMBEDBAG_TEST_FILTER="$ONLY")

# Waits until no other stage uses build/test, and keeps it until this one ends.
lock_main_build() {
  mkdir -p build
  exec 9>build/test.lock
  flock 9
}

# Writes embedbag_single.hpp, alone in the folder `single_header`, which is this stage's own.
make_single_header() {
  single_header=$PWD/build/single_header/${0##*/}
  cmake -DOUTPUT="$single_header/embedbag_single.hpp" -P cmake/amalgamate.cmake
}

# Writes an embedbag_single.hpp in the given folder that includes the real headers, so that messages name those.
stand_in_for_single_header() {
  mkdir -p "$1"
  printf '#include <embedbag/%s.hpp>\n' embedbag io >"$1/embedbag_single.hpp"
}
