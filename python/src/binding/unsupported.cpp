// The names of MLX that have no counterpart here, and `mx.metal`.
#include "python/src/binding/unsupported.h"

#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

constexpr const char* kNoCapture = "There is no Metal backend. Record a timeline with mx.trace.";

/// A function that takes any arguments, and raises.
void def_refusal(nb::module_ scope, const char* name, const char* reason) {
  scope.def(
      name, [=](const nb::args&, const nb::kwargs&) { fail_as_unsupported(name, reason); },
      nb::sig(concat("def ", name, "(*args: Any, **kwargs: Any) -> Any").c_str()),
      concat("Raises NotImplementedError. ", reason).c_str());
}

}  // namespace

void fail_as_unsupported(std::string_view op, std::string_view reason) {
  PyErr_SetString(PyExc_NotImplementedError, concat('[', op, "] ", reason).c_str());
  throw nb::python_error();
}

void bind_unsupported(nb::module_& m) {
  const nb::module_ metal = m.def_submodule("metal", "For programs that ask about Apple GPUs.");
  def(metal, "is_available()", "False: there is no Metal backend.", [] { return false; });
  def(metal, "is_nax_available()", "False: there is no Metal backend.", [] { return false; });
  def_refusal(metal, "start_capture", kNoCapture);
  def_refusal(metal, "stop_capture", kNoCapture);
  for (const char* name :
       {"clear_cache", "device_info", "get_active_memory", "get_cache_memory", "get_peak_memory",
        "reset_peak_memory", "set_cache_limit", "set_memory_limit", "set_wired_limit"}) {
    metal.attr(name) = m.attr(name);
  }
}

}  // namespace mlx_like::python
