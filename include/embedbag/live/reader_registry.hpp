// Lets a writer wait for the calls that began before it changed something. Readers never wait.
#pragma once

#include <embedbag/core/memory.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a writer gives up on readers after a second, which is far longer than a request should take.
enum class reader_wait : std::uint8_t { unlimited, limited };

class reader_registry {
 public:
  /// The thread counts as a reader for the lifetime of this object.
  class reading {
   public:
    explicit reading(reader_registry& readers) : count_(readers.slots_[own_slot()].counts[readers.phase_ % 2]) {
      ++count_;
    }
    reading(const reading&) = delete;
    reading& operator=(const reading&) = delete;
    ~reading() { count_.fetch_sub(1, std::memory_order_release); }

   private:
    std::atomic<std::int64_t>& count_;
  };

  /// Records the thread that makes it, which would wait for ever if it also wrote.
  class pin_mark {
   public:
    explicit pin_mark(reader_registry& readers) {
      for (std::size_t tried = 0; tried < slot_count; ++tried) {
        for (std::atomic<std::thread::id>& place : readers.slots_[(own_slot() + tried) % slot_count].pinners) {
          std::thread::id none;
          if (!place.compare_exchange_strong(none, std::this_thread::get_id(), std::memory_order_relaxed)) continue;
          place_ = &place;
          return;
        }
      }
    }

    pin_mark(const pin_mark&) = delete;
    pin_mark& operator=(const pin_mark&) = delete;

    ~pin_mark() {
      if (place_ != nullptr) place_->store({}, std::memory_order_relaxed);
    }

   private:
    std::atomic<std::thread::id>* place_ = nullptr;
  };

  bool this_thread_has_a_pin() const {
    const std::thread::id self = std::this_thread::get_id();
    for (const slot& each : slots_) {
      for (const std::atomic<std::thread::id>& place : each.pinners) {
        if (place.load(std::memory_order_relaxed) == self) return true;
      }
    }
    return false;
  }

  /// Returns true once every `reading` that began before this call has ended, or false if it gives up. Only one thread
  /// may call it at a time.
  bool wait_for_earlier(reader_wait wait) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    // Flipping the phase sends new readers to the other count, so each count drains even under constant load.
    for (int round = 0; round < 2; ++round) {
      const unsigned closed = phase_++ % 2;
      for (const slot& each : slots_) {
        for (std::int64_t tries = 0; each.counts[closed] != 0; ++tries) {
          if (tries < tries_before_sleeping) continue;
          if (wait == reader_wait::limited && std::chrono::steady_clock::now() > limit) return false;
          std::this_thread::sleep_for(std::chrono::microseconds(50));
        }
      }
    }
    return true;
  }

 private:
  /// With more threads than this, slots are shared, which is slower but still correct.
  static constexpr std::size_t slot_count = 128;
  /// Most calls end within microseconds.
  static constexpr int tries_before_sleeping = 20'000;

  /// Two cache lines, since some processors fetch lines in pairs.
  struct alignas(2 * cache_line_bytes) slot {
    std::atomic<std::int64_t> counts[2] = {};
    std::atomic<std::thread::id> pinners[6] = {};
  };

  static std::size_t own_slot() {
    static std::atomic<std::size_t> threads = 0;
    thread_local const std::size_t number = threads++;
    return number % slot_count;
  }

  slot slots_[slot_count];
  std::atomic<unsigned> phase_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
