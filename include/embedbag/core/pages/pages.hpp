// Pages of memory, from this system's file. Each such file defines:
//
//   void* allocate_huge(bytes)                 a block in huge pages if the system allows, or null
//   void free_huge(block)
//   bool collapse_pages(start, bytes)          moves memory that is in use into huge pages; true if all of it is huge
//
// and, where there is virtual memory:
//
//   void* reserve_addresses(bytes)             addresses with no memory behind them, or null
//   bool commit_pages(start, bytes)            puts zeroed memory behind some of those
//   void decommit_pages(start, bytes)          gives that memory back
//   void release_addresses(start, bytes)
#pragma once

#if defined(_WIN32)
#include <embedbag/core/pages/windows.hpp>
#elif defined(__wasi__)
#include <embedbag/core/pages/wasi.hpp>
#else
#include <embedbag/core/pages/posix.hpp>
#endif
