// Checks the C interface's pointers and structs, and lowers them to the engine's descriptions.
#pragma once

#include <embedbag/embedbag.h>
#include <embedbag/serving/requests.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

static_assert(EMBEDBAG_BAD_ID == int(errc::bad_id) && EMBEDBAG_BAD_OFFSETS == int(errc::bad_offsets) &&
              EMBEDBAG_BAD_SHAPE == int(errc::bad_shape) && EMBEDBAG_BAD_ARGUMENT == int(errc::bad_argument) &&
              EMBEDBAG_BAD_VALUE == int(errc::bad_value) && EMBEDBAG_TOO_LARGE == int(errc::too_large) &&
              EMBEDBAG_OUT_OF_MEMORY == int(errc::out_of_memory) && EMBEDBAG_IO == int(errc::io) &&
              EMBEDBAG_BAD_FILE == int(errc::bad_file));
static_assert(EMBEDBAG_MISSING_FOLDER == 1 + int(follow_errc::missing_folder) &&
              EMBEDBAG_MISSING_SNAPSHOT == 1 + int(follow_errc::missing_snapshot) &&
              EMBEDBAG_MISSING_DELTA == 1 + int(follow_errc::missing_delta) &&
              EMBEDBAG_DAMAGED_FILE == 1 + int(follow_errc::damaged_file) &&
              EMBEDBAG_OTHER_SCHEMA == 1 + int(follow_errc::other_schema) &&
              EMBEDBAG_UNUSABLE_FILE == 1 + int(follow_errc::unusable_file) &&
              EMBEDBAG_OLDER_FOLDER == 1 + int(follow_errc::older_folder) &&
              EMBEDBAG_HELD_BY_PIN == 1 + int(follow_errc::held_by_pin));

[[noreturn]] EMBEDBAG_COLD inline void refuse_argument(const char* name, const char* problem) {
  fail(errc::bad_argument, {name, problem});
}

template <class T>
T* not_null(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_argument(name, " is null");
  return pointer;
}

/// A program that was built for a later release may have set an option that this one lacks.
template <class Struct>
const Struct& known_members(const Struct& given, const char* name) {
  std::int32_t any = 0;
  EMBEDBAG_UNROLL
  for (const std::int32_t word : given.reserved) any |= word;
  if (any != 0) refuse_argument(name, " has a reserved member that is not zero: fill it with zeros first, or upgrade");
  return given;
}

template <class Options>
Options options_at(const Options* given) {
  return given != nullptr ? known_members(*given, "options") : Options{};
}

[[noreturn]] EMBEDBAG_COLD inline void refuse_size(const char* name, std::int64_t size) {
  fail(size < 0 ? errc::bad_shape : errc::too_large, {name, " has a size of ", size});
}

/// In C++ a size comes from an array. Here it can be any number, and the engine's sums must not overflow.
inline void require_size(std::int64_t size, const char* name) {
  if (size < 0 || size >= most_elements) refuse_size(name, size);
}

template <class T>
std::span<const T> array_at(const T* data, std::int64_t size, const char* name) {
  require_size(size, name);
  require(check_array(name, data, size));
  return {data, static_cast<std::size_t>(size)};
}

inline std::span<const std::byte> bytes_at(const void* bytes, std::int64_t size) {
  return array_at(static_cast<const std::byte*>(bytes), size, "bytes");
}

inline const pooling::any& pooling_of(embedbag_pooling number) {
  // Not global, since another file's constructors may call before this file's have run.
  static const pooling::any in_order[] = {pooling::sum{}, pooling::mean{}, pooling::mean_by_count{}, pooling::sqrtn{},
                                          pooling::max{}, pooling::min{},  pooling::none{}};
  if (number < EMBEDBAG_SUM || number > EMBEDBAG_UNPOOLED)
    refuse_argument("the pooling", " is not an embedbag_pooling");
  return in_order[number];
}

inline embedbag_pooling number_of(const pooling::any& rule) {
  embedbag_pooling number = EMBEDBAG_SUM;
  while (pooling_of(number) != rule) ++number;
  return number;
}

inline index_array indices_of(const std::int64_t* wide, const std::int32_t* narrow, std::int64_t size,
                              const char* name) {
  require_size(size, name);
  if (narrow == nullptr) return {wide, size};
  if (wide != nullptr) refuse_argument(name, " are given in both 64 and 32 bits");
  return {narrow, size, index_type::int32};
}

