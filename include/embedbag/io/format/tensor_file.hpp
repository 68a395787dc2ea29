// Reads tables from a safetensors or .npy file, or from the safetensors files that an index names.
#pragma once

#include <embedbag/core/array_view.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/file_index.hpp>
#include <embedbag/io/format/file_kind.hpp>
#include <embedbag/io/format/open_options.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_info.hpp>
#include <embedbag/table/table.hpp>
#include <embedbag/table/table_view.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#ifndef EMBEDBAG_FREESTANDING
#include <embedbag/io/format/load_stored.hpp>
#include <embedbag/io/format/verify.hpp>

#include <map>
#endif

#ifdef EMBEDBAG_HAS_SYSTEM
#include <embedbag/io/format/model_files.hpp>
#include <embedbag/io/format/paging.hpp>

#include <filesystem>
#include <memory>
#include <string>
#endif

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

struct opened_file {
#ifndef EMBEDBAG_HAS_SYSTEM
  std::string_view path;
#else
  std::string path;
  std::unique_ptr<model_files> files;
#endif
  file_index index;
  page_request request_pages = nullptr;

  /// Returns action(tensor) for the named tensor. Error messages are prefixed with the path.
  template <std::invocable<const tensor_info&> Action>
  status with_tensor(std::string_view name, const Action& action) const {
    const std::optional<tensor_info> tensor = index.find(name);
    if (tensor) return blame(action(*tensor));
    const status missing = index.no_such_tensor(name);
    if (!index.metadata(checkpoint_version_field, "") && !index.metadata(published_version_field, ""))
      return blame(missing);
    return blame({missing.code(), {kind_of_file(index), ". Here ", missing.message()}});
  }

  /// Like with_tensor(), for a reader that treats row numbers as ids. It rejects shards and tables stored by key.
  template <std::invocable<const tensor_info&> Action>
  status with_table(std::string_view name, const Action& action) const {
    EMBEDBAG_TRY(blame(check_whole_model(index)));
    EMBEDBAG_TRY(blame(check_has_no_keys(index, name)));
    return with_tensor(name, action);
  }

  status blame(const status& outcome) const { return in_file(path, outcome); }

  [[noreturn]] void refuse(errc code, message_parts parts, std::int64_t position = -1) const {
    fail(blame({code, parts, position}));
  }
};

struct open_bytes {
  static status run(opened_file& file, std::span<const std::byte> bytes) { return file.index.read(bytes); }
};

#ifdef EMBEDBAG_HAS_SYSTEM
struct open_path {
  static status run(opened_file& file, const std::filesystem::path& from, const open_options& options) {
    if (options.random_access && (options.prefault || options.huge_pages))
      return {errc::bad_argument,
              {"random_access reads only what is needed, but prefault and huge_pages read the whole file"}};
    file.path = text_of(from);
    if (options.random_access) file.request_pages = advise_rows;
    file.files = std::make_unique<model_files>();
    return file.files->open(from, options, file.index);
  }
};
#endif

#ifndef EMBEDBAG_FREESTANDING
struct verify_file {
  static status run(const opened_file& file) { return file.blame(verify_all({}, file.index)); }
};
#endif

}  // namespace EMBEDBAG_DETAIL

/// The tensors of a safetensors or .npy file. The single tensor of a .npy file is named with the empty string.
///
/// The class is move-only. Views and names obtained from it stay valid until it is destroyed or opens another file. Any
/// number of threads may call its const members at once. Each try_ function returns the error that its counterpart
/// throws, and changes nothing when it fails.
class tensor_file {
 public:
  /// An empty file, to be opened with try_open().
  tensor_file() = default;

  /// Borrows the bytes of a file that is already in memory, such as in flash or an app's asset. They must outlive this
  /// object. Throws errc::bad_file or errc::too_large.
  EMBEDBAG_API explicit tensor_file(array_view<const std::byte> bytes) { detail::require(try_open(bytes)); }
  EMBEDBAG_API explicit tensor_file(array_view<const unsigned char> bytes) { detail::require(try_open(bytes)); }

  EMBEDBAG_API status try_open(array_view<const std::byte> bytes) {
    EMBEDBAG_TRY(detail::check_array("bytes", bytes.data(), bytes.size()));
    tensor_file opened;
    EMBEDBAG_TRY(detail::outcome_of([&] {
      return detail::entry<detail::open_bytes>()(opened.internals_,
                                                 {bytes.data(), static_cast<std::size_t>(bytes.size())});
    }));
    *this = std::move(opened);
    return {};
  }

  EMBEDBAG_API status try_open(array_view<const unsigned char> bytes) {
    return try_open(array_view(reinterpret_cast<const std::byte*>(bytes.data()), bytes.size()));
  }

