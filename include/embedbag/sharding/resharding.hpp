// Builds one rank's shard of a table from shards that were saved under any plan.
#pragma once

#include <embedbag/io/checkpoint/dynamic_loading.hpp>
#include <embedbag/sharding/saved_shards.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <filesystem>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// How a table was sharded when it was saved, how it is sharded now, and which rank's shard is wanted.
struct shard_move {
  shard_map from;
  shard_map to;
  int rank;

  /// The saved ranks that may hold part of the wanted shard. For a replicated table, one is enough.
  range sources() const {
    if (from.same_shards_as(to)) return {rank, rank + 1};
    return from.kind == sharding::replicated ? range{0, 1} : from.holders();
  }
};

/// Picks rows out of a stream, in ascending order.
class row_cursor {
 public:
  explicit row_cursor(const row_stream& rows) : rows_(rows) {}

  /// The result is valid until the next call.
  const std::byte* row(std::int64_t number) {
    if (number >= held_.end) {
      // A load may have a cursor for each of a thousand ranks.
      constexpr std::int64_t block_bytes = 64 << 10;
      rows_.skip(number - held_.end);
      held_ = {number, smaller(number + rows_per_block(rows_.row_bytes(), block_bytes), rows_.rows())};
      block_.resize(static_cast<std::size_t>(held_.size() * rows_.row_bytes()));
      rows_.read(block_.data(), held_.size());
    }
    return block_.data() + (number - held_.begin) * rows_.row_bytes();
  }

  /// Throws if any row that was picked may be damaged.
  void finish() {
    if (held_.end > 0) rows_.finish();
    block_ = std::vector<std::byte>();
  }

 private:
  row_stream rows_;
  range held_;
  std::vector<std::byte> block_;
};

/// A row_source for a shard of a static table, or of its optimizer state.
class resharded_rows {
 public:
  resharded_rows(saved_shards& saved, const std::string& name, const shard_move& move, row_form form,
                 const loaded_layout& layout)
      : move_(move), form_(form), own_(move.to.shard(move.rank)), element_bytes_(layout.dtype->bytes) {
    if (own_.rows == 0 || form.width(own_.dim) == 0) return;
    for (std::int64_t rank = move.sources().begin; rank < move.sources().end; ++rank) {
      source& next = sources_.emplace_back(source{move.from.shard(static_cast<int>(rank)), std::nullopt});
      const std::int64_t width = form.width(next.shard.dim);
      if (next.shard.rows > 0 && width > 0)
        next.rows.emplace(required_rows(saved.file(rank), name, layout, next.shard.rows, width));
    }
  }

  void operator()(std::byte* to, std::int64_t count) {
    for (; count > 0; --count, to += form_.width(own_.dim) * element_bytes_)
      gather(own_.first_row + next_row_++ * own_.row_step, to);
    for (source& each : sources_) {
      if (next_row_ == own_.rows && each.rows) each.rows->finish();
    }
  }

 private:
  struct source {
    table_shard shard;
    std::optional<row_cursor> rows;
  };

  void gather(std::int64_t id, std::byte* row) {
    const auto [part, number] = move_.from.locate(id);
    if (move_.from.spreads_rows())
      return copy_columns(sources_[static_cast<std::size_t>(part - move_.sources().begin)], number, row);
    for (source& each : sources_) copy_columns(each, number, row);
  }

  void copy_columns(source& from, std::int64_t number, std::byte* row) const {
    const table_shard& saved = from.shard;
    const auto copy = [&](std::int64_t to, std::int64_t at, std::int64_t count) {
      if (count > 0 && from.rows)
        std::memcpy(row + to * element_bytes_, from.rows->row(number) + at * element_bytes_,
                    static_cast<std::size_t>(count * element_bytes_));
    };
    const std::int64_t first = larger(saved.first_column, own_.first_column);
    const std::int64_t end = smaller(saved.first_column + saved.dim, own_.first_column + own_.dim);
    for (std::int64_t group = 0; group < form_.groups; ++group) {
      copy(group * own_.dim + first - own_.first_column, group * saved.dim + first - saved.first_column, end - first);
    }
    copy(form_.groups * own_.dim, form_.groups * saved.dim, form_.trailing);
  }

  shard_move move_;
  row_form form_;
  table_shard own_;
  std::int64_t element_bytes_;
  std::int64_t next_row_ = 0;
  std::vector<source> sources_;
};

/// Merges one rank's keys of a dynamic table from all saved shards, into the bytes of an ordinary checkpoint. The
/// admission counters are dropped, since they cannot be split by key.
class merged_keys {
 public:
  merged_keys(saved_shards& saved, const loaded_layout& layout, const table_spec& spec, const shard_move& move)
      : saved_(saved) {
    std::int64_t clock = 0;
    std::vector<std::int64_t> own_keys;
    for (std::int64_t rank = move.sources().begin; rank < move.sources().end; ++rank) {
      const std::vector<std::int64_t> keys =
          required_keys(saved.file(rank), field_name("keys", spec.name), max_dynamic_keys);
      source& next = sources_.emplace_back(source{rank, std::ssize(keys)});
      clock = larger(clock, required_number(saved.file(rank), field_name("clock", spec.name)));
      for (std::int64_t at = 0; at < next.size; ++at) {
        if (move.to.holders().begin + move.to.locate(keys.data()[at]).part != move.rank) continue;
        next.positions.push_back(at);
        own_keys.push_back(keys.data()[at]);
      }
    }
    std::vector<std::size_t> order(own_keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return own_keys[a] < own_keys[b]; });
    places_.resize(order.size());
    for (std::size_t place = 0; place < order.size(); ++place) places_[order[place]] = place;

