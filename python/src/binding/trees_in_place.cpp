#include "python/src/binding/trees_in_place.h"

#include "mlx_like/base/address_map.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {

TreeUpdate::TreeUpdate(nb::handle tree, std::span<const array> arrays) : remaining_(arrays) {
  changes_.reserve(arrays.size());
  update(tree, /*can_be_replaced=*/false);
}

// What is replaced stays in `changes_`, so no destructor runs that could change the containers.
nb::object TreeUpdate::update(nb::handle tree, bool can_be_replaced) {
  if (is_array(tree) && !remaining_.empty()) {
    const array& value = remaining_.front();
    remaining_ = remaining_.subspan(1);
    if (can_be_replaced) return wrap(value);
    changes_.push_back({nb::borrow(tree), {}, wrap(value_of(tree))});
    has_rebound_ = true;
    rebind(tree, value);
    return {};
  }
  const Descent descent;
  if (PyTuple_Check(tree.ptr())) return update_tuple(tree, can_be_replaced);
  if (PyList_Check(tree.ptr())) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(tree.ptr()); ++i) {
      const nb::object item = nb::borrow(PyList_GET_ITEM(tree.ptr(), i));
      nb::object replacement = update(item, /*can_be_replaced=*/true);
      if (!replacement) continue;
      changes_.push_back({nb::borrow(tree), nb::int_(i), item});
      if (PyList_SetItem(tree.ptr(), i, replacement.release().ptr()) != 0) throw nb::python_error();
    }
  } else if (PyDict_Check(tree.ptr())) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(tree.ptr(), &position, &key, &value) != 0;) {
      Change change{nb::borrow(tree), nb::borrow(key), nb::borrow(value)};
      const nb::object replacement = update(value, /*can_be_replaced=*/true);
      if (!replacement) continue;
      if (PyDict_SetItem(tree.ptr(), key, replacement.ptr()) != 0) throw nb::python_error();
      changes_.push_back(std::move(change));
    }
  }
  return {};
}

nb::object TreeUpdate::update_tuple(nb::handle tuple, bool can_be_replaced) {
  nb::list items;
  bool is_changed = false;
  for (const nb::handle item : nb::borrow<nb::tuple>(tuple)) {
    const nb::object replacement = update(item, can_be_replaced);
    is_changed |= replacement.is_valid();
    items.append(replacement ? nb::handle(replacement) : item);
  }
  return is_changed ? tuple_like(tuple, items) : nb::object();
}

void TreeUpdate::undo_outside(nb::handle kept) {
  AddressMap<bool> parts;
  for_each_part(kept, [&](nb::handle part) {
    if (PyDict_Check(part.ptr()) || PyList_Check(part.ptr()) || (has_rebound_ && is_array(part)))
      parts.add(part.ptr());
  });
  for (size_t i = changes_.size(); i-- > 0;) {
    if (parts.find(changes_[i].holder.ptr()) == nullptr) restore(changes_[i]);
  }
}

void TreeUpdate::restore(const Change& change) {
  PyObject* holder = change.holder.ptr();
  if (is_array(holder)) {
    rebind(holder, value_of(change.earlier));
  } else if (PyList_Check(holder)) {
    const Py_ssize_t index = PyLong_AsSsize_t(change.key.ptr());
    if (index >= PyList_GET_SIZE(holder)) return;
    PyList_SetItem(holder, index, Py_NewRef(change.earlier.ptr()));
  } else if (PyDict_Contains(holder, change.key.ptr()) == 1) {
    if (PyDict_SetItem(holder, change.key.ptr(), change.earlier.ptr()) != 0)
      throw nb::python_error();
  }
}

}  // namespace mlx_like::python
