#include "python/src/trees.h"

#include "python/src/array_object.h"

namespace mlx_like::python {
namespace {

/// Turns a tree that contains itself into a RecursionError.
class Descent {
 public:
  Descent() {
    if (Py_EnterRecursiveCall(" in a tree of arrays") != 0) throw nb::python_error();
  }
  ~Descent() { Py_LeaveRecursiveCall(); }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
};

/// Runs no Python code, so the containers cannot change under it.
void collect(PyObject* tree, std::vector<array>& arrays) {
  if (is_list_or_tuple(tree)) {
    const Descent descent;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree); ++i) {
      collect(PySequence_Fast_GET_ITEM(tree, i), arrays);
    }
  } else if (PyDict_Check(tree)) {
    const Descent descent;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(tree, &position, nullptr, &value) != 0;) {
      collect(value, arrays);
    }
  } else if (is_array(tree)) {
    arrays.push_back(value_of(tree));
  }
}

}  // namespace

std::vector<array> arrays_in(nb::handle tree) {
  std::vector<array> arrays;
  collect(tree.ptr(), arrays);
  return arrays;
}

nb::object map_leaves(nb::handle tree, DictClass dicts,
                      const std::function<nb::object(nb::handle)>& replace) {
  if (PyDict_Check(tree.ptr())) {
    const Descent descent;
    const bool is_plain = dicts == DictClass::plain || PyDict_CheckExact(tree.ptr());
    nb::object mapped = is_plain ? nb::dict() : nb::module_::import_("copy").attr("copy")(tree);
    for (const nb::handle item : owned(PyDict_Items(tree.ptr()))) {
      const nb::handle key = PyTuple_GET_ITEM(item.ptr(), 0);
      mapped[key] = map_leaves(PyTuple_GET_ITEM(item.ptr(), 1), dicts, replace);
    }
    return mapped;
  }
  if (!is_list_or_tuple(tree)) return replace(tree);

  const Descent descent;
  nb::list mapped;
  for (const nb::handle item : tree) mapped.append(map_leaves(item, dicts, replace));
  if (PyList_Check(tree.ptr())) return mapped;
  const bool is_named = !PyTuple_CheckExact(tree.ptr()) && nb::hasattr(tree, "_make");
  return is_named ? tree.attr("_make")(mapped) : nb::object(nb::tuple(mapped));
}

}  // namespace mlx_like::python
