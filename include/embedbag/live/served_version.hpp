// What a replica's handle knows of its implementation, which is in served_model.hpp.
#pragma once

#include <embedbag/io/format/tensor_file.hpp>
#include <embedbag/live/reader_registry.hpp>
#include <embedbag/model/collection_state.hpp>

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The user's own tensors and metadata. Each piece of text is followed by a zero byte, and each tensor starts on a
/// cache line.
struct shown_attachments {
  std::vector<tensor_info> tensors;  // in order of name
  std::map<std::string_view, std::string_view> metadata;

  /// Null if there is no such tensor.
  const tensor_info* find(std::string_view name) const {
    const tensor_info* const all = tensors.data();
    const std::int64_t place = partition_point(std::int64_t{0}, std::int64_t{std::ssize(tensors)},
                                               [&](std::int64_t at) { return all[at].name < name; });
    return place < std::ssize(tensors) && all[place].name == name ? all + place : nullptr;
  }

  const tensor_info& required(std::string_view name) const {
    if (const tensor_info* const found = find(name)) return *found;
    std::string names = tensors.empty() ? "none" : "";
    for (const tensor_info& tensor : tensors) names.append(names.empty() ? "\"" : ", \"").append(tensor.name) += '"';
    fail(errc::bad_argument, {"there is no tensor named \"", name, "\"; this version has ", names});
  }
};

/// One version of a replica. It never changes, and borrows its rows and attachments.
struct shown_version {
  version_mark mark;
  model_ref model;
  const shown_attachments* attached = nullptr;
};

class served_state {
 public:
  const schema described;
  const loaded_layout layout;

  /// Keeps the current version readable for as long as it lives.
  class hold {
   public:
    explicit hold(const served_state& model) : reading_(model.readers_), version_(*model.current_) {}
    const shown_version& operator*() const { return version_; }

   private:
    reader_registry::reading reading_;
    const shown_version& version_;
  };

  /// A hold that outlasts the call that made it.
  class pin : public hold {
   public:
    explicit pin(const served_state& model) : hold(model), mark_(model.readers_) {}

   private:
    reader_registry::pin_mark mark_;
  };

  served_state(schema tables, const loaded_layout& rows) : described(std::move(tables)), layout(rows) {}
  virtual ~served_state() = default;

  /// If either of these throws, the version has not changed. Otherwise new calls read the new one. They return false
  /// if they gave up on the readers of the old one, and then finish() or the next write does the rest.
  virtual bool load_snapshot(backend::host& cpu, const tensor_file& file, bool converts,
                             reader_wait wait = reader_wait::unlimited) = 0;
  virtual bool apply_delta(backend::host& cpu, const tensor_file& file, bool converts,
                           reader_wait wait = reader_wait::unlimited) = 0;
  /// Returns whether the last write is now complete.
  virtual bool finish(reader_wait wait) = 0;

  void require_no_pin(const char* call) const {
    if (readers_.this_thread_has_a_pin())
      fail(errc::bad_argument,
           {call, " waits for all pins, and this thread holds one: destroy the pinned_version first"});
  }

 protected:
  void show(const shown_version& next) { current_ = &next; }
  bool wait_for_readers(reader_wait wait) { return readers_.wait_for_earlier(wait); }

 private:
  mutable reader_registry readers_;
  std::atomic<const shown_version*> current_ = nullptr;
};

/// The result has the snapshot's schema, and no version yet.
struct make_served_state {
  static served_state* run(const tensor_file& snapshot, const loaded_layout& layout);
};

/// A version, or one of its tables, as a model.
template <row_layout Layout, bool IsWhole>
struct served_view {
  using space_type = memory::host;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  struct handle {
    static constexpr model_traits traits = {.has_schema = IsWhole, .may_have_keys = true};
    const model_ref& described;

    model_ref ref() const { return described; }
  } internals_;  // NOLINT(readability-identifier-naming)
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