  /// The tensor of that name, if there is one.
  EMBEDBAG_API std::optional<tensor_info> find(std::string_view name) const& { return internals_.index.find(name); }
  EMBEDBAG_NOT_ON_TEMPORARY(find);

  /// Returns a view of the table in place, with no copy. `Layout` must be the stored layout, or a layout::one_of that
  /// includes it. Throws errc::bad_argument for an unknown name, another layout, a dynamic table or a shard;
  /// errc::bad_shape if the tensor is not a table; and errc::bad_file if it is misaligned, big-endian or in Fortran
  /// order, so that only load() can read it.
  template <storable_layout Layout>
  EMBEDBAG_API table_view<const Layout> view(std::string_view name = "", const Layout& layout = {}) const& {
    table_view<const Layout> rows(nullptr, 0, 0, layout);
    detail::require(try_view(name, rows));
    return rows;
  }

  template <storable_layout Layout>
  EMBEDBAG_API void view(std::string_view /*name*/ = "", const Layout& /*layout*/ = {}) const&& {
    static_assert(detail::never<Layout>, "view() would point into a file that is about to be closed: name the file");
  }

  /// Like view(), but returns a status. If the layout has state, `rows` keeps it.
  template <storable_layout Layout>
  EMBEDBAG_API status try_view(std::string_view name, table_view<const Layout>& rows) const& {
    return detail::outcome_of([&] {
      return internals_.with_table(name, [&](const tensor_info& tensor) -> status {
        EMBEDBAG_TRY(detail::view_stored(tensor, Layout(rows.layout()), rows));
        detail::internals(rows) = internals_.request_pages;
        return {};
      });
    });
  }
  EMBEDBAG_NOT_ON_TEMPORARY(try_view);

#ifdef EMBEDBAG_HAS_SYSTEM
  /// Maps the file. While it is open, the file may be removed or replaced, as save() does, but must not be rewritten in
  /// place. If the path is an index, such as model.safetensors.index.json, all its shards are opened as one file.
  /// Throws errc::io, errc::bad_file or errc::too_large, and with `huge_pages` also errc::out_of_memory.
  EMBEDBAG_API explicit tensor_file(const std::filesystem::path& path, const open_options& options = {}) {
    detail::require(try_open(path, options));
  }

  EMBEDBAG_API status try_open(const std::filesystem::path& path, const open_options& options = {}) {
    tensor_file opened;
    EMBEDBAG_TRY(
        detail::outcome_of([&] { return detail::entry<detail::open_path>()(opened.internals_, path, options); }));
    *this = std::move(opened);
    return {};
  }
#endif

#ifndef EMBEDBAG_FREESTANDING
  /// All tensors, in file order. With an index, they are ordered by shard name first.
  EMBEDBAG_API std::span<const tensor_info> tensors() const& { return internals_.index.tensors(); }
  EMBEDBAG_NOT_ON_TEMPORARY(tensors);

  /// The metadata of the safetensors header, or the merged metadata of an index and its shards.
  EMBEDBAG_API const std::map<std::string_view, std::string_view>& metadata() const& {
    return internals_.index.metadata();
  }
  EMBEDBAG_NOT_ON_TEMPORARY(metadata);

  /// Reads the whole file, and throws errc::bad_file unless it matches its checksums. Returns false if it has no
  /// checksums.
  EMBEDBAG_API bool verify() const {
    detail::require(detail::entry<detail::verify_file>()(internals_));
    return metadata().contains(detail::checksum_field);
  }

  /// Returns a copy of the table, converted from its stored layout, byte order and alignment, or from plain int8.
  /// Throws as view() and convert() do, and errc::bad_file if the tensor does not match its checksum. There is no
  /// try_load().
  template <storable_layout Layout>
  EMBEDBAG_API table<Layout> load(std::string_view name = "", allocator_ref<> allocator = {},
                                  const Layout& layout = {}) const {
    detail::require(internals_.blame(detail::check_has_no_keys(internals_.index, name)));
    return load_in_key_order(name, allocator, layout);
  }

  /// Like load(), but also accepts a dynamic table. Row i belongs to key i of the tensor "embedbag.keys.NAME".
  template <storable_layout Layout>
  EMBEDBAG_API table<Layout> load_in_key_order(std::string_view name, allocator_ref<> allocator = {},
                                               const Layout& layout = {}) const {
    static_assert(!detail::variant_layout<Layout> && !paged_layout<Layout>,
                  "load needs one layout, with rows a stride apart");
    table<Layout> loaded(0, 0, layout);
    const auto make = [&](std::int64_t rows, std::int64_t dim) {
      return detail::any_rows::of(loaded = table<Layout>(rows, dim, layout, allocator));
    };
    detail::entry<detail::load_tensor>()(internals_, name, detail::loaded_layout::of(&layout), make,
                                         detail::any_allocator::of(allocator));
    return loaded;
  }
#endif

 private:
  friend detail::access;

  detail::opened_file internals_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
