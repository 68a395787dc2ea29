// Finds tensors and metadata by name in the bytes of a file of either format.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/format/header_cursor.hpp>
#include <embedbag/io/format/json_unescape.hpp>
#include <embedbag/io/format/npy_parser.hpp>
#include <embedbag/io/format/safetensors_parser.hpp>
#include <embedbag/io/format/tensor_info.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#ifndef EMBEDBAG_FREESTANDING
#include <algorithm>
#include <forward_list>
#include <map>
#include <string>
#include <utility>
#include <vector>
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Detects the format from the first bytes, and parses the file. The callbacks are as for parse_safetensors().
template <std::invocable<const tensor_info&> OnTensor, std::invocable<std::string_view, std::string_view> OnMetadata>
status parse_file(const file_image& image, const OnTensor& on_tensor, const OnMetadata& on_metadata) {
  const std::span<const std::byte> file = image.head;
  if (looks_like_safetensors(file)) return parse_safetensors(image, on_tensor, on_metadata);
  if (looks_like_npy(file)) {
    tensor_info tensor;
    EMBEDBAG_TRY(parse_npy(image, tensor));
    on_tensor(tensor);
    return {};
  }
  if (file.empty()) return {errc::bad_file, {"the file is empty"}};
  if (as_text(file).starts_with("PK")) {
    return {errc::bad_file,
            {"this is a zip archive, such as a .npz or what torch.save writes: save one table with numpy.save, or "
             "several with safetensors' save_file"}};
  }
  if (looks_like_json(file)) {
    return {errc::bad_file, {"this is JSON, and holds no tensors: open the index of a model by its path"}};
  }
  return {errc::bad_file, {"this is neither safetensors nor .npy: it begins \"", excerpt(as_text(file)), "\""}};
}

/// Prefixes an error's message with the path.
inline status in_file(std::string_view path, const status& outcome) {
  if (outcome.ok() || path.empty()) return outcome;
  return {outcome.code(), {path, ": ", outcome.message()}, outcome.position()};
}

/// Parses all of `text` as a non-negative integer. Returns -1 if it is not one.
inline std::int64_t size_in(std::string_view text) {
  header_cursor digits(text);
  const std::int64_t size = digits.size();
  digits.expect_end();
  return digits.ok() ? size : -1;
}

template <class Index>
void describe_layout(const Index& index, tensor_info& tensor) {
  const dtype_spelling* type = find_dtype(&dtype_spelling::safetensors, tensor.dtype);
  if (const auto declared = index.metadata(layout_field, tensor.name)) {
    tensor.layout = *declared;
    tensor.dim = size_in(index.metadata(dim_field, tensor.name).value_or(""));
  } else if (type != nullptr && !type->layout.empty() && (tensor.rank == 1 || tensor.rank == 2)) {
    tensor.layout = type->layout;
    tensor.dim = stored_width(tensor);
  }
}

#ifdef EMBEDBAG_FREESTANDING

/// There is no heap to hold an index, so each query parses the header again.
class file_index {
 public:
  status read(const file_image& file) {
    file_ = file;
    return parse_file(file_, ignore, ignore);
  }

  std::optional<tensor_info> find(std::string_view name) const {
    std::optional<tensor_info> found;
    const auto match = [&](const tensor_info& tensor) {
      if (json_equals(tensor.name, name)) found = tensor;
    };
    if (!parse_file(file_, match, ignore).ok() || !found) return std::nullopt;
    found->name = name;
    describe_layout(*this, *found);
    return found;
  }

  /// Returns the value, still JSON-escaped, of the key `prefix + rest`.
  std::optional<std::string_view> metadata(std::string_view prefix, std::string_view rest) const {
    std::optional<std::string_view> found;
    const auto match = [&](std::string_view key, std::string_view value) {
      if (json_equals(key, prefix, rest)) found = value;
    };
    return parse_file(file_, ignore, match).ok() ? found : std::nullopt;
  }

  status no_such_tensor(std::string_view name) const {
    return {errc::bad_argument, {"there is no tensor named \"", name, "\""}};
  }

 private:
  static constexpr auto ignore = [](const auto&... /*unused*/) {};

  file_image file_;
};

#else

