// A replica that follows the folder of a publisher.
#pragma once

#include <embedbag/live/replica.hpp>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for a follower.
struct follow_options {
  /// How long the constructor waits for a snapshot that it can load. With milliseconds::max(), it never gives up.
  std::chrono::milliseconds wait = {};
  /// Converts files in another built-in layout to the follower's. Otherwise it reports them as unusable.
  bool convert = true;
};

/// The kind of a follow_problem.
enum class follow_errc : std::uint8_t {
  missing_folder,    ///< the folder cannot be listed
  missing_snapshot,  ///< the folder, or its newest run, has no snapshot
  missing_delta,     ///< there are later versions, but not the next one
  damaged_file,      ///< a file is cut short, fails a checksum, or is not what its name says
  other_schema,      ///< a snapshot has other tables or features, and needs a new follower
  unusable_file,     ///< a file was refused for another reason, such as its permissions or a lack of memory
  older_folder,      ///< all that the folder has is older than what was being served
  held_by_pin,       ///< a pin or a call has kept an earlier version for over a second
};

/// Something that was in a follower's way.
struct follow_problem {
  follow_errc code = {};
  /// The path of the file, or else of the folder, in UTF-8.
  std::string path;
  std::string message;

  bool operator==(const follow_problem&) const = default;
};

/// What a call of catch_up() did.
struct follow_report {
  /// What is served now.
  std::uint64_t sequence = 0;
  std::int64_t version = 0;
  std::int64_t deltas_applied = 0;
  bool loaded_snapshot = false;
  /// The snapshot began another run, as after a restart of the trainer, so the version may be lower than before.
  bool new_run = false;
  /// A file was converted from another layout.
  bool converted = false;
  /// What is served now is the folder's newest version, and any problems were overcome.
  bool is_current = false;
  /// The call loaded something, or its problems are not those of the previous call. Log the message if it is set.
  bool is_news = false;
  /// Each call lists all that it met, so a lasting problem is in every report.
  std::vector<follow_problem> problems;
  /// All of the above, for a person to read.
  std::string message;
};

namespace EMBEDBAG_DETAIL {

/// What a follower's handle knows of its implementation, which is in folder_reader.hpp.
class follower_state {
 public:
  follow_report first_report;

  virtual ~follower_state() = default;
  virtual follow_report catch_up(backend::host& cpu, served_state& model) = 0;
};

struct followed_folder {
  owned<served_state> model;
  owned<follower_state> reader;
};

/// Is given the name of a snapshot's layout, and returns the layout to serve it in. It may throw.
using layout_finder = std::function<loaded_layout(std::string_view)>;

/// Loads the newest version that it can, or throws.
struct follow_folder {
  static followed_folder run(backend::host& cpu, const std::filesystem::path& folder, const layout_finder& choose,
                             const follow_options& options);
};

}  // namespace EMBEDBAG_DETAIL

/// A replica that follows the folder of a publisher. It only reads the folder, so any number can share one.
template <storable_layout Layout>
class follower : public replica<Layout> {
#ifndef __cpp_exceptions
  static_assert(detail::never<Layout>, "a follower needs exceptions, to go on serving after a damaged file");
#endif

 public:
  /// Loads the newest version that it can. If it has found no usable snapshot after `options.wait`, it throws errc::io
  /// with the reasons.
  EMBEDBAG_API follower(backend::host& cpu, const std::filesystem::path& folder, const follow_options& options = {})
      : follower(detail::entry<detail::follow_folder>()(
            cpu, folder, [](std::string_view /*stored*/) { return detail::loaded_layout::of<Layout>(); }, options)) {}

  /// Moves to the newest version that the folder's files allow, while other threads read. Trouble with the folder or a
  /// file goes into the report, and the follower keeps serving. Calls from several threads take turns. It waits up to a
  /// second for earlier pins, and then reports them. Throws errc::bad_argument if this thread holds one.
  EMBEDBAG_API follow_report catch_up(backend::host& cpu) {
    detail::served_state& model = *detail::internals(*this);
    return reader().catch_up(cpu, model);
  }

  /// What the constructor did.
  EMBEDBAG_API follow_report first_report() const { return reader().first_report; }

 private:
  EMBEDBAG_API explicit follower(detail::followed_folder opened)
      : replica<Layout>(std::move(opened.model)), reader_(std::move(opened.reader)) {}

  EMBEDBAG_API detail::follower_state& reader() const {
    if (reader_.get() == nullptr) detail::fail(detail::moved_from("the follower"));
    return *reader_.get();
  }

  detail::owned<detail::follower_state> reader_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
