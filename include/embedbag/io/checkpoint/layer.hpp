// A layer's part of a checkpoint. A double is stored as its bits.
#pragma once

#include <embedbag/io/checkpoint/checkpoint.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* pooling_field = "embedbag.pooling";
inline constexpr const char* max_norm_field = "embedbag.layer.max_norm";
inline constexpr const char* norm_type_field = "embedbag.layer.norm_type";
inline constexpr const char* by_frequency_field = "embedbag.layer.scale_grad_by_freq";

inline void add_layer(std::map<std::string, std::string>& metadata, const checkpoint_tables& tables) {
  if (tables.pooling != nullptr) metadata[pooling_field] = tables.pooling;
  if (tables.layer == nullptr) return;
  if (tables.layer->max_norm)
    metadata[max_norm_field] = std::to_string(bits_as<std::uint64_t>(*tables.layer->max_norm));
  metadata[norm_type_field] = std::to_string(bits_as<std::uint64_t>(tables.layer->norm_type));
  metadata[by_frequency_field] = tables.layer->scale_grad_by_freq ? "1" : "0";
}

/// Returns the default options if the file has none.
inline embedding_bag_options read_layer(const tensor_file& file) {
  if (!file.metadata().contains(norm_type_field)) return {};
  const auto read_double = [&](const char* field) {
    return bits_as<double>(required_number<std::uint64_t>(file, field));
  };
  embedding_bag_options options = {std::nullopt, read_double(norm_type_field),
                                   required_number(file, by_frequency_field) != 0};
  if (file.metadata().contains(max_norm_field)) options.max_norm = read_double(max_norm_field);
  check_renorm({options.max_norm ? *options.max_norm : 0, options.norm_type});
  return options;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
