#include "python/src/transforms/argument_key.h"

#include <bit>
#include <cstring>

#include "python/src/binding/array_object.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {

CallKey::CallKey(const Call& call, bool is_method) : is_checked_(true) {
  if (is_method && call.positional_count > 0) self_ = call.values[0];
  add_call(call);
}

CallKey::CallKey(nb::handle state) {
  if (!state.is_none()) add(state.ptr(), Place::state);
}

void CallKey::append(const CallKey& other) {
  constants.append(other.constants.begin(), other.constants.end());
  arrays.append(other.arrays.begin(), other.arrays.end());
}

void CallKey::add_call(const Call& call) {
  constants.push_back(call.positional_count);
  for (size_t i = 0; i < call.positional_count; ++i) add(call.values[i], Place::argument);
  if (call.names == nullptr) return;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(call.names); ++i) {
    add_text(PyTuple_GET_ITEM(call.names, i));
    add(call.values[call.positional_count + i], Place::argument);
  }
}

void CallKey::add(PyObject* tree, Place place) {
  if (place != Place::attribute && is_array(tree)) {
    constants.push_back(0);
    arrays.push_back(value_of(tree).node());
    return;
  }
  add_type(Py_TYPE(tree));
  if (is_list_or_tuple(tree)) {
    const Descent descent;
    constants.push_back(PySequence_Fast_GET_SIZE(tree));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(tree); ++i) {
      add(PySequence_Fast_GET_ITEM(tree, i), place);
    }
  } else if (place == Place::attribute ? PyDict_CheckExact(tree) : PyDict_Check(tree)) {
    add_dict(tree, place);
  } else if (place == Place::attribute && PyAnySet_CheckExact(tree)) {
    add_set(tree);
  } else if (!add_constant(tree)) {
    if (is_checked_ && place == Place::argument && !self_.is(tree)) {
      fail("compile", "An argument may hold arrays, numbers, strings and None, in lists, tuples ",
           "and dicts, but one holds ", type_name_of(tree), ". Let the function capture it.");
    }
    add_address(tree);
  }
}

bool CallKey::add_constant(PyObject* object) {
  if (PyLong_Check(object)) {
    int overflow = 0;
    constants.push_back(PyLong_AsLongLongAndOverflow(object, &overflow));
    constants.push_back(overflow);
    if (overflow != 0) add_text(owned(PyNumber_ToBase(object, 16)).ptr());
  } else if (PyFloat_Check(object)) {
    constants.push_back(std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(object)));
  } else if (PyUnicode_Check(object)) {
    add_text(object);
  } else {
    return object == Py_None;
  }
  return true;
}

void CallKey::add_text(PyObject* text) {
  const auto bytes = static_cast<size_t>(PyUnicode_GET_LENGTH(text)) * PyUnicode_KIND(text);
  constants.push_back(bytes << 3 | PyUnicode_KIND(text));
  const size_t first = constants.size();
  constants.resize(first + (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t), 0);
  std::memcpy(constants.data() + first, PyUnicode_DATA(text), bytes);
}

void CallKey::add_dict(PyObject* dict, Place place) {
  const Descent descent;
  constants.push_back(PyDict_GET_SIZE(dict));
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
    add(key, Place::attribute);
    add(value, place);
  }
  // A module's settings, such as whether it is training, are attributes.
  if (Py_TYPE(dict)->tp_dictoffset != 0) {
    add_dict(owned(PyObject_GenericGetDict(dict, nullptr)).ptr(), Place::attribute);
  }
}

void CallKey::add_set(PyObject* set) {
  const Descent descent;
  constants.push_back(PySet_GET_SIZE(set));
  if (PySet_GET_SIZE(set) == 0) return;
  for (const nb::handle item : nb::handle(set)) add(item.ptr(), Place::attribute);
}

void CallKey::add_type(PyTypeObject* type) {
  if (PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0)
    return add_address(reinterpret_cast<PyObject*>(type));
  constants.push_back(reinterpret_cast<uintptr_t>(type));
}

void CallKey::add_address(PyObject* object) {
  constants.push_back(reinterpret_cast<uintptr_t>(object));
  held.push_back(nb::borrow(object));
}

}  // namespace mlx_like::python
