// The pack of one instruction set, and the door into kernels that use it. Each set's file includes this inside its
// namespace, having defined EMBEDBAG_TARGET and the few operations that the compiler's vectors lack.

template <class T>
class alignas(register_bytes) pack {
 public:
  using value_type = T;
  using bits_type = pack<std::uint32_t>;
  static constexpr int width = register_bytes / static_cast<int>(sizeof(T));
  using native_type = vector_of<T, width>;

  native_type native;

  pack() = default;
  template <simd::scalar Scalar>
  EMBEDBAG_TARGET pack(Scalar scalar) : native(static_cast<T>(scalar) - native_type{}) {}
  EMBEDBAG_TARGET explicit pack(const native_type& lanes) : native(lanes) {}
  // Not trivial, so that packs are passed in memory: code that was built for another instruction set, and not
  // inlined, would look for them in other registers.
  EMBEDBAG_TARGET pack(const pack& other) : native(other.native) {}  // NOLINT(modernize-use-equals-default)
  pack& operator=(const pack&) = default;

  EMBEDBAG_TARGET static pack from_lanes(const T* lanes) { return load(lanes, simd::all_lanes{}); }

  EMBEDBAG_TARGET static pack lane_numbers() {
    static constexpr T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return from_lanes(numbers);
  }

  template <class Stored, class Count>
  EMBEDBAG_TARGET static pack load(const Stored* from, Count count) {
    if constexpr (std::same_as<Stored, T>) {
      return pack(read<T>(from, count));
    } else if constexpr (is_float && std::same_as<Stored, float16>) {
      return pack(from_halves(read<std::uint16_t>(from, count)));
    } else if constexpr (is_float && std::same_as<Stored, bfloat16>) {
      return from_bits(bits_type(widen(read<std::uint16_t>(from, count)) << 16U));
    } else if constexpr (is_float && std::same_as<Stored, std::uint8_t>) {
      return from_integers(bits_type(widen(read<std::uint8_t>(from, count))));
    } else {
      pack values(T{0});
      for (int lane = 0; lane < size(count); ++lane) values.native[lane] = element_cast<T>(from[lane]);
      return values;
    }
  }

  template <int Bits, class Count>
  EMBEDBAG_TARGET static pack load_packed(const std::uint8_t* from, Count count) {
    constexpr std::uint32_t mask = (1U << Bits) - 1;
    if constexpr (Bits == 8) {
      return load(from, count);
    } else {
      static_assert(is_float, "packed numbers are read as floats");
      const words shifts = bits_type::lane_numbers().native * Bits;
      words packed;
      if constexpr (std::same_as<Count, simd::all_lanes> && width * Bits == 32) {
        packed = read_as<std::uint32_t>(from) - words{};
      } else {
        const std::uint64_t word = read_short(from, (size(count) * Bits + 7) / 8);
        packed = shifts < 32 ? static_cast<std::uint32_t>(word) - words{}
                             : static_cast<std::uint32_t>(word >> 32U) - words{};
      }
      return from_integers(bits_type((packed >> (shifts & 31U)) & mask));
    }
  }

  template <class Stored, class Count>
  EMBEDBAG_TARGET void store(Stored* to, Count count) const {
    if constexpr (std::same_as<Stored, T>) {
      write<T>(to, native, count);
    } else if constexpr (is_float && std::same_as<Stored, float16>) {
      write<std::uint16_t>(to, to_halves(native), count);
    } else if constexpr (is_float && std::same_as<Stored, bfloat16>) {
      const words word = bits().native;
      const words rounded = (word + 0x7fffU + ((word >> 16U) & 1U)) >> 16U;
      write<std::uint16_t>(to, narrow(native == native ? rounded : 0x7fc0U - words{}), count);
    } else {
      for (int lane = 0; lane < size(count); ++lane) to[lane] = element_cast<Stored>(T{native[lane]});
    }
  }

  EMBEDBAG_TARGET T operator[](int lane) const { return native[lane]; }
  /// Of all the lanes, in an order that depends on the width.
  EMBEDBAG_TARGET T sum() const { return add_halves<width>(native); }
  EMBEDBAG_TARGET bits_type bits() const { return bits_type(__builtin_bit_cast(words, native)); }
  EMBEDBAG_TARGET static pack from_bits(const bits_type& bits) {
    return pack(__builtin_bit_cast(native_type, bits.native));
  }

  /// The values of integers below 2^31.
  EMBEDBAG_TARGET static pack from_integers(const bits_type& integers) { return pack(to_floats(integers.native)); }

