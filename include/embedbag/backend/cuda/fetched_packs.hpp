// The same pack of several rows, which a lookup's thread loads together before it uses the first.
#pragma once

#include <embedbag/backend/cuda/packs.hpp>
#include <embedbag/backend/cuda/system.hpp>
#include <embedbag/layout/row_quantizer.hpp>
#include <embedbag/simd/lanes.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <row_layout Layout, simd::pack Pack, int Slots>
class fetched_packs {
 public:
  template <class Feature, class Count>
  EMBEDBAG_INLINE fetched_packs(const Feature& feature, const Layout& layout, const std::int64_t (&ids)[Slots],
                                simd::columns<Pack, Count> at, bool /*aligned*/) {
    using stored = const typename Layout::storage_type;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot)
      packs_[slot] = layout.load(reinterpret_cast<stored*>(feature.table.row_data(ids[slot])), feature.dim, at);
  }

  EMBEDBAG_INLINE const Pack& operator[](int slot) const { return packs_[slot]; }

 private:
  Pack packs_[Slots];
};

/// Quantised packs stay as they are stored until they are used, so that they take few registers.
template <row_layout Layout, simd::pack Pack, int Slots>
  requires affine_layout<Layout>
class fetched_packs<Layout, Pack, Slots> {
 public:
  /// Full packs must be `aligned`, except that wide ones may have just their unpadded_alignment.
  template <class Feature, class Count>
  EMBEDBAG_INLINE fetched_packs(const Feature& feature, const Layout& /*layout*/, const std::int64_t (&ids)[Slots],
                                simd::columns<Pack, Count> at, bool aligned) {
    constexpr int most = std::same_as<Count, simd::all_lanes> ? pack_alignment<Layout, Pack::width> : 1;
    constexpr int least = Pack::width == wide_lanes<Layout> ? unpadded_alignment<Layout> : most;
    if (least == most || aligned) {
      read<most>(feature, ids, at);
    } else {
      read<least>(feature, ids, at);
    }
    if constexpr (Slots > 1) gpu::issue_loads();
  }

  EMBEDBAG_INLINE Pack operator[](int slot) const {
    const row_scaling found = format::template scaling_at<Pack>(bits_as<scaling_bytes>(scalings_[slot]).items);
    return fma(Pack::template from_packed<bits>(codes_[slot]), found.scale, found.bias);
  }

 private:
  static constexpr int bits = column_bits<Layout>;
  using format = quantizer<Layout>;
  using code_bytes = chunk<std::uint8_t, Pack::width * bits / 8>;
  using scaling_bytes = chunk<std::uint8_t, format::scaling_bytes>;
  using code_words = words_of<sizeof(code_bytes)>;
  using scaling_words = words_of<sizeof(scaling_bytes)>;

  template <int Alignment, class Feature, class Count>
  EMBEDBAG_INLINE void read(const Feature& feature, const std::int64_t (&ids)[Slots], simd::columns<Pack, Count> at) {
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) {
      const auto* const row = reinterpret_cast<const std::uint8_t*>(feature.table.row_data(ids[slot]));
      const std::uint8_t* const first = row + leading_bytes<Layout> + static_cast<std::uint64_t>(at.first) / (8 / bits);
      if constexpr (std::same_as<Count, simd::all_lanes>) {
        codes_[slot] = bits_as<code_words>(code_bytes::template read_aligned_to<Alignment>(first));
      } else {
        codes_[slot] = Pack::template read_packed<bits>(first, at.count);
      }
      const std::uint8_t* const scale = format::scale_in(row, row + format::row_size(feature.dim));
      scalings_[slot] = bits_as<scaling_words>(
          scaling_bytes::template read_aligned_to<smaller(Alignment, format::scaling_bytes)>(scale));
    }
  }

  code_words codes_[Slots];
  scaling_words scalings_[Slots];
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
