// Builds one rank's shard of a table from shards that were saved under any plan.
#pragma once

#include <embedbag/io/checkpoint/dynamic_loading.hpp>
#include <embedbag/sharding/saved_shards.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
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

/// Loads the rows of a static table, or of its optimizer state. The constructor checks the files and allocates, and
/// make() copies.
class pending_rows {
 public:
  pending_rows(saved_shards& saved, row_reader& read_rows, const std::string& name, const shard_move& move,
               row_form form, const loaded_layout& layout, const any_space& space, const any_rows& rows)
      : space_(&space),
        move_(move),
        form_(form),
        own_(move.to.shard(move.rank)),
        element_bytes_(rows.element_bytes),
        to_(static_cast<std::byte*>(rows.data)),
        pitch_(rows.pitch()) {
    if (own_.rows == 0 || row_bytes() == 0) return;
    for (std::int64_t rank = move.sources().begin; rank < move.sources().end; ++rank) {
      source& next = sources_.emplace_back(source{move.from.shard(static_cast<int>(rank)), nullptr});
      const wanted_rows shape = {layout, next.shard.rows, form.width(next.shard.dim)};
      if (shape.rows > 0 && shape.dim > 0) next.bytes = read_rows(saved.file(rank), name, shape).bytes.data();
    }
    block_.resize(static_cast<std::size_t>(smaller(rows_per_block(row_bytes()), own_.rows) * row_bytes()));
  }

  void make() {
    const auto size = static_cast<std::size_t>(row_bytes());
    for (std::int64_t first = 0; !block_.empty() && first < own_.rows; first += rows_per_block(row_bytes())) {
      const std::int64_t count = smaller(rows_per_block(row_bytes()), own_.rows - first);
      for (std::int64_t row = 0; row < count; ++row) {
        gather(own_.first_row + (first + row) * own_.row_step, block_.data() + row * row_bytes());
      }
      space_->copy(to_ + first * pitch_, static_cast<std::size_t>(pitch_), block_.data(), size, size,
                   static_cast<std::size_t>(count));
    }
  }

 private:
  struct source {
    table_shard shard;
    const std::byte* bytes;
  };

  std::int64_t row_bytes() const { return form_.width(own_.dim) * element_bytes_; }

  void gather(std::int64_t id, std::byte* row) const {
    const auto [part, number] = move_.from.locate(id);
    if (move_.from.spreads_rows()) {
      return copy_columns(sources_[static_cast<std::size_t>(part - move_.sources().begin)], number, row);
    }
    for (const source& each : sources_) copy_columns(each, number, row);
  }

  void copy_columns(const source& from, std::int64_t number, std::byte* row) const {
    const table_shard& saved = from.shard;
    const auto copy = [&](std::int64_t to, std::int64_t at, std::int64_t count) {
      if (count <= 0) return;
      std::memcpy(row + to * element_bytes_, from.bytes + (number * form_.width(saved.dim) + at) * element_bytes_,
                  static_cast<std::size_t>(count * element_bytes_));
    };
    const std::int64_t first = larger(saved.first_column, own_.first_column);
    const std::int64_t end = smaller(saved.first_column + saved.dim, own_.first_column + own_.dim);
    for (std::int64_t group = 0; group < form_.groups; ++group) {
      copy(group * own_.dim + first - own_.first_column, group * saved.dim + first - saved.first_column, end - first);
    }
    copy(form_.groups * own_.dim, form_.groups * saved.dim, form_.trailing);
  }

  const any_space* space_;
  shard_move move_;
  row_form form_;
  table_shard own_;
  std::int64_t element_bytes_;
  std::byte* to_;
  std::int64_t pitch_;
  std::vector<source> sources_;
  std::vector<std::byte> block_;
};

/// Merges one rank's keys of a dynamic table from all saved shards, into the bytes of an ordinary checkpoint. The
/// admission counters are dropped, since they cannot be split by key.
class merged_keys {
 public:
  merged_keys(saved_shards& saved, row_reader& read_rows, const loaded_layout& layout, const table_spec& spec,
              const shard_move& move)
      : saved_(saved), move_(move) {
    const range holders = move.to.holders();
    std::int64_t clock = 0;
    for (std::int64_t rank = move.sources().begin; rank < move.sources().end; ++rank) {
      const tensor_info keys = required_keys(saved.file(rank), field_name("keys", spec.name), max_dynamic_keys);
      sizes_.push_back(keys.extents[0]);
      clock = larger(clock, required_number(saved.file(rank), field_name("clock", spec.name)));
      for (std::int64_t at = 0; at < keys.extents[0]; ++at) {
        const std::int64_t key = stored_key(keys, at);
        if (holders.begin + move.to.locate(key).part == move.rank) entries_.push_back({key, sizes_.size() - 1, at});
      }
    }
    std::sort(entries_.begin(), entries_.end(), [](const entry& a, const entry& b) { return a.key < b.key; });
    contents_.metadata[field_name("clock", spec.name)] = std::to_string(clock);

    for (const char* field : {"keys", "last_used", "uses"}) {
      const std::string name = field_name(field, spec.name);
      add(streamed_tensor<std::int64_t>(name, {std::ssize(entries_)}, {}),
          [&](const tensor_file& file, std::int64_t size) { return required_array<std::int64_t>(file, name, size); });
    }
    add_rows(read_rows, layout, spec.name, spec.dim);
    const std::string name = field_name("default_row", spec.name);
    const auto row = read_rows(saved.file(move.sources().begin), name, {layout, 1, spec.dim});
    contents_.tensors.push_back(streamed_table(name, layout, 1, spec.dim, {}));
    data_.insert(data_.end(), row.bytes.begin(), row.bytes.end());
  }

