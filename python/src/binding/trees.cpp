#include "python/src/binding/trees.h"

#include <pthread.h>

#include <algorithm>
#include <cstdint>

#include "python/src/binding/array_object.h"
#include "python/src/binding/support.h"

namespace mlx_like::python {
namespace {

/// Runs no Python code, so the containers cannot change under it.
template <class Visit>
void walk(PyObject* tree, const Visit& visit) {
  visit(tree);
  if (is_list_or_tuple(tree)) {
    const Descent descent;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree); ++i) {
      walk(PySequence_Fast_GET_ITEM(tree, i), visit);
    }
  } else if (PyDict_Check(tree)) {
    const Descent descent;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(tree, &position, nullptr, &value) != 0;) {
      walk(value, visit);
    }
  }
}

nb::handle hole() {
  static PyObject* const object = PyCapsule_New(static_cast<void*>(&array_type), "hole", nullptr);
  return object;
}

/// The end of this thread's stack, which is kept for the innermost call and for unwinding.
class StackReserve {
 public:
  StackReserve() {
    constexpr size_t kMaxBytes = size_t{256} << 10;
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    void* lowest = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    start_ = reinterpret_cast<uintptr_t>(lowest);
    bytes_ = std::min(kMaxBytes, size / 4);
  }

  bool holds(const void* frame) const {
    return reinterpret_cast<uintptr_t>(frame) - start_ < bytes_;
  }

 private:
  uintptr_t start_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Descent::Descent(const char* where) {
  // Python counts levels, and takes each to be as small as its own.
  thread_local const StackReserve reserve;
  if (reserve.holds(__builtin_frame_address(0))) {
    PyErr_Format(PyExc_RecursionError, "maximum recursion depth exceeded%s", where);
    throw nb::python_error();
  }
  if (Py_EnterRecursiveCall(where) != 0) throw nb::python_error();
}

std::vector<array> arrays_in(nb::handle tree) {
  std::vector<array> arrays;
  walk(tree.ptr(), [&](PyObject* part) {
    if (is_array(part)) arrays.push_back(value_of(part));
  });
  return arrays;
}

void for_each_part(nb::handle tree, const std::function<void(nb::handle)>& visit) {
  walk(tree.ptr(), visit);
}

nb::object map_leaves(nb::handle tree, DictClass dicts,
                      const std::function<nb::object(nb::handle)>& replace) {
  if (PyDict_Check(tree.ptr())) {
    const Descent descent;
    const bool is_plain = dicts == DictClass::plain || PyDict_CheckExact(tree.ptr());
    // A copy of a dict shares its order, unless the class has its own.
    if (is_plain && Py_TYPE(tree.ptr())->tp_iter == PyDict_Type.tp_iter) {
      nb::object copy = owned(PyDict_Copy(tree.ptr()));
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      for (Py_ssize_t position = 0; PyDict_Next(copy.ptr(), &position, &key, &value) != 0;) {
        if (PyDict_SetItem(copy.ptr(), key, map_leaves(value, dicts, replace).ptr()) != 0)
          throw nb::python_error();
      }
      return copy;
    }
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
  return tuple_like(tree, mapped);
}

nb::object tuple_like(nb::handle like, const nb::list& items) {
  if (PyTuple_CheckExact(like.ptr())) return nb::tuple(items);
  return call_support("tuple_like", nb::make_tuple(like, items));
}

nb::object skeleton_of(nb::handle tree) {
  return map_leaves(tree, DictClass::kept,
                    [](nb::handle leaf) { return nb::borrow(is_array(leaf) ? hole() : leaf); });
}

bool is_place_of_array(nb::handle leaf) { return leaf.is(hole()) || is_array(leaf); }

nb::object refilled(nb::handle tree, std::span<const array> arrays, DictClass dicts) {
  size_t next = 0;
  return map_leaves(tree, dicts, [&](nb::handle leaf) {
    if (!is_place_of_array(leaf)) return nb::borrow(leaf);
    if (next == arrays.size()) fail<std::runtime_error>("tree", "It grew while it was being read.");
    return wrap(arrays[next++]);
  });
}

}  // namespace mlx_like::python
