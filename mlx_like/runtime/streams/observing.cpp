#include "mlx_like/runtime/streams/observing.h"

#include <pthread.h>
#include <unistd.h>

#include <map>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/streams/recording.h"
#include "mlx_like/runtime/streams/waits_for.h"

namespace mlx_like {
namespace {

/// Nobody can tell whether another framework's stream is busy or parked. While one has work of
/// ours, leaving a trace gives up on the GPUs once nothing has ended for this long.
constexpr std::chrono::milliseconds kPatienceWithSharedStreams{250};

using Tickets = std::map<std::shared_ptr<Worker>, uint64_t>;

struct Session {
  Recording recording;
  Tickets before;
};

/// It needs Lock::traces, under which no timestamp is made, read or destroyed.
Session* session = nullptr;
std::atomic<int> running_on_cpu = 0;

[[gnu::constructor]] void leave_observers_to_the_parent() {
  pthread_atfork(nullptr, nullptr, [] {
    observers::present = 0;
    running_on_cpu = 0;
    session = nullptr;
  });
}

template <class Add>
void record(size_t events, const Add& add) {
  const auto lock = locked(Lock::traces);
  if (session == nullptr) return;
  Recording& recording = session->recording;
  if (recording.events + events > Recording::kMaxEvents) {
    recording.dropped += events;
    return;
  }
  recording.events += events;
  add(recording);
}

void record_compilation(Clock::time_point start) {
  record(1, [start](Recording& recording) {
    recording.compilations.push_back({gettid(), {std::max(start, recording.began), Clock::now()}});
  });
}

Tickets newest_tickets() {
  Tickets tickets;
  for (const std::shared_ptr<Worker>& worker : Worker::all()) {
    if (const FenceRef last = worker->last_fence()) tickets[worker] = last->ticket();
  }
  return tickets;
}

/// Records the run of a task, also one that throws. Only a GPU's task touches its queue.
class TracedRun {
 public:
  TracedRun(const Task& task, const Task::Run& run, Clock::time_point reached)
      : queue_(run.queue), on_cpu_(!task.worker().on_gpu()) {
    entry_.name = task.describe();
    entry_.fence = task.fence();
    entry_.waits = task.waits();
    entry_.runs_user_code = task.runs_user_code();
    entry_.parked = run.sync.wait != nullptr;
    entry_.captured = run.capturing;
    entry_.reached = reached;
    entry_.on_host.start = Clock::now();
    if (on_cpu_) ++running_on_cpu;
    if (!on_cpu_ && !run.capturing) entry_.start_stamp = stamp();
  }

  ~TracedRun() {
    if (entry_.start_stamp) entry_.end_stamp = stamp();
    entry_.on_host.end = Clock::now();
    record(1 + entry_.waits.size(), [this](Recording& recording) {
      if (entry_.on_host.start >= recording.began) recording.tasks.push_back(std::move(entry_));
    });
    if (on_cpu_) --running_on_cpu;
  }

 private:
  std::shared_ptr<Timestamp> stamp() {
    try {
      return queue_.timestamp();
    } catch (const std::exception&) {
      return nullptr;  // The task meets the same error, and reports it.
    }
  }

  Queue& queue_;
  const bool on_cpu_;
  Recording::Task entry_;
};

/// Whether there is no point in waiting for it any longer.
bool has_passed(const Timestamp& stamp) {
  const BackendCall call;
  try {
    return stamp.time().has_value();
  } catch (const DeviceError&) {
    return true;
  }
}

/// The work that a trace still waits for.
class Remainder {
 public:
  Remainder() : last_(newest_tickets()) {
    const auto lock = locked(Lock::traces);
    for (const auto& [worker, ticket] : session->before) {
      const auto last = last_.find(worker);
      if (last != last_.end() && last->second == ticket) last_.erase(last);
    }
  }

  bool is_over() {
    // In this order, a task that moves from the host to its GPU meanwhile is not missed.
    const bool on_host = has_work_on_host();
    if (!on_host) closed_ = true;
    const bool on_gpu = has_work_on_gpu();
    if (!on_host && !on_gpu) return true;
    if (running_on_cpu > 0 || !shared_stream_has_work()) last_change_ = Clock::now();
    return Clock::now() - last_change_ > kPatienceWithSharedStreams;
  }

