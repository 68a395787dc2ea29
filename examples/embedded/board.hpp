// All that the program needs from the machine that it runs on.
#pragma once

void print(const char* text);

/// The program. It returns whether it succeeded.
bool serve();
