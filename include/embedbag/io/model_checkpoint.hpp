// What a checkpoint says about each kind of model: which tables it has, and how they are looked up.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/optimizer_checkpoint.hpp>
#include <embedbag/io/tensor_file.hpp>
#include <embedbag/layout/table.hpp>

#include <cstdint>
#include <map>
#include <string>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <class Model>
concept layer_like = requires(Model& layer) {
  { layer.table() } -> table_like;
  layer.pooling();
};

}  // namespace detail

/// A table, an embedding_bag or a collection, or a view of one.
template <class Model>
concept checkpointable = table_like<Model> || detail::layer_like<Model>;

namespace detail {

inline constexpr const char* checkpoint_version_key = "embedbag.checkpoint";
inline constexpr std::int64_t checkpoint_version = 1;
inline constexpr const char* pooling_key = "embedbag.pooling";

template <checkpointable Model, class Function>
void for_each_named_table(Model& model, Function&& function) {
  if constexpr (table_like<Model>) {
    function("weight", model);
  } else {
    function("weight", model.table());
  }
}

template <checkpointable Model>
void describe_model(const Model& model, std::map<std::string, std::string>& metadata) {
  if constexpr (requires { model.pooling().name(); }) metadata[pooling_key] = model.pooling().name();
}

/// A file with no version is no checkpoint, but may hold the tables all the same.
inline void require_readable_version(const tensor_file& file) {
  if (!file.metadata().contains(checkpoint_version_key)) return;
  if (const std::int64_t version = required_number(file, checkpoint_version_key); version != checkpoint_version) {
    fail(file.blame(
        {errc::bad_file,
         {"this checkpoint has version ", version, ", and this release of embedbag reads ", checkpoint_version}}));
  }
}

}  // namespace detail
}  // namespace embedbag::inline EMBEDBAG_ABI
