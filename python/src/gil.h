// Waiting without the GIL, Ctrl-C, and the end of the process.
#pragma once

#include <nanobind/nanobind.h>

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

/// Calls Python code that may run for long enough to give up the GIL.
nb::object call_python(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {});

}  // namespace mlx_like::python
