// Saving functions to files, and calling those of files.
#include "mlx_like/io/export.h"

#include <utility>

#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/slots.h"
#include "python/src/interop/io.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {
namespace {

/// Functions that take any keywords are nanobind's, which does not know our classes of errors.
nb::object with_our_errors(const auto& body) {
  return owned(guarded([&] { return nb::object(body()).release().ptr(); }));
}

array array_from(Argument argument) { return value_of(&argument.as<ArrayObject*>()->base); }

/// Arrays as they are passed, or in their place a tuple of arrays, a dict of them, or both.
struct Call {
  Call(const char* op, nb::tuple positional, nb::dict named) {
    const size_t count = positional.size();
    const bool has_dict = count > 0 && PyDict_Check(positional[count - 1].ptr());
    const bool has_tuple = count > 0 && is_list_or_tuple(positional[0]);
    if (has_dict || has_tuple) {
      if (!named.empty() || count != (has_dict && has_tuple ? 2U : 1U)) {
        fail<TypeError>(op, "Pass arrays, or else a tuple of arrays and a dict of them.");
      }
      if (has_dict) named = nb::borrow<nb::dict>(owned(PyDict_Copy(positional[count - 1].ptr())));
      positional = has_tuple ? items_of({positional[0].ptr(), op, "args"}, "a tuple") : nb::tuple();
    }
    for (const nb::handle item : positional) args.push_back(array_from({item.ptr(), op, "args"}));
    for (const auto& [key, value] : named) {
      const auto name = Argument{key.ptr(), op, "keyword"}.as<std::string>();
      kwargs.emplace(name, array_from({value.ptr(), op, name.c_str()}));
    }
  }

  Args args;
  Kwargs kwargs;
};

/// It is called with the GIL, while the caller keeps the function.
KeywordFunction adapted(Argument given) {
  if (PyCallable_Check(given.object) == 0) given.reject("callable");
  return
      [function = nb::handle(given.object), op = given.op](const Args& args, const Kwargs& kwargs) {
        nb::dict named;
        for (const auto& [name, value] : kwargs) named[name.c_str()] = wrap(value);
        const nb::object result = call_python(function, nb::tuple(to_python(args)), named);
        if (is_array(result)) return Args{value_of(result)};
        constexpr std::string_view kExpected = "an array, or a list or tuple of arrays";
        const Argument returned{result.ptr(), op, "the function's result"};
        if (!is_list_or_tuple(result)) returned.reject(kExpected);
        Args outputs;
        for (const nb::handle item : items_of(returned, kExpected)) {
          if (!is_array(item)) returned.part(item).reject(kExpected);
          outputs.push_back(value_of(item));
        }
        return outputs;
      };
}

/// The exporter is taken out while it works, since other threads and the function itself can then
/// reach this object.
class Exporter {
 public:
  Exporter(Argument file, Argument function, bool shapeless, std::optional<std::string> metadata)
      : function_(nb::borrow(function.object)),
        idle_(std::make_unique<FunctionExporter>(path_from(file), adapted(function), shapeless,
                                                 std::move(metadata).value_or(""))) {}
  Exporter(Exporter&&) noexcept = default;
  ~Exporter() {
    if (idle_) without_gil([&] { idle_.reset(); });
  }

  void record(const Call& call) {
    current_stream();
    if (!idle_) fail<std::runtime_error>("exporter", "It has been closed, or is recording.");
    struct Loan {
      ~Loan() { home = std::move(exporter); }
      std::unique_ptr<FunctionExporter>& home;
      std::unique_ptr<FunctionExporter> exporter;
    };
    const Loan loan{idle_, std::move(idle_)};
    (*loan.exporter)(call.args, call.kwargs);
  }

  void close() {
    const std::unique_ptr<FunctionExporter> exporter = std::move(idle_);
    if (exporter) without_gil([&] { exporter->close(); });
  }

  /// Lets the collector free an object that holds an exporter of its own method.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Exporter>(self)->function_.ptr());
    return 0;
  }

