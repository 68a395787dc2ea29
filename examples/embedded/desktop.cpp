// The board, when it is an ordinary computer.
#include <cstdio>

#include "board.hpp"

void print(const char* text) { std::fputs(text, stdout); }

int main() { return serve() ? 0 : 1; }
