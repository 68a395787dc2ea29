// The board, when it is a bare Cortex-M4. It prints and exits through a debugger or an emulator ("semihosting").
#include <cstdint>

#include "board.hpp"

namespace {

void call_debugger(std::uintptr_t operation, std::uintptr_t argument) {
  asm volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

void stop(bool success) {
  constexpr std::uintptr_t exit = 0x18;
  constexpr std::uintptr_t application_exit = 0x20026;
  constexpr std::uintptr_t run_time_error = 0x20023;
  call_debugger(exit, success ? application_exit : run_time_error);
}

void on_fault() { stop(false); }

void on_reset() {
  auto* coprocessor_access = reinterpret_cast<volatile std::uint32_t*>(0xe000ed88);
  *coprocessor_access = *coprocessor_access | 0xfU << 20U;  // Turns the floating-point unit on.
  asm volatile("dsb\n isb" : : : "memory");
  stop(serve());
}

// The linker script puts the top of the stack before these.
__attribute__((section(".vectors"), used)) void (*const handlers[])() = {on_reset, on_fault, on_fault};

}  // namespace

void print(const char* text) {
  constexpr std::uintptr_t write_text = 0x04;
  call_debugger(write_text, reinterpret_cast<std::uintptr_t>(text));
}
