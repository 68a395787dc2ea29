// Publishes a model for serving: as a full snapshot, or as a delta of the rows that have changed.
#pragma once

#include <embedbag/io/format/save.hpp>
#include <embedbag/live/publication.hpp>
#include <embedbag/model/collection.hpp>
#include <embedbag/model/mixed_collection.hpp>
#include <embedbag/seam/fit_kernel.hpp>

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for publish_snapshot() and publish_delta().
struct publish_options {
  /// Extra tensors that belong to this version, such as dense layers. They are written unchanged, and a replica keeps
  /// them until a delta names them again or it loads a snapshot.
  std::vector<named_tensor> tensors = {};
  /// As in save_options. A replica keeps each key as it does a tensor.
  std::map<std::string, std::string> metadata = {};
  /// As in convert_options, for the rows of this call. A replica takes files of either fit.
  embedbag::fit fit = embedbag::fit::min_max;
};

namespace EMBEDBAG_DETAIL {

/// A model that owns its tables, and therefore their write logs.
template <class Model>
concept owning_collection =
    std::derived_from<Model, collection<typename Model::layout_type, typename Model::space_type>> ||
    std::derived_from<Model, mixed_collection<typename Model::layout_type, typename Model::space_type>>;

/// What a publisher's handle knows of its implementation, which is in folder_writer.hpp.
class publisher_state {
 public:
  publication latest;

  virtual ~publisher_state() = default;
};

struct publish_call {
  stored_layout layout;
  conversion_kernels<backend::host> kernels;
  const std::filesystem::path* path;  // or null to return the bytes
  bool is_snapshot;
  const publish_options& options;
  publisher_state* folder = nullptr;  // If there is one, it decides in place of `path` and `is_snapshot`.
  status refusal = {};                // It is thrown only once all ranks are known to have the same options.

  template <row_layout From, storable_layout Layout>
  static publish_call of(const std::filesystem::path* path, bool is_snapshot, const publish_options& options,
                         publisher_state* folder) {
    publish_call made = {stored_layout::of<Layout>(),
                         conversion_kernels_for<backend::host, From, Layout>(),
                         path,
                         is_snapshot,
                         options,
                         folder};
    made.refusal = choose_fit<From, Layout>(options.fit, made.kernels);
    return made;
  }
};

template <back_end Backend>
struct publish_tables {
  static std::vector<std::byte> run(Backend& backend, const model_ref& model, const publish_call& arguments);
};

template <storable_layout Layout, back_end Backend, model_like Model>
std::vector<std::byte> publish(Backend& backend, const std::filesystem::path* path, Model& model, bool is_snapshot,
                               const publish_options& options, publisher_state* folder = nullptr) {
  require_reachable<Backend, Model>();
  static_assert(!std::is_const_v<Model>, "publishing starts the model's next delta, so the model must not be const");
  static_assert(encodable_layout<Layout> && std::is_empty_v<Layout> && !paged_layout<Layout>,
                "a model is published in one plain layout that can be written, such as layout::q8");
  const publish_call arguments = publish_call::of<layout_of<Model>, Layout>(path, is_snapshot, options, folder);
  if constexpr (local_model<Model>) {
    static_assert(owning_collection<Model>,
                  "only a collection, a mixed_collection or a sharded_collection can be published");
    return entry<publish_tables<Backend>>()(backend, ref_of(model), arguments);
  } else {
    return publish_shards(backend, internals(model), arguments);
  }
}

}  // namespace EMBEDBAG_DETAIL

/// Writes everything that a replica needs, converted to `Layout`, atomically as save() does. The first snapshot starts
/// a sequence at version 0, and from then on the model logs which rows are written. A later snapshot has the version of
/// the last delta.
///
/// The call needs exclusive access to the model, and waits for the device. For a sharded collection it is a collective:
/// all ranks call it, and rank 0 writes.
///
/// Throws errc::io; errc::bad_argument for a name that is already in use or a user-defined pooling; or errc::bad_value
/// if a row does not fit the layout. If the call fails, the logged changes are kept.
template <storable_layout Layout, back_end Backend, model_like Model>
EMBEDBAG_API void publish_snapshot(Backend& backend, const std::filesystem::path& path, Model& model,
                                   const publish_options& options = {}) {
  detail::publish<Layout>(backend, &path, model, /*is_snapshot=*/true, options);
}

/// Publishes the next version: the rows written and the keys removed since the last delta, or since the first snapshot
/// if there has been no delta. Otherwise it is like publish_snapshot(), and also throws errc::bad_argument if there has
/// been no snapshot, if `path` has the latest snapshot, or if `Layout` is that of neither the previous delta nor the
/// latest snapshot.
template <storable_layout Layout, back_end Backend, model_like Model>
EMBEDBAG_API void publish_delta(Backend& backend, const std::filesystem::path& path, Model& model,
                                const publish_options& options = {}) {
  detail::publish<Layout>(backend, &path, model, /*is_snapshot=*/false, options);
}

/// These overloads return the file's bytes, which a tensor_file can open. Ranks other than 0 get an empty vector.
template <storable_layout Layout, back_end Backend, model_like Model>
[[nodiscard]] EMBEDBAG_API std::vector<std::byte> publish_snapshot(Backend& backend, Model& model,
                                                                   const publish_options& options = {}) {
  return detail::publish<Layout>(backend, nullptr, model, /*is_snapshot=*/true, options);
}

template <storable_layout Layout, back_end Backend, model_like Model>
[[nodiscard]] EMBEDBAG_API std::vector<std::byte> publish_delta(Backend& backend, Model& model,
                                                                const publish_options& options = {}) {
  return detail::publish<Layout>(backend, nullptr, model, /*is_snapshot=*/false, options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
