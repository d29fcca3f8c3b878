// Waiting without the GIL, Python objects on the runtime's threads, Ctrl-C, and the process's end.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <utility>

namespace mlx_like::python {

namespace nb = nanobind;

/// Lets Ctrl-C end a wait, and stops the streams once Python has run the last of its code.
void install_process_hooks();

/// Python ends a daemon thread that asks for the GIL during exit by unwinding its stack, which a
/// destructor cannot survive. Here, and in `call_python`, such a thread sleeps instead.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ~ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

 private:
  PyThreadState* state_;
};

/// `wait` must own the arrays that it uses: another thread may rebind their Python objects.
template <class Wait>
auto without_gil(Wait&& wait) {
  const ReleasedGil released;
  return std::forward<Wait>(wait)();
}

/// For binding a function that may wait, or be the first to look for a GPU.
template <auto kFunction>
auto unlocked() {
  return without_gil(kFunction);
}

/// Holds the GIL on any thread. It throws once Python is exiting.
class AcquiredGil {
 public:
  AcquiredGil();
  ~AcquiredGil();
  AcquiredGil(const AcquiredGil&) = delete;
  AcquiredGil& operator=(const AcquiredGil&) = delete;

 private:
  /// Null if Python knew the thread already.
  PyThreadState* new_state_ = nullptr;
  PyGILState_STATE outer_ = PyGILState_UNLOCKED;
};

/// Has a thread of ours run the task soon, with the GIL, unless Python exits first. It takes no
/// lock and never waits, so any thread may call it at any time. An error is reported as unraisable.
void defer_to_python(std::function<void()> task);

/// The same for a task that only gives something back, and may wait a millisecond for more of its
/// kind: a loop that drops an object on each round would otherwise lose the GIL on each.
void defer_release(std::function<void()> task);

/// Runs the deferred tasks now, which spares their thread taking the GIL from this one.
void run_deferred();

/// An owner of a Python object that any thread may copy or destroy, with or without the GIL and
/// under any lock: the last owner leaves the release to `defer_release`.
class SharedObject {
 public:
  SharedObject() = default;
  explicit SharedObject(nb::object object);

  /// Using the result needs the GIL.
  nb::handle get() const { return object_.get(); }

 private:
  std::shared_ptr<PyObject> object_;
};

/// Calls Python code that may run for long enough to give up the GIL.
nb::object call_python(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {});

}  // namespace mlx_like::python