  void add_rows(row_reader& read_rows, const loaded_layout& layout, const std::string& name, std::int64_t dim) {
    add(streamed_table(name, layout, std::ssize(entries_), dim, {}),
        [&](const tensor_file& file, std::int64_t size) { return read_rows(file, name, {layout, size, dim}); });
  }

  std::vector<std::byte> bytes() && {
    const std::string header = safetensors_header(contents_);
    const auto* const start = reinterpret_cast<const std::byte*>(header.data());
    data_.insert(data_.begin(), start, start + header.size());
    return std::move(data_);
  }

 private:
  struct entry {
    std::int64_t key;
    std::size_t source;
    std::int64_t position;
  };

  /// find(file, key_count) must return the checked tensor from one saved file.
  template <class Find>
  void add(tensor_source tensor, const Find& find) {
    std::vector<const std::byte*> starts;
    for (std::int64_t rank = move_.sources().begin; const std::int64_t size : sizes_) {
      starts.push_back(find(saved_.file(rank++), size).bytes.data());
    }
    const std::int64_t each = tensor.size / larger(std::ssize(entries_), 1);
    for (const entry& next : entries_) {
      const std::byte* const from = starts[next.source] + next.position * each;
      data_.insert(data_.end(), from, from + each);
    }
    contents_.tensors.push_back(std::move(tensor));
  }

  saved_shards& saved_;
  shard_move move_;
  std::vector<std::int64_t> sizes_;
  std::vector<entry> entries_;
  file_contents contents_;
  std::vector<std::byte> data_;
};

/// A folder of shards, as a source for load_tables(). It supplies one rank's shards of the tables in `whole`, as `maps`
/// defines them.
class shard_source {
 public:
  row_reader read_rows;

  shard_source(const std::filesystem::path& folder, const schema& whole, const std::vector<shard_map>& maps, int rank,
               bool converts)
      : read_rows(converts), saved_(folder), whole_(whole) {
    for (const table_spec& spec : whole.tables()) moves_.push_back({saved_.map_of(spec), maps[moves_.size()], rank});
    optimizer_rank_ = rank % saved_.ranks();
  }

  std::int64_t save() const { return saved_.save(); }
  void verify(const executor_ref& threads, const std::vector<std::string>& tables, bool with_optimizer) {
    for (std::size_t table = 0; table < tables.size(); ++table) {
      for (auto [rank, end] = moves_[table].sources(); rank < end; ++rank) {
        verify_table(threads, saved_.file(rank), tables[table], with_optimizer);
      }
    }
  }

  const tensor_file& file_with_optimizer() { return saved_.file(optimizer_rank_); }

  const tensor_file& file_with_entries(std::int64_t table, const loaded_layout& layout, std::int64_t state_width) {
    const shard_move& move = move_of(table);
    if (move.from.same_shards_as(move.to)) return saved_.file(move.rank);
    const table_spec& spec = whole_.table(table);
    merged_keys merged(saved_, read_rows, layout, spec, move);
    if (state_width > 0) merged.add_rows(read_rows, state_layout(), state_name(spec.name), state_width);
    return merged_files_.emplace_back(
        array_view<const std::byte>(merged_bytes_.emplace_back(std::move(merged).bytes())));
  }

  std::function<void()> copy_of(std::int64_t table, const std::string& name, const loaded_layout& layout,
                                const any_space& space, const any_rows& rows, row_form form) {
    return [pending = pending_rows(saved_, read_rows, name, move_of(table), form, layout, space, rows)]() mutable {
      pending.make();
    };
  }

 private:
  const shard_move& move_of(std::int64_t table) const { return moves_[static_cast<std::size_t>(table)]; }

  saved_shards saved_;
  const schema& whole_;
  std::vector<shard_move> moves_;
  int optimizer_rank_;
  std::vector<std::vector<std::byte>> merged_bytes_;
  std::vector<tensor_file> merged_files_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