class file_index {
 public:
  file_index() = default;
  file_index(file_index&&) = default;  // A copy would point into this one's unescaped text.
  file_index& operator=(file_index&& other) noexcept {
    file_index taken(std::move(other));  // This makes self-assignment safe.
    tensors_.swap(taken.tensors_);
    positions_.swap(taken.positions_);
    metadata_.swap(taken.metadata_);
    unescaped_.swap(taken.unescaped_);
    return *this;
  }

  /// Call it once. The bytes must outlive the index.
  status read(const file_image& file) {
    const auto on_tensor = [&](tensor_info tensor) {
      tensor.name = unescaped(tensor.name);
      tensors_.push_back(tensor);
    };
    std::optional<std::string_view> repeated;
    const auto on_metadata = [&](std::string_view key, std::string_view value) {
      if (!metadata_.emplace(unescaped(key), unescaped(value)).second) repeated = key;
    };
    EMBEDBAG_TRY(parse_file(file, on_tensor, on_metadata));
    if (repeated) return {errc::bad_file, {"the metadata has the key \"", *repeated, "\" twice"}};

    const auto place = [](const tensor_info& tensor) { return std::pair(tensor.bytes.data(), tensor.bytes.size()); };
    std::sort(tensors_.begin(), tensors_.end(), [&](const auto& a, const auto& b) { return place(a) < place(b); });
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      tensor_info& tensor = tensors_[i];
      describe_layout(*this, tensor);
      if (!positions_.emplace(tensor.name, i).second) {
        return {errc::bad_file, {"two tensors are named \"", tensor.name, "\""}};
      }
      if (i > 0 && tensor.bytes.data() < tensors_[i - 1].bytes.data() + tensors_[i - 1].bytes.size()) {
        return {errc::bad_file, {"tensors \"", tensors_[i - 1].name, "\" and \"", tensor.name, "\" overlap"}};
      }
    }
    return {};
  }

  /// Use add_metadata() and add_tensor() instead of read() to merge several files. They borrow the text. If a key
  /// repeats, its first value is kept, but the values of a reserved key must agree.
  status add_metadata(std::string_view key, std::string_view value) {
    const std::string_view kept = metadata_.emplace(key, value).first->second;
    if (kept == value || !key.starts_with(reserved_prefix)) return {};
    return {errc::bad_file, {"\"", key, "\" is \"", value, "\" here, but \"", kept, "\" in another file of the model"}};
  }

  /// The tensor's name must not be in the index yet.
  void add_tensor(const tensor_info& tensor) {
    positions_.emplace(tensor.name, tensors_.size());
    describe_layout(*this, tensors_.emplace_back(tensor));
  }

  /// Sorted by position in the file.
  std::span<const tensor_info> tensors() const { return tensors_; }
  const std::map<std::string_view, std::string_view>& metadata() const { return metadata_; }

  std::optional<tensor_info> find(std::string_view name) const {
    const auto found = positions_.find(name);
    return found != positions_.end() ? std::optional(tensors_[found->second]) : std::nullopt;
  }

  /// The tensor's place in tensors(). It must exist.
  std::size_t position(std::string_view name) const { return positions_.find(name)->second; }

  /// Returns the value of the key `prefix + rest`.
  std::optional<std::string_view> metadata(std::string_view prefix, std::string_view rest) const {
    const auto found = metadata_.find(std::string(prefix).append(rest));
    return found != metadata_.end() ? std::optional(found->second) : std::nullopt;
  }

  status no_such_tensor(std::string_view name) const {
    std::string names = tensors_.empty() ? "none" : "";
    for (const auto& entry : positions_) names.append(names.empty() ? "\"" : ", \"").append(entry.first).append("\"");
    return {errc::bad_argument, {"there is no tensor named \"", name, "\"; the file has ", names}};
  }

 private:
  std::string_view unescaped(std::string_view text) {
    if (text.find('\\') == std::string_view::npos) return text;
    return unescaped_.emplace_front(unescaped_json(text));
  }

  std::vector<tensor_info> tensors_;
  std::map<std::string_view, std::size_t> positions_;
  std::map<std::string_view, std::string_view> metadata_;
  std::forward_list<std::string> unescaped_;
};

#endif

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
