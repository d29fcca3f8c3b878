#include "python/src/io.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <map>

#include "mlx_like/io/safetensors.h"
#include "python/src/function.h"
#include "python/src/gil.h"
#include "python/src/module.h"

namespace mlx_like::python {
namespace {

nb::object load(Argument file, const std::optional<std::string>& format, bool return_metadata) {
  const std::string path = path_from(file);
  if (format && *format != "safetensors") {
    fail("load", "The format \"", *format, "\" is not supported. Only \"safetensors\" is.");
  }
  if (!format && !path.ends_with(".safetensors")) {
    fail("load", "Only safetensors files can be read, and \"", path, "\" has another extension. ",
         "If it is one, pass format=\"safetensors\".");
  }
  const auto [arrays, metadata] = without_gil([&] { return load_safetensors(path); });

  nb::dict named;
  for (const auto& [name, value] : std::map(arrays.begin(), arrays.end())) {
    named[nb::cast(name)] = wrap(value);
  }
  if (!return_metadata) return named;
  return nb::make_tuple(named, std::map(metadata.begin(), metadata.end()));
}

}  // namespace

bool is_path(nb::handle object) {
  return PyUnicode_Check(object.ptr()) || nb::hasattr(object.type(), "__fspath__");
}

std::string path_from(Argument file) {
  if (!is_path(file.object)) file.reject("a str or a path");
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(file.object, static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

void bind_io(nb::module_& m) {
  def(m, "load(file: str | os.PathLike[str], /, format=None, return_metadata=False)",
      "Reads a safetensors file into a dict of arrays, or into (that dict, its metadata).\n\n"
      "The whole file is in host memory when this returns, so the file may then change.",
      load);
}

}  // namespace mlx_like::python
