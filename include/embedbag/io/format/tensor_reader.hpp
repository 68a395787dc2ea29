// Copies a tensor out of its file, and checks the copy. So what was checked is what is used, even if the file changes.
#pragma once

#include <embedbag/core/atomic.hpp>
#include <embedbag/io/format/opened_file.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Copies from a tensor's bytes, without checking them.
inline status read_bytes([[maybe_unused]] const opened_file& file, const std::byte* from, std::span<std::byte> to) {
#ifdef EMBEDBAG_HAS_SYSTEM
  if (const file_bytes* const mapped = file.files ? file.files->mapped_at(from) : nullptr)
    return mapped->read(from, to);
#endif
  copy_elements<memory::host, memory::host>(to.data(), from, std::ssize(to));
  return {};
}

/// Reads from start to end. The call that reaches the end fails unless the checksum matches. It borrows the file.
class tensor_reader {
 public:
  /// So much is still in the cache when it is checked.
  static constexpr std::size_t piece_bytes = std::size_t{256} << 10U;

  tensor_reader(const opened_file& file, const tensor_info& tensor) : tensor_reader(file, tensor, file.verifies) {}

  tensor_reader(const opened_file& file, const tensor_info& tensor, bool verifies)
      : file_(&file),
        name_(tensor.name),
        rest_(tensor.bytes),
        stated_(verifies ? stated_checksum(file.index, tensor.name) : std::nullopt) {}

  status read(std::span<std::byte> to) {
    while (!to.empty()) {
      const std::span<std::byte> piece = to.first(smaller(to.size(), piece_bytes));
      EMBEDBAG_TRY(read_bytes(*file_, rest_.data(), piece));
      if (stated_) sum_.add(piece);
      rest_ = rest_.subspan(piece.size());
      to = to.subspan(piece.size());
    }
    if (!rest_.empty() || !stated_) return {};
    EMBEDBAG_TRY(file_->blame(check_sum(sum_, *stated_, name_)));
    store_shared(file_->verified[file_->index.position(name_)], 1U);
    return {};
  }

  status skip(std::size_t bytes) {
    if (!stated_) rest_ = rest_.subspan(std::exchange(bytes, 0));
    std::vector<std::byte> piece(smaller(bytes, piece_bytes));
    for (; bytes > piece.size(); bytes -= piece.size()) EMBEDBAG_TRY(read(piece));
    return read(std::span(piece).first(bytes));
  }

  status finish() { return skip(rest_.size()); }

 private:
  const opened_file* file_;
  std::string_view name_;
  std::span<const std::byte> rest_;
  std::optional<std::string_view> stated_;
  running_checksum sum_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