 private:
  bool has_work_on_host() const {
    for (const auto& [worker, last] : last_) {
      const uint64_t next = worker->progress().value() + 1;
      if (next <= last && !worker->is_foreign && !is_held_by_event(*worker, next)) return true;
    }
    return false;
  }

  bool has_work_on_gpu() {
    {
      const auto lock = locked(Lock::traces);
      const auto& tasks = session->recording.tasks;
      for (; seen_ < tasks.size(); ++seen_) {
        const Recording::Task& task = tasks[seen_];
        // Once the host has nothing left, what other threads go on to queue is not waited for.
        const bool is_late = was_closed_ && task.fence->ticket() > last_of(task.fence->worker());
        if (task.end_stamp && !is_late) stamps_.push_back(task.end_stamp);
      }
    }
    was_closed_ = closed_;
    for (; !stamps_.empty() && has_passed(*stamps_.front()); stamps_.pop_front()) {
      last_change_ = Clock::now();
    }
    return !stamps_.empty();
  }

  uint64_t last_of(Worker& worker) const {
    const auto found = last_.find(worker.shared_from_this());
    return found != last_.end() ? found->second : 0;
  }

  static bool shared_stream_has_work() {
    for (const std::shared_ptr<Worker>& worker : Worker::all()) {
      if (!worker->is_shared()) continue;
      const FenceRef last = worker->last_fence();
      if (last && !last->settled()) return true;
    }
    return false;
  }

  Tickets last_;
  std::deque<std::shared_ptr<Timestamp>> stamps_;
  size_t seen_ = 0;
  bool closed_ = false;
  bool was_closed_ = false;
  Clock::time_point last_change_ = Clock::now();
};

std::optional<Recording::Span> span_between(const Timestamp& start, const Timestamp& end) {
  try {
    const auto from = start.time();
    const auto to = end.time();
    if (from && to) return Recording::Span{*from, std::max(*from, *to)};
    return std::nullopt;
  } catch (const DeviceError&) {
    return std::nullopt;
  }
}

}  // namespace

void TaskObserver::run_observed(Task& task, const Task::Run& run) const {
  // A GPU may be parked on a brief CPU task, which therefore stays clear of a profiler's locks.
  const bool has_range = (observers::present.load() & observers::kProfiler) != 0 &&
                         (task.worker().on_gpu() || !task.is_brief());
  std::optional<ProfilerRange> range;
  if (has_range) range.emplace(task.describe());
  std::optional<TracedRun> traced;
  if (observers::is_tracing()) traced.emplace(task, run, reached_);
  task.run(run);
}

void observe_signal(const std::shared_ptr<const void>& event, uint64_t value,
                    const FenceRef& after) {
  record(1, [&](Recording& recording) { recording.signals.push_back({event, value, after}); });
}

void observe_wait(const std::shared_ptr<const void>& event, uint64_t value, const FenceRef& wait) {
  record(1, [&](Recording& recording) { recording.waits.push_back({event, value, wait}); });
}

void Recording::start() {
  auto fresh = std::make_unique<Session>(Recording{}, newest_tickets());
  const auto lock = locked(Lock::traces);
  if (session != nullptr) {
    fail<std::runtime_error>("trace",
                             "A trace is on already, and it sees every thread. Leave it "
                             "before starting another.");
  }
  session = fresh.release();
  observers::after_compilation = record_compilation;
  observers::present |= observers::kTrace;
}

void Recording::await_work() {
  // A host call or callback would wait for itself.
  if (is_runtime_thread()) return;
  Remainder remainder;
  poll_until([&] { return remainder.is_over(); });
}

Recording Recording::stop() {
  std::unique_ptr<Session> ended;
  {
    const auto lock = locked(Lock::traces);
    observers::present &= static_cast<uint8_t>(~observers::kTrace);
    ended.reset(std::exchange(session, nullptr));
  }
  const BackendCall call;
  for (Task& task : ended->recording.tasks) {
    if (task.end_stamp) task.on_gpu = span_between(*task.start_stamp, *task.end_stamp);
    task.start_stamp = task.end_stamp = nullptr;
  }
  return std::move(ended->recording);
}

}  // namespace mlx_like
