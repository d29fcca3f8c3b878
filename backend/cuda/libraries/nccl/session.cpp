#include "backend/cuda/libraries/nccl/session.h"

#include <thread>
#include <utility>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/communicator.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/threads.h"

namespace mlx_like::cuda::nccl {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod{100};

}  // namespace

void check(Result result, std::string_view op) {
  if (result == Result::success || result == Result::in_progress) return;
  fail<std::runtime_error>(op, "NCCL failed: ", api().GetErrorString(result), ". ",
                           api().GetLastError(nullptr));
}

Session& Session::get() {
  static auto* const session = new Session;
  return *session;
}

Session::Session() {
  start_thread("mx nccl watcher", [this] { watch(); });
}

Comm& Session::new_place() {
  const std::lock_guard lock(mutex_);
  return comms_.emplace_back();
}

void Session::call(std::string_view op, Comm& comm, const std::function<Result()>& start,
                   const std::function<void()>& finish) {
  try {
    {
      const std::lock_guard lock(mutex_);
      if (has_stopped_) fail<std::runtime_error>(op, "An earlier collective failed: ", failure_);
      call_ = {op, &comm, Clock::now()};
      check(start(), op);
    }
    poll_until([&] {
      const std::lock_guard lock(mutex_);
      return poll();
    });
    if (finish) finish();
    const std::lock_guard lock(mutex_);
    poll();
    call_.reset();
  } catch (const std::exception& error) {
    stop(error.what());
    throw;
  }
}

bool Session::poll() const {
  if (has_stopped_) throw std::runtime_error(failure_);
  const Call& call = call_.value();
  Result state = Result::in_progress;
  if (*call.comm != nullptr) check(api().CommGetAsyncError(*call.comm, &state), call.op);
  check(state, call.op);
  if (Clock::now() - call.start > collective_timeout()) {
    fail<std::runtime_error>(call.op, timeout_message());
  }
  return state == Result::success;
}

void Session::stop(const std::string& reason) {
  const BackendCall backend_call;
  std::vector<Comm> comms;
  {
    const std::lock_guard lock(mutex_);
    if (has_stopped_) return;
    failure_ = reason;
    has_stopped_ = true;
    // Freeing an idle one's memory would wait for the busy one's kernel.
    if (call_) comms.push_back(std::exchange(*call_->comm, nullptr));
    comms.insert(comms.end(), comms_.begin(), comms_.end());
  }
  for (Comm comm : comms) {
    if (comm != nullptr) api().CommAbort(comm);
  }
}

void Session::watch() {
  while (!has_stopped_) {
    std::this_thread::sleep_for(kWatchPeriod);
    std::string reason;
    try {
      const std::lock_guard lock(mutex_);
      if (call_) poll();
      continue;
    } catch (const std::exception& error) {
      reason = error.what();
    }
    stop(reason);
  }
}

}  // namespace mlx_like::cuda::nccl
