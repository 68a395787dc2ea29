// A tag is the 32 bits that travel with an id through the sort, to say what the id adds to its row's gradient.
#pragma once

#include <embedbag/backend/feature.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Every back end has the first. The others spare the host a miss of the cache for each id.
enum class tag_form : std::uint8_t {
  position,  // the id's position in the call, which numbers its contribution
  segment,   // its segment in the call, whose ids all have one contribution
  gradient,  // how many elements after `gradients` its segment's gradient starts, which it adds as it is
};

struct id_tags {
  tag_form form = tag_form::position;
  std::uintptr_t gradients = 0;

  std::uint32_t of(const feature_base& feature, std::int64_t segment, std::int64_t position) const {
    if (form == tag_form::position) return static_cast<std::uint32_t>(feature.first_position + position);
    if (form == tag_form::segment) return static_cast<std::uint32_t>(feature.first_segment + segment);
    const auto bytes = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(feature.matrix.data) - gradients);
    return static_cast<std::uint32_t>(bytes / feature.matrix.element_bytes() + feature.result_offset(segment));
  }

  /// From one segment to the next, if their gradients are `stride` elements apart.
  std::uint32_t segment_step(std::int64_t stride) const {
    if (form == tag_form::gradient) return static_cast<std::uint32_t>(stride);
    return form == tag_form::segment ? 1 : 0;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
