// The board, when it is an ordinary computer.
#include <cstdio>
#include <string_view>

#include "board.hpp"

void print(const char* text) { std::fputs(text, stdout); }

int main(int argc, char** argv) {
  if (argc == 1) return serve() ? 0 : 1;
  const bool wants_help = argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h");
  std::fputs("usage: desktop\nServes the model that is compiled into it.\n", wants_help ? stdout : stderr);
  return wants_help ? 0 : 1;
}
