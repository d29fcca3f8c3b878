// What changes or shows how a graph is evaluated, and no value.
#include <sstream>

#include "mlx_like/transforms/checkpoint.h"
#include "mlx_like/transforms/depends.h"
#include "mlx_like/transforms/dot.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"
#include "python/src/interop/io.h"
#include "python/src/runtime/streams.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {
namespace {

using Arrays = std::vector<array>;

struct Checkpointed : Transformed {
  using Transformed::Transformed;

  nb::object call(const Call& call) override {
    current_stream();
    const nb::tuple arguments = call.tree();
    nb::object skeleton;
    const Function recorded = [&](const Arrays& inputs) {
      const nb::object result = call_with_tree(function, refilled(arguments, inputs));
      skeleton = skeleton_of(result);
      return arrays_in(result);
    };
    const Arrays outputs = checkpoint(recorded)(arrays_in(arguments));
    return refilled(skeleton, outputs);
  }
};

Arrays one_or_several(Argument given) {
  return is_array(given.object) ? Arrays{value_of(given.object)} : given.as<Arrays>();
}

nb::object with_dependencies(Argument inputs, Argument dependencies) {
  current_stream();
  Arrays outputs = depends(one_or_several(inputs), one_or_several(dependencies));
  return is_array(inputs.object) ? wrap(outputs[0]) : to_python(std::move(outputs));
}

void write_dot(nb::handle file, const nb::args& unnamed, const nb::kwargs& named) {
  constexpr const char* kOp = "export_to_dot";
  if (!is_path(file) && !nb::hasattr(file, "write")) {
    fail(kOp, "`file` must be a path or an open file, not ", type_name_of(file), ".");
  }
  NodeNamer namer;
  for (const auto [name, value] : named) {
    const auto text = Argument{name.ptr(), kOp, "keyword"}.as<std::string>();
    for (const array& a : arrays_in(value)) namer.set_name(a, text);
  }
  std::ostringstream out;
  export_to_dot(out, namer, arrays_in(nb::make_tuple(unnamed, named)));
  const nb::bytes bytes(out.view().data(), out.view().size());

  if (is_path(file)) {
    const nb::object path = nb::module_::import_("os").attr("fsdecode")(file);
    nb::module_::import_("pathlib").attr("Path")(path).attr("write_bytes")(bytes);
    return;
  }
  const nb::module_ io = nb::module_::import_("io");
  const bool is_binary =
      nb::isinstance(file, io.attr("BufferedIOBase")) || nb::isinstance(file, io.attr("RawIOBase"));
  file.attr("write")(is_binary ? nb::object(bytes) : bytes.attr("decode")());
}

}  // namespace

void bind_graph_tools(nb::module_& m) {
  def(m, "checkpoint(fun: Callable[P, R]) -> Callable[P, R]",
      "The same function, whose gradient recomputes its intermediate values to save memory.",
      [](Argument function) { return to_callable(std::make_unique<Checkpointed>(function)); });
  def(m, "depends(inputs: array | Sequence[array], dependencies: array | Sequence[array]) -> Any",
      "The inputs' values, as arrays whose evaluation evaluates the dependencies too.",
      with_dependencies);
  m.def("export_to_dot", write_dot, nb::arg("file"), nb::arg("args"), nb::arg("kwargs"),
        nb::sig("def export_to_dot(file: object, *args: Any, **kwargs: Any) -> None"),
        "Writes the pending graph of some arrays to a path or a file, for Graphviz.\n\n"
        "An array that is passed by keyword is labelled with it.");
}

}  // namespace mlx_like::python