 private:
  nb::object function_;
  std::unique_ptr<FunctionExporter> idle_;
};

nb::object export_once(nb::handle file, nb::handle function, const nb::args& args,
                       nb::handle shapeless, nb::handle metadata, const nb::kwargs& kwargs) {
  static constexpr const char* kOp = "export_function";
  return with_our_errors([&] {
    Exporter once({file.ptr(), kOp, "file_or_callback"}, {function.ptr(), kOp, "fun"},
                  Argument{shapeless.ptr(), kOp, "shapeless"}.as<bool>(),
                  Argument{metadata.ptr(), kOp, "metadata"}.as<std::optional<std::string>>());
    once.record({kOp, args, kwargs});
    once.close();
    return nb::none();
  });
}

nb::object import_from(Argument file, bool return_metadata) {
  current_stream();
  const std::string path = path_from(file);
  const ImportedFunction imported = without_gil([&] { return import_function(path); });
  nb::object function =
      nb::cpp_function([imported](const nb::args& args, const nb::kwargs& kwargs) {
        return with_our_errors([&] {
          current_stream();
          const Call call("import_function", args, kwargs);
          return nb::tuple(to_python(imported(call.args, call.kwargs)));
        });
      });
  if (!return_metadata) return function;
  return nb::make_tuple(function, nb::str(imported.metadata().data(), imported.metadata().size()));
}

}  // namespace

void bind_export(nb::module_& m) {
  static const PyType_Slot slots[] = {slot(Py_tp_traverse, Exporter::traverse), {}};
  nb::class_<Exporter> type(m, "FunctionExporter", "What `exporter` gives.", nb::type_slots(slots));
  type.def(
      "__call__",
      [](Exporter& self, const nb::args& args, const nb::kwargs& kwargs) {
        return with_our_errors([&] {
          self.record({"exporter", args, kwargs});
          return nb::none();
        });
      },
      nb::sig("def __call__(self, *args: Any, **kwargs: array) -> None"),
      "Records the function for arguments of these dtypes and shapes.");
  def(type, "close(self, /)", "Writes the file.", [](Exporter* self) { self->close(); });
  def(type, "__enter__(self: FunctionExporter, /) -> FunctionExporter", "Itself.",
      [](Argument self) { return nb::borrow(self.object); });
  def(type,
      "__exit__(self, /, exc_type: object = None, exc_value: object = None, traceback: object = "
      "None)",
      "Closes it.", [](Exporter* self, Argument, Argument, Argument) { self->close(); });

  def(m,
      "exporter(file: str | os.PathLike[str], fun: Callable[..., Any], *, shapeless=False, "
      "metadata=None) -> FunctionExporter",
      "Records `fun` for each set of arrays that the result is called with, as `export_function`\n"
      "does. Closing it writes one file, which has each constant once.",
      [](Argument file, Argument function, bool shapeless, std::optional<std::string> metadata) {
        return Exporter(file, function, shapeless, std::move(metadata));
      });
  m.def("export_function", export_once, nb::arg("file_or_callback").none(), nb::arg("fun").none(),
        nb::arg("args"), nb::arg("shapeless") = false, nb::arg("metadata") = nb::none(),
        nb::arg("kwargs"),
        nb::sig("def export_function(file_or_callback: str | os.PathLike[str], "
                "fun: Callable[..., Any], *args: Any, shapeless: bool = False, "
                "metadata: str | None = None, **kwargs: array) -> None"),
        "Saves the ops that `fun` builds on arrays like these, and the arrays that it captures.\n\n"
        "The examples may also come as a tuple and a dict. With `shapeless` the file serves any\n"
        "extents, and an op that holds one is an error. The first argument must be a path.");
  def(m, "import_function(file: str | os.PathLike[str], return_metadata=False) -> Any",
      "The function that `export_function` or `exporter` saved. It returns a tuple of arrays.\n\n"
      "`return_metadata` gives (function, metadata).",
      import_from);
}

}  // namespace mlx_like::python
