// Waits for a stream without hanging if a transfer on it has failed and would never finish.
#pragma once

#include <embedbag/backend/cuda/system.hpp>

#include <chrono>
#include <functional>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// If a transfer has failed, or the wait has lasted too long, aborts the transfer so that the stream can continue, and
/// then throws.
using transfer_check = std::function<void(std::chrono::duration<double> waited)>;

class watched_stream {
 public:
  const gpu::stream handle;

  explicit watched_stream(gpu::stream queue) : handle(queue) {}

  /// Polls `check` until the next wait has ended, or until its owner is destroyed.
  void watch(const std::shared_ptr<const transfer_check>& check) {
    const auto is_it = [&](const auto& watched) { return watched.lock() == check; };
    if (std::none_of(checks_.begin(), checks_.end(), is_it)) checks_.push_back(check);
  }

  /// Must be called before anything that blocks on the stream, even a copy.
  void wait_for_transfers() {
    const auto start = std::chrono::steady_clock::now();
    for (bool is_busy = !checks_.empty(); is_busy; std::this_thread::yield()) {
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      is_busy = gpu::is_busy(handle);
      for (auto& watched : checks_) {
        // A check that throws is not run again.
        const auto check = std::exchange(watched, {}).lock();
        if (check != nullptr) (*check)(is_busy ? waited : 0 * waited);
        watched = check;
      }
    }
    checks_.clear();
  }

  void wait() {
    wait_for_transfers();
    gpu::wait(handle);
  }

 private:
  std::vector<std::weak_ptr<const transfer_check>> checks_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