template <class Struct>
bool is_padded(const Struct& given, const char* name) {
  if (given.padding_id != 0 && given.has_padding == 0) refuse_argument(name, " has a padding_id, but not has_padding");
  return given.has_padding != 0;
}

/// It writes the result in place. A copy of fresh members stalls the processor for as long as a short lookup takes.
inline bag_arrays bags_at(const embedbag_batch* given, const char* name = "batch") {
  const embedbag_batch& batch = known_members(*not_null(given, name), name);
  bag_arrays made = {.ids = indices_of(batch.ids, batch.ids32, batch.id_count, "ids"),
                     .offsets = indices_of(batch.offsets, batch.offsets32, batch.offset_count, "offsets"),
                     .weights = batch.weights,
                     .weight_count = batch.weight_count,
                     .length = batch.bag_length,
                     .padding_id = batch.padding_id,
                     .fixed = batch.bag_length != 0,
                     .weighted = batch.weights != nullptr || batch.weight_count != 0,
                     .padded = is_padded(batch, name),
                     .on_bad_id = batch.skip_bad_ids != 0 ? bad_id::skip : bad_id::error,
                     .must_use_last_id = batch.offsets_are_starts == 0 || batch.offset_count == 0};
  if (!made.fixed) {
    made.count = made.must_use_last_id ? larger(made.offsets.size - 1, 0) : made.offsets.size;
  } else if (made.offsets.data != nullptr || made.offsets.size != 0 || batch.offsets_are_starts != 0) {
    refuse_argument(name, " has both offsets and a bag_length");
  } else {
    made.count = made.length > 0 ? made.ids.size / made.length : 0;
  }
  return made;
}

inline lookup_dot_options dot_options_at(const embedbag_dot_options* given) {
  return {.cosine = options_at(given).cosine != 0};
}

inline top_k_options top_k_options_at(const embedbag_top_k_options* given) {
  const embedbag_top_k_options chosen = options_at(given);
  top_k_options options = {.cosine = chosen.cosine != 0};
  if (chosen.exclude != nullptr) options.exclude = access::make<bags<>>(bags_at(chosen.exclude, "exclude"));
  if (chosen.candidates != nullptr || chosen.candidate_count != 0 || chosen.has_candidates != 0)
    options.candidates = array_at(chosen.candidates, chosen.candidate_count, "candidates");
  return options;
}

enum class model_source : std::uint8_t { path, bytes, folder };

inline serving_options serving_options_at(const embedbag_open_options* given, model_source source) {
  const embedbag_open_options chosen = options_at(given);
  if (chosen.borrow_bytes != 0 && source != model_source::bytes)
    refuse_argument("borrow_bytes", " is for embedbag_open_bytes");
  if (chosen.wait_milliseconds != 0 && source != model_source::folder)
    refuse_argument("wait_milliseconds", " is for embedbag_follow");
  serving_options options = {.file = {.prefault = chosen.prefault != 0,
                                      .huge_pages = chosen.huge_pages != 0,
                                      .random_access = chosen.random_access != 0,
                                      .verify = chosen.skip_checksums == 0,
                                      .find_scales = chosen.skip_scales == 0},
                             .borrows_bytes = chosen.borrow_bytes != 0};
  if (chosen.convert_to != nullptr) options.convert_to = &served_layout_named(chosen.convert_to);
  for (const embedbag_packing& packing : array_at(chosen.packings, chosen.packing_count, "packings")) {
    const served_layout& layout = served_layout_named(not_null(packing.layout, "a packing's layout"));
    if (!options.packings.emplace(not_null(packing.tensor, "a packing's tensor"), &layout).second)
      fail(errc::bad_argument, {"there is more than one packing of \"", packing.tensor, "\""});
  }
  for (const char* const name : array_at(chosen.tables, chosen.table_count, "tables"))
    options.tables.emplace_back(not_null(name, "a table's name"));
  for (const embedbag_feature& feature : array_at(chosen.features, chosen.feature_count, "features")) {
    known_members(feature, "a feature");
    options.features.push_back({not_null(feature.name, "a feature's name"),
                                not_null(feature.table, "a feature's table"), pooling_of(feature.pooling)});
    if (feature.max_length != 0) options.features.back().max_length = feature.max_length;
    if (is_padded(feature, "a feature")) options.features.back().padding_id = feature.padding_id;
  }
  return options;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
