// Options for how a file is mapped or read into memory.
#pragma once

#include <embedbag/core/config.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for opening a tensor_file. Bytes in memory take only `verify` and `find_scales`.
struct open_options {
  /// Reads all pages when the file is opened, so that the first lookups do not wait for the disk.
  bool prefault = false;
  /// Copies the file into private memory instead of mapping it, in huge pages where the system allows. Processes then
  /// no longer share the file's memory, and `prefault` has no further effect.
  bool huge_pages = false;
  /// For a file larger than memory. Turns off read-ahead, and makes a lookup that finds some of its rows on disk
  /// request all of them at once. It cannot be combined with `prefault` or `huge_pages`.
  bool random_access = false;
  /// Checks the file's checksums, if it has any: the metadata's now, and a tensor's when it is loaded or first viewed.
  /// With `random_access`, views are not checked.
  bool verify = true;
  /// Takes a tensor such as NAME_scale for the scales of the fp8 or int8 tensor NAME. Turn it off if the two are
  /// unrelated, or to apply the scales yourself. It does not affect a table whose layout the file records.
  bool find_scales = true;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