  EMBEDBAG_TARGET friend pack operator+(const pack& a, const pack& b) { return pack(a.native + b.native); }
  EMBEDBAG_TARGET friend pack operator-(const pack& a, const pack& b) { return pack(a.native - b.native); }
  EMBEDBAG_TARGET friend pack operator*(const pack& a, const pack& b) { return pack(a.native * b.native); }
  EMBEDBAG_TARGET friend pack operator/(const pack& a, const pack& b) { return pack(a.native / b.native); }
  EMBEDBAG_TARGET friend pack operator&(const pack& a, const pack& b) { return pack(a.native & b.native); }
  EMBEDBAG_TARGET friend pack operator|(const pack& a, const pack& b) { return pack(a.native | b.native); }
  EMBEDBAG_TARGET friend pack operator^(const pack& a, const pack& b) { return pack(a.native ^ b.native); }
  EMBEDBAG_TARGET friend pack operator>>(const pack& a, unsigned shift) { return pack(a.native >> shift); }
  EMBEDBAG_TARGET friend pack operator-(const pack& a) { return pack(-a.native); }
  EMBEDBAG_TARGET friend pack sqrt(const pack& a) { return pack(square_root(a.native)); }

  /// a b + c, rounded once even where that is slow.
  EMBEDBAG_TARGET friend pack exact_fma(const pack& a, const pack& b, const pack& c) {
    return pack(fused_multiply_add(a.native, b.native, c.native));
  }

  /// a b + c, rounded once on every instruction set but the portable one.
  EMBEDBAG_TARGET friend pack fma(const pack& a, const pack& b, const pack& c) {
    if constexpr (has_fast_fma) {
      return exact_fma(a, b, c);
    } else {
      return a * b + c;
    }
  }

  EMBEDBAG_TARGET friend pack if_less(const pack& a, const pack& b, const pack& then, const pack& otherwise) {
    return pack(a.native < b.native ? then.native : otherwise.native);
  }
  EMBEDBAG_TARGET friend pack if_equal(const pack& a, const pack& b, const pack& then, const pack& otherwise) {
    return pack(a.native == b.native ? then.native : otherwise.native);
  }

  /// NaN if either is; `a` if they are equal.
  EMBEDBAG_TARGET friend pack maximum(const pack& a, const pack& b) { return if_equal(b, b, if_less(a, b, b, a), b); }
  EMBEDBAG_TARGET friend pack minimum(const pack& a, const pack& b) { return if_equal(b, b, if_less(b, a, b, a), b); }

 private:
  static constexpr bool is_float = std::same_as<T, float>;

  static constexpr int size(simd::all_lanes /*count*/) { return width; }
  static constexpr int size(int count) { return count; }

  template <int Lanes>
  EMBEDBAG_TARGET static T add_halves(const vector_of<T, Lanes>& lanes) {
    if constexpr (Lanes == 2) {
      return lanes[0] + lanes[1];
    } else {
      vector_of<T, Lanes / 2> low;
      vector_of<T, Lanes / 2> high;
      std::memcpy(&low, &lanes, sizeof(low));
      std::memcpy(&high, reinterpret_cast<const char*>(&lanes) + sizeof(low), sizeof(high));
      return add_halves<Lanes / 2>(low + high);
    }
  }

  template <class Lane, class Count>
  EMBEDBAG_TARGET static vector_of<Lane, width> read(const void* from, Count count) {
    vector_of<Lane, width> lanes;
    if constexpr (std::same_as<Count, simd::all_lanes>) {
      std::memcpy(&lanes, from, sizeof(lanes));
    } else {
      read_first<sizeof(lanes)>(&lanes, from, count * static_cast<int>(sizeof(Lane)));
    }
    return lanes;
  }

  template <class Lane, class Count>
  EMBEDBAG_TARGET static void write(void* to, vector_of<Lane, width> lanes, Count count) {
    if constexpr (std::same_as<Count, simd::all_lanes>) {
      std::memcpy(to, &lanes, sizeof(lanes));
    } else if constexpr (std::same_as<Count, streamed_lanes>) {
      stream_vector<sizeof(lanes)>(to, &lanes);
    } else {
      write_first<sizeof(lanes)>(to, &lanes, count * static_cast<int>(sizeof(Lane)));
    }
  }
};

/// One thread, working on a row a pack at a time.
struct team : simd::solo_team {
  template <class T>
  using pack_type = pack<T>;

  /// How many packs a kernel may keep in registers.
  static constexpr int tile_packs = accumulator_registers;
  /// How many it may keep if it only adds packs of floats to them. A spill or two then costs less than a second pass.
  static constexpr int plain_sum_packs = register_bytes == 32 ? 2 * tile_packs : tile_packs;

  template <class T, class Function>
  EMBEDBAG_TARGET static void for_columns(std::int64_t dim, const Function& function) {
    std::int64_t first = 0;
    for (; first + pack<T>::width <= dim; first += pack<T>::width) {
      function(simd::columns<pack<T>, simd::all_lanes>{first, {}});
    }
    if (first < dim) function(simd::columns<pack<T>, int>{first, static_cast<int>(dim - first)});
  }

  EMBEDBAG_TARGET static void finish_streaming() { stream_fence(); }
};

/// Inlines the whole kernel here, which compiles it for this instruction set.
template <class Kernel>
EMBEDBAG_TARGET __attribute__((flatten, noinline)) auto run(const Kernel& shared) {
  const Kernel kernel = shared;  // so that no store can be thought to change it
  return kernel(team{});
}
