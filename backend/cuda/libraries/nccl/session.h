#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "backend/cuda/libraries/nccl/library.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda::nccl {

/// The process's communicators, which have one call under way at a time, and fail together.
///
/// While a kernel of NCCL's waits for another process, any call to the driver may block behind it.
/// So a thread that calls no driver watches the time, and aborts the communicators.
class Session {
 public:
  static Session& get();

  /// A place that lasts, since NCCL fills it in later.
  Comm& new_place();

  /// Makes a call, waits until NCCL has done its part on the host, and then runs `finish`, which
  /// must end once the session has stopped. Whatever fails stops the session.
  void call(std::string_view op, Comm& comm, const std::function<Result()>& start,
            const std::function<void()>& finish = {});

  /// Ends every kernel that waits, and makes every later call fail with this reason.
  void stop(const std::string& reason);
  bool has_stopped() const { return has_stopped_; }

 private:
  struct Call {
    std::string_view op;
    Comm* comm;
    Clock::time_point start;
  };

  Session();

  /// Whether NCCL has done its part. It throws if the call has failed, or its time is up. It
  /// needs the lock.
  bool poll() const;

  void watch();

  std::mutex mutex_;
  std::deque<Comm> comms_;
  std::optional<Call> call_;
  std::string failure_;
  std::atomic<bool> has_stopped_ = false;
};

/// Unless the call has succeeded or is in progress, throws an error with NCCL's words for it.
void check(Result result, std::string_view op);

}  // namespace mlx_like::cuda::nccl
