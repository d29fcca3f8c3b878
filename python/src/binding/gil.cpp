#include "python/src/binding/gil.h"

#include <cxxabi.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <system_error>
#include <thread>

#include "mlx_like/runtime/host/wait.h"
#include "mlx_like/runtime/stream.h"
#include "python/src/binding/errors.h"

namespace mlx_like::python {
namespace {

template <class Call>
auto sleeping_at_exit(const Call& call) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

void check_signals() {
  // Python runs signal handlers on the main thread alone, which after a fork is the one that
  // forked.
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Threads that have seen Python running, and are making their thread states.
std::atomic<int> arriving = 0;

/// Runs when Python has said that it is exiting, and before it frees the interpreter.
void wait_for_arrivals(void* /*unused*/) noexcept {
  while (arriving > 0) std::this_thread::yield();
}

struct Deferred {
  std::function<void()> task;
  bool is_release;
  Deferred* next;
};

std::atomic<Deferred*> newest_deferred = nullptr;
std::atomic<bool> has_deferring_thread = false;
sem_t deferred_signal;
/// Ends the pause before a batch.
sem_t urgent_signal;

/// A peer's deleter may give up the GIL inside a destructor, where Python's way of ending threads
/// at exit would abort the process. So exit waits for a release that is under way, and skips the
/// rest.
std::atomic<int> releases_under_way = 0;
std::atomic<bool> releases_stopped = false;

void stop_releases() {
  releases_stopped = true;
  const ReleasedGil released;
  // A finaliser may wait for something that never comes.
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  while (releases_under_way > 0 && Clock::now() < deadline) std::this_thread::yield();
}

bool ends_by_interrupt = false;

void note_how_python_ends() {
  PyObject* const error = PySys_GetObject("last_value");
  ends_by_interrupt =
      error != nullptr && PyErr_GivenExceptionMatches(error, PyExc_KeyboardInterrupt) != 0;
}

/// After an uncaught KeyboardInterrupt, Python ends the process by that signal. No library is torn
/// down then, so no kernel need finish. If it exits after all, the core's own exit function waits.
void shut_down_unless_interrupted() {
  if (!ends_by_interrupt) shut_down();
}

void pause_unless_urgent() {
  constexpr long kPause = 1'000'000;
  constexpr long kSecond = 1'000'000'000;
  timespec end{};
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += (end.tv_nsec + kPause) / kSecond;
  end.tv_nsec = (end.tv_nsec + kPause) % kSecond;
  sem_timedwait(&urgent_signal, &end);
  while (sem_trywait(&urgent_signal) == 0) continue;
}

void serve_deferred() {
  pthread_setname_np(pthread_self(), "mx python");
  while (true) {
    while (newest_deferred == nullptr) sem_wait(&deferred_signal);
    pause_unless_urgent();
    if (newest_deferred == nullptr) continue;
    try {
      const AcquiredGil gil;
      run_deferred();
    } catch (const std::runtime_error&) {
      return;  // Python is exiting.
    }
  }
}

void defer(std::function<void()> task, bool is_release) {
  auto* entry = new Deferred{std::move(task), is_release, nullptr};
  Deferred* earlier = newest_deferred;
  do {
    entry->next = earlier;
  } while (!newest_deferred.compare_exchange_weak(earlier, entry));
  if (earlier == nullptr) sem_post(&deferred_signal);
  if (has_deferring_thread.exchange(true)) return;
  try {
    std::thread(serve_deferred).detach();
  } catch (const std::system_error&) {
    has_deferring_thread = false;  // The next call tries again.
  }
}

void after_fork_in_child() {
  arriving = 0;
  releases_under_way = 0;
  has_deferring_thread = false;
  sem_init(&deferred_signal, 0, 0);
  sem_init(&urgent_signal, 0, 0);
}

}  // namespace

void install_process_hooks() {
  sem_init(&deferred_signal, 0, 0);
  sem_init(&urgent_signal, 0, 0);
  pthread_atfork(nullptr, nullptr, after_fork_in_child);
  const nb::handle interpreter = PyInterpreterState_GetDict(PyInterpreterState_Get());
  interpreter["mlx_like.arrivals"] = nb::capsule(&arriving, wait_for_arrivals);

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_releases));
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(note_how_python_ends));
  set_interrupt_check(check_signals);
  // Unlike the atexit module, this runs after every user's exit function, whenever registered. If
  // Python's short table is full, the core still shuts down with the C library's exit functions.
  static_cast<void>(Py_AtExit(shut_down_unless_interrupted));
}

ReleasedGil::~ReleasedGil() {
  sleeping_at_exit([this] { PyEval_RestoreThread(state_); });
}

AcquiredGil::AcquiredGil() {
  // PyGILState_Ensure alone would make a new thread's state from an interpreter that may be gone.
  ++arriving;
  const bool is_running = Py_IsInitialized() != 0;
  if (is_running && PyGILState_GetThisThreadState() == nullptr) {
    new_state_ = PyThreadState_New(PyInterpreterState_Main());
  }
  --arriving;
  if (!is_running) fail<std::runtime_error>("python", "The interpreter is exiting.");
  sleeping_at_exit([this] {
    if (new_state_ != nullptr) {
      PyEval_RestoreThread(new_state_);
    } else {
      outer_ = PyGILState_Ensure();
    }
  });
}

AcquiredGil::~AcquiredGil() {
  sleeping_at_exit([this] {
    if (new_state_ != nullptr) {
      PyThreadState_Clear(new_state_);
      PyThreadState_DeleteCurrent();
    } else {
      PyGILState_Release(outer_);
    }
  });
}

void defer_to_python(std::function<void()> task) {
  defer(std::move(task), /*is_release=*/false);
  sem_post(&urgent_signal);
}

void defer_release(std::function<void()> task) { defer(std::move(task), /*is_release=*/true); }

void run_deferred() {
  Deferred* oldest = nullptr;
  for (Deferred* rest = newest_deferred.exchange(nullptr); rest != nullptr;) {
    Deferred* const entry = std::exchange(rest, rest->next);
    entry->next = std::exchange(oldest, entry);
  }
  while (oldest != nullptr) {
    const std::unique_ptr<Deferred> entry(std::exchange(oldest, oldest->next));
    if (entry->is_release && releases_stopped) continue;
    const int is_release = entry->is_release ? 1 : 0;
    releases_under_way += is_release;
    sleeping_at_exit([&] {
      if (guarded([&] { return entry->task(), 0; }) != 0) PyErr_WriteUnraisable(nullptr);
    });
    releases_under_way -= is_release;
  }
}

SharedObject::SharedObject(nb::object object)
    : object_(object.release().ptr(), [](PyObject* released) {
        // Even a thread that has the GIL may hold a lock that a `__del__` would need.
        defer_release([released] { Py_XDECREF(released); });
      }) {}

nb::object call_python(nb::handle function, const nb::tuple& arguments, nb::handle keywords) {
  return owned(sleeping_at_exit(
      [&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); }));
}

}  // namespace mlx_like::python
