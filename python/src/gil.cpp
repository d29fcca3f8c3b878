#include "python/src/gil.h"

#include <cxxabi.h>
#include <unistd.h>

#include "mlx_like/runtime/stream.h"
#include "mlx_like/runtime/wait.h"
#include "python/src/errors.h"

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

}  // namespace

void install_process_hooks() {
  set_interrupt_check(check_signals);
  // Unlike the atexit module, this runs after every user's exit function, whenever registered. If
  // Python's short table is full, the core still shuts down with the C library's exit functions.
  static_cast<void>(Py_AtExit(shut_down));
}

ReleasedGil::~ReleasedGil() {
  sleeping_at_exit([this] { PyEval_RestoreThread(state_); });
}

nb::object call_python(nb::handle function, const nb::tuple& arguments, nb::handle keywords) {
  return owned(sleeping_at_exit(
      [&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); }));
}

}  // namespace mlx_like::python
