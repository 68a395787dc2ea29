// The C functions that say what a model has.
#pragma once

#include <embedbag/c/handles.hpp>

#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The body of a C function that fills `result` with describe(model_view).
template <class Result, std::invocable<const model_view&> Describe>
embedbag_code guarded_filling(embedbag_context* context, const embedbag_model* model, Result* result,
                              const Describe& describe) {
  return guarded(context, [&](context_handle& /*caller*/) {
    *not_null(result, "the place for the result") = describe(model_at(model));
  });
}

template <class Items>
const auto& item_at(const Items& items, std::int64_t index, const char* kind) {
  if (index < 0 || index >= std::ssize(items))
    fail(errc::bad_argument, {"there is no ", kind, " ", index, ": there are ", std::ssize(items)});
  return *std::next(items.begin(), static_cast<std::ptrdiff_t>(index));
}

inline embedbag_tensor_info in_c(const tensor_info& tensor) {
  return {tensor.name.data(),
          tensor.dtype.data(),
          tensor.bytes.data(),
          std::ssize(tensor.bytes),
          tensor.extents,
          tensor.rank,
          {}};
}

inline embedbag_metadata in_c(const std::pair<const std::string_view, std::string_view>& item) {
  return {item.first.data(), item.second.data(), std::ssize(item.second)};
}

// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" {

EMBEDBAG_C_API embedbag_code embedbag_describe(embedbag_context* context, const embedbag_model* model,
                                               embedbag_model_info* info) {
  return guarded_filling(context, model, info, [](const model_view& served) {
    embedbag_model_info made = {};
    made.table_count = served->table_count();
    made.is_live = served->live() != nullptr;
    if (const schema* const described = served->described()) {
      made.feature_count = described->feature_count();
      made.total_width = described->total_width();
    }
    served.read([&](const shown_version& version) {
      made.tensor_count = std::ssize(version.attached->tensors);
      made.metadata_count = std::ssize(version.attached->metadata);
      made.version = version.mark.number;
      made.sequence = version.mark.sequence;
    });
    return made;
  });
}

EMBEDBAG_C_API embedbag_code embedbag_find_table(embedbag_context* context, const embedbag_model* model,
                                                 const char* name, std::int64_t* table) {
  return guarded_filling(context, model, table,
                         [&](const model_view& served) { return served->table_index(not_null(name, "name")); });
}

EMBEDBAG_C_API embedbag_code embedbag_table_at(embedbag_context* context, const embedbag_model* model,
                                               std::int64_t table, embedbag_table_info* info) {
  return guarded_filling(context, model, info, [&](const model_view& served) -> embedbag_table_info {
    const served_table_info& found = served->table(table);
    const table_spec& spec = found.spec;
    return {spec.name.c_str(), found.layout_name.data(), spec.rows, spec.dim, spec.dynamic.has_value(), {}};
  });
}

EMBEDBAG_C_API embedbag_code embedbag_find_feature(embedbag_context* context, const embedbag_model* model,
                                                   const char* name, std::int64_t* feature) {
  return guarded_filling(context, model, feature, [&](const model_view& served) {
    return served->features().feature_index(not_null(name, "name"));
  });
}

EMBEDBAG_C_API embedbag_code embedbag_feature_at(embedbag_context* context, const embedbag_model* model,
                                                 std::int64_t feature, embedbag_feature_info* info) {
  return guarded_filling(context, model, info, [&](const model_view& served) -> embedbag_feature_info {
    const schema& described = served->features();
    const feature_spec& spec = described.feature(feature);
    return {spec.name.c_str(),           described.table_of(feature), described.first_column(feature),
            described.width(feature),    spec.max_length.value_or(0), number_of(spec.pooling),
            spec.padding_id.has_value(), spec.padding_id.value_or(0), {}};
  });
}

EMBEDBAG_C_API embedbag_code embedbag_find_tensor(embedbag_context* context, const embedbag_model* model,
                                                  const char* name, embedbag_tensor_info* info) {
  return guarded_filling(context, model, info, [&](const model_view& served) {
    served->require_unscaled(not_null(name, "name"));
    return in_c(served.attached().required(name));
  });
}

EMBEDBAG_C_API embedbag_code embedbag_tensor_at(embedbag_context* context, const embedbag_model* model,
                                                std::int64_t index, embedbag_tensor_info* info) {
  return guarded_filling(context, model, info, [&](const model_view& served) {
    return in_c(item_at(served.attached().tensors, index, "tensor"));
  });
}

EMBEDBAG_C_API embedbag_code embedbag_find_metadata(embedbag_context* context, const embedbag_model* model,
                                                    const char* key, embedbag_metadata* entry) {
  return guarded_filling(context, model, entry, [&](const model_view& served) {
    const auto& metadata = served.attached().metadata;
    const auto found = metadata.find(not_null(key, "key"));
    if (found == metadata.end()) fail(errc::bad_argument, {"the metadata has no \"", key, "\""});
    return in_c(*found);
  });
}

EMBEDBAG_C_API embedbag_code embedbag_metadata_at(embedbag_context* context, const embedbag_model* model,
                                                  std::int64_t index, embedbag_metadata* entry) {
  return guarded_filling(context, model, entry, [&](const model_view& served) {
    return in_c(item_at(served.attached().metadata, index, "metadata entry"));
  });
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers)

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
