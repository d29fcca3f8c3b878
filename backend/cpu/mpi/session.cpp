#include "backend/cpu/mpi/session.h"

#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/communicator.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/polling.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::mpi {
namespace {

using namespace std::chrono_literals;

constexpr int kNoticeTag = 1;
/// MPI moves data only while it is polled, so a call is polled without a pause for this long.
constexpr Clock::duration kBusyTime = 20ms;
/// A notice to a dead process is never delivered.
constexpr Clock::duration kNoticeTime = 1s;

}  // namespace

Session& Session::get() {
  static auto* const session = new Session;
  return *session;
}

Session::Session() : process_(getpid()) {
  int was_started = 0;
  int threading = 0;
  mpi_.Initialized(&was_started);
  if (is_finalized()) fail<std::runtime_error>("init", "The program has called MPI_Finalize.");
  started_mpi_ = was_started == 0;
  check(started_mpi_ ? mpi_.Init_thread(nullptr, nullptr, kThreadMultiple, &threading)
                     : mpi_.Query_thread(&threading),
        "init");
  if (threading < kThreadSerialized) {
    fail<std::runtime_error>("init", "MPI was started for one thread, but collectives run on ",
                             "their own. Start it with MPI_THREAD_MULTIPLE.");
  }
  check(mpi_.Comm_dup(mpi_.world, &world_), "init");
  mpi_.Comm_set_errhandler(world_, mpi_.errors_return);
  mpi_.Comm_rank(world_, &rank_);
  mpi_.Comm_size(world_, &size_);
  shared_calls_.resize(size_);
  on_exit([](int status, void* self) { static_cast<Session*>(self)->leave(status); }, this);
}

std::unique_lock<std::mutex> Session::enter(std::string_view op) {
  if (getpid() != process_) fail<std::runtime_error>(op, "A forked child is in no group.");
  std::unique_lock lock(mutex_);
  if (is_shutting_down()) fail<std::runtime_error>(op, "The process is exiting.");
  if (!failure_.empty()) fail<std::runtime_error>(op, "An earlier collective failed: ", failure_);
  if (is_finalized()) fail<std::runtime_error>(op, "The program has called MPI_Finalize.");
  return lock;
}

void Session::call_briefly(std::string_view op, const std::function<int()>& function) {
  const auto lock = enter(op);
  check(function(), op);
}

void Session::call(std::string_view op, std::span<const int> partners, const Start& start) {
  try {
    Request request = nullptr;
    call_briefly(op, [&] { return start(&request); });
    wait(op, partners, request);
  } catch (const std::runtime_error& error) {
    stop(error.what());
    throw;
  }
}

void Session::wait(std::string_view op, std::span<const int> partners, Request request) {
  const Clock::time_point start = Clock::now();
  while (true) {
    std::unique_lock lock = enter(op);
    int is_done = 0;
    Status status{};
    check(mpi_.Test(&request, &is_done, &status), op);
    if (is_done != 0) {
      for (const int partner : partners) ++shared_calls_[partner];
      return;
    }
    const Clock::duration waited = Clock::now() - start;
    if (waited < kBusyTime) {
      lock.unlock();
      std::this_thread::yield();
      continue;
    }
    check_notices(op, partners);
    if (waited > collective_timeout()) {
      has_timed_out_ = true;
      fail<std::runtime_error>(op, timeout_message());
    }
    lock.unlock();
    sleep_after(start);
  }
}

void Session::check_notices(std::string_view op, std::span<const int> partners) {
  while (true) {
    int has_arrived = 0;
    Status status{};
    check(mpi_.Iprobe(kAnySource, kNoticeTag, world_, &has_arrived, &status), op);
    if (has_arrived == 0) break;
    const int source = status.source;
    check(mpi_.Recv(&received_[source], sizeof(Notice), mpi_.word_of(1), source, kNoticeTag, world_,
                    &status),
          op);
  }
  for (const int partner : partners) {
    const auto found = received_.find(partner);
    if (found == received_.end() || found->second.shared_calls > shared_calls_[partner]) continue;
    const std::string_view reason = found->second.reason;
    if (!reason.empty()) fail<std::runtime_error>(op, "Rank ", partner, " failed: ", reason);
    fail<std::runtime_error>(op, "Rank ", partner, " has exited without it. Every member must ",
                             "evaluate this collective, or a later one.");
  }
}

void Session::stop(const std::string& reason) {
  if (getpid() != process_) return;
  const std::lock_guard lock(mutex_);
  if (!failure_.empty() || is_shutting_down()) return;
  failure_ = reason;
  send_notices(reason);
}

void Session::send_notices(const std::string& reason) {
  if (is_finalized()) return;
  sent_.resize(size_);
  std::vector<Request> requests;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_ || received_.contains(peer)) continue;
    Notice& notice = sent_[peer];
    notice.shared_calls = shared_calls_[peer];
    reason.copy(notice.reason, sizeof(notice.reason) - 1);
    Request request = nullptr;
    if (mpi_.Isend(&notice, sizeof(notice), mpi_.word_of(1), peer, kNoticeTag, world_, &request) ==
        0) {
      requests.push_back(request);
    }
  }
  const Clock::time_point start = Clock::now();
  int are_done = 0;
  while (mpi_.Testall(static_cast<int>(requests.size()), requests.data(), &are_done, nullptr) ==
             0 &&
         are_done == 0 && Clock::now() - start < kNoticeTime) {
    sleep_after(start);
  }
}

bool Session::is_finalized() const {
  int answer = 0;
  mpi_.Finalized(&answer);
  return answer != 0;
}

// The launcher ends the whole job when a process exits without MPI_Finalize.
void Session::leave(int exit_status) {
  if (getpid() != process_) return;
  shut_down();
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) {
    send_notices(exit_status == 0 ? "" : concat("It exited with status ", exit_status, "."));
  }
  if (started_mpi_ && exit_status == 0 && !has_timed_out_ && !is_finalized()) mpi_.Finalize();
}

}  // namespace mlx_like::mpi
