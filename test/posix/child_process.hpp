// For what would harm the test program itself.
#pragma once

#include <functional>

#include <sys/wait.h>
#include <unistd.h>

#include "support/catch.hpp"

namespace test {

/// The status that waitpid gives for a process that does this and then exits with the result.
inline int in_child_process(const std::function<int()>& work) {
  const pid_t child = ::fork();
  if (child == 0) [&]() noexcept { ::_exit(work()); }();
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return status;
}

}  // namespace test
