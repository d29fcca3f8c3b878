// What an optimizer needs to keep the earlier weights and state when its step fails.

#include "mlx_like/transforms/commit.h"

#include "python/src/binding/array_object.h"
#include "python/src/binding/function.h"
#include "python/src/binding/trees.h"
#include "python/src/binding/trees_in_place.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {
namespace {

nb::object snapshot(Argument tree) {
  return map_leaves(tree.object, DictClass::plain, [](nb::handle leaf) {
    return is_array(leaf) ? wrap(value_of(leaf)) : nb::borrow(leaf);
  });
}

/// For each array of the tree, the one at the same place in `earlier`, or else itself.
void find_earlier(PyObject* tree, PyObject* earlier, std::vector<array>& found) {
  if (is_array(tree)) {
    found.push_back(value_of(is_array(earlier) ? earlier : tree));
  } else if (is_list_or_tuple(tree)) {
    const Descent descent;
    const Py_ssize_t known = is_list_or_tuple(earlier) ? PySequence_Fast_GET_SIZE(earlier) : 0;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree); ++i) {
      find_earlier(PySequence_Fast_GET_ITEM(tree, i),
                   i < known ? PySequence_Fast_GET_ITEM(earlier, i) : Py_None, found);
    }
  } else if (PyDict_Check(tree)) {
    const Descent descent;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(tree, &position, &key, &value) != 0;) {
      PyObject* const known = PyDict_Check(earlier) ? PyDict_GetItem(earlier, key) : nullptr;
      find_earlier(value, known != nullptr ? known : Py_None, found);
    }
  }
}

void commit_in_place(Argument tree, Argument earlier) {
  current_stream();
  const std::vector<array> updated = arrays_in(tree.object);
  std::vector<array> found;
  find_earlier(tree.object, earlier.object, found);
  if (found.size() != updated.size())
    fail<std::runtime_error>("tree", "It changed while it was being read.");
  const TreeUpdate update(tree.object, commit(updated, found));
}

}  // namespace

void bind_commit(nb::module_& m) {
  def(m, "_snapshot(tree: Any) -> Any",
      "A copy of a tree, which no later assignment to the tree or to its arrays reaches.",
      snapshot);
  def(m, "_commit(tree: Any, earlier: Any) -> None",
      "Makes the tree's arrays fall back on those of `earlier` if computing any of them fails.\n\n"
      "That failure is raised once, to the first reader of them or of anything made from them.",
      commit_in_place);
}

}  // namespace mlx_like::python
