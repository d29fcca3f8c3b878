#include "python/src/runtime/observing.h"

#include "mlx_like/array/explain.h"
#include "mlx_like/io/trace_scope.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/runtime/debug.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"
#include "python/src/interop/io.h"

namespace mlx_like::python {
namespace {

struct TraceContext {
  explicit TraceContext(std::string path) : path(std::move(path)) {}
  TraceContext(TraceContext&&) = default;
  ~TraceContext() {
    if (scope) without_gil([this] { scope.reset(); });
  }

  std::string path;
  std::unique_ptr<TraceScope> scope;
};

nb::object diagonal_sum_or_context(Argument a, int64_t offset, int axis1, int axis2,
                                   std::optional<Dtype> dtype, StreamOrDevice s) {
  if (!is_path(a.object)) {
    const auto x = a.as<array>();
    return wrap(dtype ? trace(x, offset, axis1, axis2, *dtype, s)
                      : trace(x, offset, axis1, axis2, s));
  }
  if (offset != 0 || axis1 != 0 || axis2 != 1 || dtype || s.is_given()) {
    fail<TypeError>("trace", "A path takes no other argument.");
  }
  return nb::cast(TraceContext(path_from(a)));
}

nb::object text_from(const std::string& bytes) {
  return owned(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

std::string current_line() {
  if (Py_IsInitialized() == 0 || PyGILState_Check() == 0) return {};
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return {};
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::object file = code.attr("co_filename");
  const nb::object bytes = owned(PyUnicode_AsEncodedString(file.ptr(), "utf-8", "replace"));
  return concat(PyBytes_AS_STRING(bytes.ptr()), ':', PyFrame_GetLineNumber(frame));
}

}  // namespace

void note_running_site(const nb::python_error& error) {
  const char* site = debug::running_site();
  if (site == nullptr) return;
  try {
    const nb::object note = text_from(debug::note_for(site));
    call_python(error.value().attr("add_note"), nb::make_tuple(note));
  } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch): some classes refuse notes.
  }
}

void bind_observing(nb::module_& m) {
  const nb::class_<TraceContext> context(m, "TraceContext", "The context manager of `trace`.");
  def(context, "__enter__(self, /)", "Starts to record every stream.", [](TraceContext* self) {
    self->scope = without_gil([&] { return std::make_unique<TraceScope>(self->path); });
  });
  def(context, "__exit__(self, /, *exception: object)",
      "Waits for the traced work, unless an event holds it, and writes the file.",
      [](TraceContext* self, Argument /*exception*/) {
        const std::unique_ptr<TraceScope> scope = std::move(self->scope);
        if (!scope) fail("trace", "This trace has not been entered.");
        without_gil([&] { scope->finish(); });
      });
  def(m, "trace(a, /, offset=0, axis1=0, axis2=1, dtype=None, *, stream=None) -> array",
      "The sum of a diagonal.\n\n"
      "Given a path instead, it is a context manager that writes a timeline of every stream "
      "there,\n"
      "for https://ui.perfetto.dev.",
      diagonal_sum_or_context);

  def(m, "explain(*args: object)",
      "Prints the kernels, transfers and edges that `eval` of these would queue, and runs nothing.",
      [](Argument trees) {
        const std::vector<array> arrays = arrays_in(trees.object);
        nb::print(text_from(without_gil([&] { return explain(arrays); })), nb::str(""));
      });

  set_origin_provider(current_line);
  def(m, "set_debug(enabled=True, *, stop_at_nan=False)",
      "Runs each op by itself, and makes a failure name the op and the line that built it.\n\n"
      "With `stop_at_nan`, an op fails if its result has a NaN and none of its inputs has.",
      set_debug);
}

}  // namespace mlx_like::python
