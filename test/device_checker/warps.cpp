// Runs a grid one warp at a time. Each lane is a fiber, which runs until it ends or comes to a shuffle or a barrier. A
// warp that waits for its block or its grid is set aside until the others have come too.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "device_checker/machine.hpp"

/// Saves this fiber's stack pointer in `saved`, and goes on with the fiber whose pointer is `next`. swapcontext() would
/// do, but it makes a system call.
extern "C" void switch_fiber(void** saved, void* next);
asm(R"(
  .pushsection .text
  switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
  .popsection
)");

namespace checker {
namespace {

/// A race often gives the right result in one order, and not in the other.
const bool is_reversed = std::getenv("DEVICE_CHECKER_REVERSED") != nullptr;  // NOLINT(concurrency-mt-unsafe)

unsigned in_turn(unsigned turn, unsigned count) { return is_reversed ? count - 1 - turn : turn; }

enum class lane_state : std::uint8_t { ready, waiting, ended };

struct fiber {
  void** stack;
  void* stack_pointer;
  lane_state state;
  bool holds_lock;

  meeting kind;
  unsigned mask;
  unsigned source;
  std::uint64_t brought;
  std::uint64_t received;

  stamp own;  // zero until it is needed
  /// For each lane, the latest of its stamps that a barrier has put before this lane's work.
  std::array<stamp, warp_lanes> follows;
};

/// A size that is no power of two keeps the tops of the stacks in different sets of the cache.
constexpr std::size_t stack_words = 32 * 1024 + 40;

struct warp {
  std::unique_ptr<void*[]> stacks = std::make_unique_for_overwrite<void*[]>(warp_lanes * stack_words);
  std::array<fiber, warp_lanes> fibers = {};
  thread_place first_lane;
};

using warp_list = std::vector<std::unique_ptr<warp>>;

// The big lock guards these.
warp_list spare_warps;
warp* running = nullptr;
void* scheduler = nullptr;
void (*body)(const void*) = nullptr;
const running_kernel* launched = nullptr;
stamp next_stamp = 1;
// Each is the first stamp since the grid, the block or the warp started, or passed a barrier wider than itself.
stamp first_of_grid = 1;
stamp first_of_block = 1;
stamp first_after_block_barrier = 1;
stamp first_of_warp = 1;
std::vector<std::uint8_t> lane_of_stamp;  // from first_of_warp on

thread_local fiber* current = nullptr;

unsigned lane_of(const fiber& lane) { return static_cast<unsigned>(&lane - running->fibers.data()); }
bool has_lane(unsigned mask, unsigned lane) { return (mask >> lane & 1U) != 0; }

void run_lane() {
  body(launched->arguments);
  current->state = lane_state::ended;
  switch_fiber(&current->stack_pointer, scheduler);
}

std::unique_ptr<warp> start_warp(const thread_place& first_lane) {
  constexpr int saved_registers = 6;
  if (spare_warps.empty()) spare_warps.push_back(std::make_unique<warp>());
  std::unique_ptr<warp> started = std::move(spare_warps.back());
  spare_warps.pop_back();
  started->first_lane = first_lane;
  for (unsigned number = 0; number < warp_lanes; ++number) {
    fiber& lane = started->fibers[number];
    lane.stack = started->stacks.get() + number * stack_words;
    void** const return_address = lane.stack + stack_words - 2;
    *return_address = reinterpret_cast<void*>(run_lane);
    lane.stack_pointer = static_cast<void*>(return_address - saved_registers);
    lane.state = first_lane.thread.x + number < launched->shape.block.x ? lane_state::ready : lane_state::ended;
    lane.holds_lock = false;
  }
  return started;
}

/// What each lane of the mask did before, all of them now follow.
void pass_barrier(unsigned mask) {
  auto& fibers = running->fibers;
  std::array<stamp, warp_lanes> joined = {};
  for (fiber& lane : fibers) {
    if (!has_lane(mask, lane_of(lane))) continue;
    lane.follows[lane_of(lane)] = std::max(lane.follows[lane_of(lane)], std::exchange(lane.own, 0));
    std::ranges::transform(joined, lane.follows, joined.begin(), std::ranges::max);
  }
  for (fiber& lane : fibers) {
    if (has_lane(mask, lane_of(lane))) lane.follows = joined;
  }
}

/// Lets a waiting lane and the others of its mask go on, if they have all come.
bool release_group(const fiber& leader) {
  auto& fibers = running->fibers;
  const unsigned mask = leader.mask;
  const auto is_there = [&](const fiber& lane) {
    return !has_lane(mask, lane_of(lane)) ||
           (lane.state == lane_state::waiting && lane.mask == mask && lane.kind == leader.kind);
  };
  if (leader.kind > meeting::barrier || !has_lane(mask, lane_of(leader)) || !std::ranges::all_of(fibers, is_there))
    return false;
  std::uint64_t votes = 0;
  for (const fiber& lane : fibers) votes |= has_lane(mask, lane_of(lane)) ? lane.brought << lane_of(lane) : 0;
  for (fiber& lane : fibers) {
    if (!has_lane(mask, lane_of(lane))) continue;
    if (!has_lane(mask, lane.source)) report("a shuffle reads a lane outside its mask");
    lane.received = leader.kind == meeting::ballot ? votes : fibers[lane.source].brought;
    lane.state = lane_state::ready;
  }
  if (leader.kind == meeting::barrier) pass_barrier(mask);
  return true;
}

/// Until each lane has ended, or waits for more than the warp.
void run_warp(warp& next) {
  running = &next;
  first_of_warp = next_stamp;
  lane_of_stamp.clear();
  for (fiber& lane : next.fibers) lane.own = 0;
  for (bool any_released = true; any_released;) {
    for (unsigned turn = 0; turn < warp_lanes; ++turn) {
      fiber& lane = next.fibers[in_turn(turn, warp_lanes)];
      if (lane.state != lane_state::ready) continue;
      current = &lane;
      switch_fiber(&scheduler, lane.stack_pointer);
      current = nullptr;
    }
    any_released = false;
    for (const fiber& lane : next.fibers) any_released |= lane.state == lane_state::waiting && release_group(lane);
  }
}

/// Whether every thread of the block waits at this kind of barrier.
bool all_wait_at(const warp_list& block, meeting kind) {
  const auto waits = [&](const fiber& lane) { return lane.state == lane_state::waiting && lane.kind == kind; };
  return !block.empty() &&
         std::ranges::all_of(block, [&](const auto& each) { return std::ranges::all_of(each->fibers, waits); });
}

void release(const warp_list& block) {
  for (const auto& each : block) {
    for (fiber& lane : each->fibers) lane.state = lane_state::ready;
  }
}

void end_block(warp_list& block) {
  for (auto& each : block) {
    for (fiber& lane : each->fibers) {
      if (lane.state != lane_state::waiting) continue;
      current = &lane;  // so that the report names the kernel
      report("a shuffle or barrier that not all lanes reach");
      current = nullptr;
    }
    spare_warps.push_back(std::move(each));
  }
  block.clear();
}

/// Leaves the list empty unless the block waits for its grid.
void run_block(warp_list& block) {
  first_of_block = next_stamp;
  spoil_block_memory(launched->shape.block_bytes);
  while (true) {
    first_after_block_barrier = next_stamp;
    for (const auto& each : block) run_warp(*each);
    if (!all_wait_at(block, meeting::block_barrier)) break;
    release(block);
  }
  if (!launched->shape.is_cooperative || !all_wait_at(block, meeting::grid_barrier)) end_block(block);
}

}  // namespace

void run_grid(const running_kernel& kernel, void (*run)(const void*)) {
  launched = &kernel;
  body = run;
  first_of_grid = next_stamp;
  const dim3 grid = kernel.shape.grid;
  const unsigned blocks = grid.x * grid.y;
  const unsigned warps = (kernel.shape.block.x + warp_lanes - 1) / warp_lanes;
  std::vector<warp_list> waiting;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    const unsigned number = in_turn(turn, blocks);
    warp_list block;
    for (unsigned each = 0; each < warps; ++each)
      block.push_back(start_warp({in_turn(each, warps) * warp_lanes, {number % grid.x, number / grid.x}, grid}));
    run_block(block);
    if (!block.empty()) waiting.push_back(std::move(block));
  }
  while (waiting.size() == blocks) {
    first_of_grid = next_stamp;
    for (warp_list& block : waiting) {
      release(block);
      run_block(block);
    }
    std::erase_if(waiting, [](const warp_list& block) { return block.empty(); });
  }
  for (warp_list& block : waiting) end_block(block);
}

