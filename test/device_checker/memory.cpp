// The heap of device and pinned memory, and the rules for who may touch what. No address is used twice, so freed memory
// stays out of bounds.
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <span>

#include "device_checker/machine.hpp"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the linker defines these
extern "C" {
void* __real_memmove(void* to, const void* from, std::size_t bytes);
void* __real_memset(void* to, int value, std::size_t bytes);
extern const char __executable_start;
extern const char __data_start;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

/// Blocks run one at a time, so they can all have the same.
extern "C" {
alignas(16) unsigned long long embedbag_block_memory[checker::most_block_bytes / 8];
}

namespace checker {
namespace {

constexpr std::size_t space_bytes = std::size_t{1} << 35;
constexpr std::size_t largest_block = std::size_t{1} << 30;
constexpr std::size_t block_alignment = 256;
constexpr std::uintptr_t page_bytes = 4096;

/// The last write of a byte, and one read of it: a concurrent one, if there has been any.
struct history {
  stamp writer : 31;
  bool wrote_atomically : 1;
  stamp reader : 31;
  bool read_atomically : 1;
};

template <class T>
T* reserve(std::size_t count) {
  return static_cast<T*>(
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

template <class T>
void give_back_pages(T* first, std::size_t count) {
  const auto begin = (reinterpret_cast<std::uintptr_t>(first) + page_bytes - 1) / page_bytes * page_bytes;
  const auto end = reinterpret_cast<std::uintptr_t>(first + count) / page_bytes * page_bytes;
  if (begin < end)
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);  // NOLINT(performance-no-int-to-ptr)
}

/// Device memory, and then pinned memory.
struct device_heap {
  char* bytes = reserve<char>(2 * space_bytes);
  bool* is_live = reserve<bool>(2 * space_bytes);
  history* histories = reserve<history>(2 * space_bytes);
  std::size_t ends[2] = {block_alignment, space_bytes + block_alignment};
  std::map<void*, std::size_t> blocks;

  std::size_t offset_of(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(bytes);
  }
};

/// Null until the first allocation, since hooks are called before any constructor runs.
device_heap* heap = nullptr;

history block_histories[most_block_bytes];

bool is_within(const void* address, const void* start, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start) < bytes;
}

void check_for_races(history& past, access kind, const void* where) {
  const bool writes = kind == access::write || kind == access::atomic_write;
  const bool is_atomic = kind >= access::atomic_read || holds_lock();
  const bool is_being_read = is_concurrent(past.reader);
  if (!(is_atomic && past.wrote_atomically) && is_concurrent(past.writer)) report("a race with a write", where);
  if (writes) {
    if (is_being_read && !(is_atomic && past.read_atomically)) report("a race with a read", where);
    past.writer = current_stamp() & 0x7fffffffU;
    past.wrote_atomically = is_atomic;
  } else if (!is_being_read || (past.read_atomically && !is_atomic)) {
    past.reader = current_stamp() & 0x7fffffffU;
    past.read_atomically = is_atomic;
  }
}

/// Neighbouring bytes mostly have the same history, and then the same outcome.
void check_for_races(std::span<history> bytes, access kind, const void* where) {
  for (auto past = bytes.begin(); past != bytes.end();) {
    const auto before = std::bit_cast<std::uint64_t>(*past);
    check_for_races(*past, kind, where);
    const history after = *past;
    while (++past != bytes.end() && std::bit_cast<std::uint64_t>(*past) == before) *past = after;
  }
}

/// For an address outside the heap.
void check_kernel_reach(const running_kernel& kernel, const void* address, access kind, const void* where) {
  const auto constant_bytes = static_cast<std::size_t>(&__data_start - &__executable_start);
  if (is_within(address, kernel.arguments, kernel.argument_bytes)) {
    if (kind != access::read) report("a kernel writes its arguments", where);
  } else if (kind != access::read || !is_within(address, &__executable_start, constant_bytes)) {
    report("a kernel touches host memory", where);
  }
}

}  // namespace

space space_of(const void* address) {
  if (heap == nullptr || heap->offset_of(address) >= 2 * space_bytes) return space::pageable;
  return heap->offset_of(address) < space_bytes ? space::device : space::pinned;
}

void* allocate(space where, std::size_t bytes) {
  if (heap == nullptr) heap = new device_heap;
  std::size_t& end = heap->ends[where == space::pinned ? 1 : 0];
  if (bytes > largest_block || end % space_bytes + 2 * largest_block > space_bytes) return nullptr;
  char* const block = heap->bytes + end;
  fill_unchecked(heap->is_live + end, 1, bytes);
  fill_unchecked(block, 0xcd, bytes);
  end += (bytes / block_alignment + 2) * block_alignment;
  heap->blocks[block] = bytes;
  return block;
}

bool release(space where, void* block) {
  if (space_of(block) != where || !heap->blocks.contains(block)) return false;
  const std::size_t bytes = heap->blocks.extract(block).mapped();
  const std::size_t offset = heap->offset_of(block);
  fill_unchecked(heap->is_live + offset, 0, bytes);
  give_back_pages(heap->bytes + offset, bytes);
  give_back_pages(heap->is_live + offset, bytes);
  give_back_pages(heap->histories + offset, bytes);
  return true;
}

bool is_allocated(const void* start, std::size_t bytes, const void* where) {
  if (space_of(start) == space::pageable) return true;
  const bool* const first = heap->is_live + heap->offset_of(start);
  if (std::find(first, first + bytes, false) == first + bytes) return true;
  report("an access outside any allocation", where);
  return false;
}

void note_access(const void* address, std::size_t bytes, access kind, const void* where) {
  if (bytes == 0) return;
  const running_kernel* const kernel = current_kernel();
  if (kernel != nullptr && is_on_own_stack(address)) return;
  if (kernel != nullptr && is_within(address, embedbag_block_memory, most_block_bytes)) {
    const auto offset =
        static_cast<std::size_t>(static_cast<const char*>(address) - reinterpret_cast<char*>(embedbag_block_memory));
    if (offset + bytes > kernel->shape.block_bytes) return report("an access past a block's memory", where);
    check_for_races({block_histories + offset, bytes}, kind, where);
  } else if (space_of(address) == space::pageable) {
    if (kernel != nullptr) check_kernel_reach(*kernel, address, kind, where);
  } else if (kernel == nullptr) {
    if (is_allocated(address, bytes, where) && space_of(address) == space::device)
      report("the host touches device memory", where);
  } else if (is_allocated(address, bytes, where)) {
    check_for_races({heap->histories + heap->offset_of(address), bytes}, kind, where);
  }
}

void spoil_block_memory(std::size_t bytes) {
  fill_unchecked(embedbag_block_memory, 0xcd, bytes);
  fill_unchecked(block_histories, 0, bytes * sizeof(history));
}

void copy_unchecked(void* to, const void* from, std::size_t bytes) { __real_memmove(to, from, bytes); }
void fill_unchecked(void* to, int value, std::size_t bytes) { __real_memset(to, value, bytes); }

}  // namespace checker
