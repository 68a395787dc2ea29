// The processes that share a factorisation. Row r of each table is row r / size of rank r % size.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/sharding/communicator.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::detail::als {

/// A borrowed communicator of any type, so that the solver is compiled once. By default this process is alone, and
/// then nothing may be sent.
class any_communicator {
 public:
  any_communicator() = default;

  template <communicator<backend::host> Communicator>
  explicit any_communicator(Communicator& ranks)
      : communicator_(&ranks),
        rank_(ranks.rank()),
        size_(ranks.size()),
        all_to_all_([](void* self, backend::host& cpu, bytes_in send, counts sent, bytes_out receive, counts received) {
          static_cast<Communicator*>(self)->all_to_all(cpu, send, sent, receive, received);
        }),
        all_gather_([](void* self, backend::host& cpu, bytes_in send, bytes_out receive) {
          static_cast<Communicator*>(self)->all_gather(cpu, send, receive);
        }) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool alone() const { return size_ == 1; }

  std::size_t owner(std::int64_t row) const { return static_cast<std::size_t>(row % size_); }
  std::int64_t local_row(std::int64_t row) const { return row / size_; }
  std::int64_t global_row(std::int64_t local) const { return local * size_ + rank_; }

  template <class T>
  void all_to_all(backend::host& cpu, array_view<const T> send, std::span<const std::int64_t> send_counts,
                  array_view<T> receive, std::span<const std::int64_t> receive_counts) {
    send_bytes_.clear();
    receive_bytes_.clear();
    for (const std::int64_t count : send_counts) send_bytes_.push_back(count * std::int64_t{sizeof(T)});
    for (const std::int64_t count : receive_counts) receive_bytes_.push_back(count * std::int64_t{sizeof(T)});
    all_to_all_(communicator_, cpu, as_bytes<const std::byte>(send), send_bytes_, as_bytes<std::byte>(receive),
                receive_bytes_);
  }

  template <class T>
  void all_gather(backend::host& cpu, array_view<const T> send, array_view<T> receive) {
    all_gather_(communicator_, cpu, as_bytes<const std::byte>(send), as_bytes<std::byte>(receive));
  }

 private:
  using bytes_in = array_view<const std::byte>;
  using bytes_out = array_view<std::byte>;
  using counts = std::span<const std::int64_t>;

  template <class Byte, class T>
  static array_view<Byte> as_bytes(array_view<T> array) {
    return {reinterpret_cast<Byte*>(array.data()), array.size() * std::int64_t{sizeof(T)}};
  }

  void* communicator_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
  void (*all_to_all_)(void*, backend::host&, bytes_in, counts, bytes_out, counts) = nullptr;
  void (*all_gather_)(void*, backend::host&, bytes_in, bytes_out) = nullptr;
  std::vector<std::int64_t> send_bytes_;
  std::vector<std::int64_t> receive_bytes_;
};

/// Where one call runs.
struct context {
  backend::host& cpu;
  any_communicator ranks = {};
  std::int64_t max_ids_per_round = 1;

  /// Throws, on every rank, if any rank has failed.
  void require_everywhere(const status& outcome) { require(ranks.alone() ? outcome : agree(cpu, ranks, outcome)); }

  void sum_everywhere(std::span<double> values) {
    if (!ranks.alone()) all_reduce(cpu, ranks, values);
  }

  struct setting {
    const char* name;
    double value;
  };

  /// Throws unless all ranks give the same values.
  void require_same(std::initializer_list<setting> settings) {
    if (ranks.alone()) return;
    for (const auto& [name, value] : settings) {
      const std::vector<double> all = from_every_rank(cpu, ranks, value);
      for (std::size_t rank = 1; rank < all.size(); ++rank) {
        if (all[rank] == all[0]) continue;
        fail(errc::bad_argument, {name, " is ", all[0], " on rank 0, but ", all[rank], " on rank ", rank});
      }
    }
  }

  /// The rows of a whole table. Throws unless each rank has its share.
  std::int64_t total_rows(const char* name, std::int64_t mine) {
    if (ranks.alone()) return mine;
    const std::vector<std::int64_t> all = from_every_rank(cpu, ranks, mine);
    std::int64_t total = 0;
    for (const std::int64_t rows : all) total += rows;
    for (int rank = 0; const std::int64_t rows : all) {
      if (const std::int64_t share = ceil_div(larger<std::int64_t>(total - rank, 0), ranks.size()); rows != share) {
        fail(errc::bad_shape, {name, " has ", rows, " rows on rank ", rank, ", but its share of ", total, " is ", share,
                               ": row r belongs to rank r % ", ranks.size()});
      }
      ++rank;
    }
    return total;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::als
