// The few calls of Windows that the library makes. <windows.h> would put macros such as `near` and `min` into every
// user's program, so they are declared here, under names that cannot clash with it.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <system_error>

#if defined(_WIN32) && !defined(_WIN64)
#error "On Windows, embedbag needs a 64-bit target"
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::kernel32 {

using dword = std::uint32_t;

inline constexpr dword mem_commit = 0x1000;
inline constexpr dword mem_reserve = 0x2000;
inline constexpr dword mem_decommit = 0x4000;
inline constexpr dword mem_release = 0x8000;
inline constexpr dword mem_large_pages = 0x20000000;
inline constexpr dword page_readonly = 0x02;
inline constexpr dword page_readwrite = 0x04;
inline constexpr dword file_map_read = 0x04;
inline constexpr dword generic_read = 0x80000000;
inline constexpr dword generic_write = 0x40000000;
inline constexpr dword delete_access = 0x10000;
inline constexpr dword share_read = 0x01;
inline constexpr dword share_write = 0x02;
inline constexpr dword share_delete = 0x04;
inline constexpr dword create_new = 1;
inline constexpr dword open_existing = 3;
inline constexpr dword file_type_disk = 1;

inline constexpr dword error_handle_eof = 38;

/// OVERLAPPED
struct overlapped {
  std::uintptr_t internal[2] = {};
  std::uint64_t offset = 0;
  void* event = nullptr;
};

/// WIN32_MEMORY_RANGE_ENTRY
struct memory_range {
  const void* start;
  std::size_t bytes;
};

/// Values of FILE_INFO_BY_HANDLE_CLASS.
enum class file_info : int { rename = 3, rename_ex = 22 };  // NOLINT(performance-enum-size)

// Those that return an int return zero on failure.
void* virtual_alloc(void* start, std::size_t bytes, dword type, dword protection) __asm__("VirtualAlloc");
int virtual_free(void* start, std::size_t bytes, dword type) __asm__("VirtualFree");
int prefetch_virtual_memory(void* process, std::size_t count, const memory_range* ranges,
                            dword flags) __asm__("PrefetchVirtualMemory");
void* get_current_process() __asm__("GetCurrentProcess");
dword get_last_error() __asm__("GetLastError");
int close_handle(void* handle) __asm__("CloseHandle");
void* create_file(const void* wide_path, dword access, dword sharing, void* security, dword disposition, dword flags,
                  void* model) __asm__("CreateFileW");
dword get_file_type(void* file) __asm__("GetFileType");
int get_file_size(void* file, std::int64_t* size) __asm__("GetFileSizeEx");
int read_file(void* file, void* to, dword bytes, dword* done, overlapped* place) __asm__("ReadFile");
int write_file(void* file, const void* from, dword bytes, dword* done, overlapped* place) __asm__("WriteFile");
int set_file_pointer(void* file, std::int64_t offset, std::int64_t* reached, dword origin) __asm__("SetFilePointerEx");
int flush_file_buffers(void* file) __asm__("FlushFileBuffers");
int set_file_information(void* file, file_info kind, const void* info,
                         dword bytes) __asm__("SetFileInformationByHandle");
void* create_file_mapping(void* file, void* security, dword protection, dword size_high, dword size_low,
                          const void* name) __asm__("CreateFileMappingW");
void* map_view_of_file(void* mapping, dword access, dword offset_high, dword offset_low,
                       std::size_t bytes) __asm__("MapViewOfFile");
int unmap_view_of_file(const void* start) __asm__("UnmapViewOfFile");

struct closer {
  void operator()(void* handle) const { close_handle(handle); }
};

using unique_handle = std::unique_ptr<void, closer>;

/// Null on failure, where CreateFileW gives -1.
inline unique_handle open_file(const void* wide_path, dword access, dword sharing, dword disposition) {
  void* const file = create_file(wide_path, access, sharing, nullptr, disposition, 0, nullptr);
  return unique_handle(reinterpret_cast<std::intptr_t>(file) == -1 ? nullptr : file);
}

inline std::error_code last_error() { return {static_cast<int>(get_last_error()), std::system_category()}; }

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::kernel32