    // The table's settings are the same in every shard.
    const tensor_file& first = saved.file(move.sources().begin);
    contents_.metadata = {first.metadata().begin(), first.metadata().end()};
    std::erase_if(contents_.metadata, [](const auto& entry) { return entry.first.starts_with(checksum_field); });
    contents_.metadata[field_name("clock", spec.name)] = std::to_string(clock);
    for (const char* field : {"keys", "last_used", "uses"}) add_numbers(field_name(field, spec.name));
    add_rows(layout, spec.name, spec.dim);
    const std::string name = field_name("default_row", spec.name);
    const std::vector<std::byte> row = required_rows(first, name, layout, 1, spec.dim).read_all();
    contents_.tensors.push_back(streamed_table(name, layout, 1, spec.dim, {}));
    data_.insert(data_.end(), row.begin(), row.end());
  }

  void add_rows(const loaded_layout& layout, const std::string& name, std::int64_t dim) {
    std::byte* const to = room_for(streamed_table(name, layout, std::ssize(places_), dim, {}));
    const auto size = static_cast<std::size_t>(layout.row_bytes(dim));
    for (const std::size_t* place = places_.data(); const source& from : sources_) {
      row_cursor rows(required_rows(saved_.file(from.rank), name, layout, from.size, dim));
      for (const std::int64_t position : from.positions) std::copy_n(rows.row(position), size, to + *place++ * size);
      rows.finish();
    }
  }

  std::vector<std::byte> bytes() && {
    const std::string header = safetensors_header(contents_);
    const auto* const start = reinterpret_cast<const std::byte*>(header.data());
    data_.insert(data_.begin(), start, start + header.size());
    return std::move(data_);
  }

 private:
  struct source {
    std::int64_t rank;
    std::int64_t size;
    std::vector<std::int64_t> positions = {};  // of this rank's keys
  };

  std::byte* room_for(const tensor_source& tensor) {
    contents_.tensors.push_back(tensor);
    data_.resize(data_.size() + static_cast<std::size_t>(tensor.size));
    return data_.data() + std::ssize(data_) - tensor.size;
  }

  void add_numbers(const std::string& name) {
    std::byte* const to = room_for(streamed_tensor<std::int64_t>(name, {std::ssize(places_)}, {}));
    for (const std::size_t* place = places_.data(); const source& from : sources_) {
      const std::vector<std::int64_t> numbers = required_array<std::int64_t>(saved_.file(from.rank), name, from.size);
      for (const std::int64_t position : from.positions)
        std::memcpy(to + *place++ * sizeof(std::int64_t), numbers.data() + position, sizeof(std::int64_t));
    }
  }

  saved_shards& saved_;
  std::vector<source> sources_;
  std::vector<std::size_t> places_;  // in key order, of each source's positions in turn
  file_contents contents_;
  std::vector<std::byte> data_;
};

/// A folder of shards, as a source for load_tables(). It supplies one rank's shards of the tables in `whole`, as `maps`
/// defines them.
class shard_source {
 public:
  shard_source(const std::filesystem::path& folder, const schema& whole, const std::vector<shard_map>& maps, int rank)
      : saved_(folder), whole_(whole) {
    for (const table_spec& spec : whole.tables()) moves_.push_back({saved_.map_of(spec), maps[moves_.size()], rank});
    optimizer_rank_ = rank % saved_.ranks();
  }

  std::int64_t save() const { return saved_.save(); }

  const tensor_file& file_with_optimizer() { return saved_.file(optimizer_rank_); }

  const tensor_file& file_with_entries(std::int64_t table, const loaded_layout& layout, std::int64_t state_width) {
    const shard_move& move = move_of(table);
    if (move.from.same_shards_as(move.to)) return saved_.file(move.rank);
    const table_spec& spec = whole_.table(table);
    merged_keys merged(saved_, layout, spec, move);
    if (state_width > 0) merged.add_rows(state_layout(), state_name(spec.name), state_width);
    return merged_files_.emplace_back(
        array_view<const std::byte>(merged_bytes_.emplace_back(std::move(merged).bytes())));
  }

  row_source rows_for(std::int64_t table, const std::string& name, const loaded_layout& layout, const any_rows& rows,
                      row_form form) {
    const shard_move& move = move_of(table);
    if (!move.from.same_shards_as(move.to)) return resharded_rows(saved_, name, move, form, layout);
    return source_of(required_rows(saved_.file(move.rank), name, layout, rows.rows, rows.dim));
  }

 private:
  const shard_move& move_of(std::int64_t table) const { return moves_[static_cast<std::size_t>(table)]; }

  saved_shards saved_;
  const schema& whole_;
  std::vector<shard_move> moves_;
  int optimizer_rank_;
  std::deque<std::vector<std::byte>> merged_bytes_;
  std::deque<tensor_file> merged_files_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