thread_place place() {
  const thread_place& first_lane = running->first_lane;
  return {first_lane.thread.x + lane_of(*current), first_lane.block, first_lane.grid};
}

std::uint64_t meet(meeting kind, unsigned mask, std::uint64_t value, unsigned source) {
  fiber& lane = *current;
  lane.state = lane_state::waiting;
  lane.kind = kind;
  lane.mask = mask;
  lane.source = source;
  lane.brought = value;
  switch_fiber(&lane.stack_pointer, scheduler);
  return lane.received;
}

const running_kernel* current_kernel() { return current != nullptr ? launched : nullptr; }
bool holds_lock() { return current->holds_lock; }

void note_lock(bool is_held) {
  if (current != nullptr) current->holds_lock = is_held;
}

bool is_on_own_stack(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(current->stack) <
         stack_words * sizeof(void*);
}

stamp current_stamp() {
  if (current->own != 0) return current->own;
  // The vector may copy itself, which is not the kernel's doing.
  fiber* const lane = std::exchange(current, nullptr);
  lane_of_stamp.push_back(static_cast<std::uint8_t>(lane_of(*lane)));
  if (next_stamp == 0x7fffffff) report("the checker has run out of stamps");
  current = lane;
  return current->own = next_stamp++;
}

bool is_concurrent(stamp other) {
  if (other < first_of_block) return other >= first_of_grid;
  if (other < first_of_warp) return other >= first_after_block_barrier;
  const unsigned lane = lane_of_stamp[other - first_of_warp];
  return lane != lane_of(*current) && other > current->follows[lane];
}

}  // namespace checker
