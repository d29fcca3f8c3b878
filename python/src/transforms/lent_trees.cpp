#include "python/src/transforms/lent_trees.h"

#include "python/src/binding/array_object.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {

LentTrees::LentTrees(nb::handle originals, nb::handle copies) { add(originals, copies); }

void LentTrees::add(nb::handle original, nb::handle copy) {
  const auto remember = [&](nb::object earlier) {
    position_of_copy_.add(copy.ptr(), parts_.size());
    parts_.push_back({nb::borrow(original), nb::borrow(copy), std::move(earlier)});
  };
  if (is_array(copy)) return remember(wrap(value_of(copy)));
  const Descent descent;
  if (PyDict_Check(copy.ptr())) {
    const nb::dict items = nb::steal<nb::dict>(owned(PyDict_Copy(copy.ptr())).release());
    remember(items);
    for (const auto [key, item] : items) add(nb::object(original[key]), item);
  } else if (is_list_or_tuple(copy)) {
    const nb::tuple items(copy);
    remember(items);
    for (size_t i = 0; i < items.size(); ++i) add(nb::object(original[i]), items[i]);
  }
}

void LentTrees::write_back() const {
  for (const Part& part : parts_) {
    if (PyList_Check(part.copy.ptr())) write_back_list(part);
    if (PyDict_Check(part.copy.ptr())) write_back_dict(part);
  }
}

void LentTrees::write_back_list(const Part& part) const {
  const nb::tuple items(part.copy);
  const auto earlier = nb::borrow<nb::tuple>(part.earlier);
  if (items.size() == earlier.size()) {
    for (size_t i = 0; i < items.size(); ++i) {
      if (!is_untouched(items[i], earlier[i])) part.original[i] = original_of(items[i]);
    }
    return;
  }
  nb::list restored;
  for (const nb::handle item : items) restored.append(original_of(item));
  if (PySequence_SetSlice(part.original.ptr(), 0, PY_SSIZE_T_MAX, restored.ptr()) != 0) {
    throw nb::python_error();
  }
}

bool LentTrees::is_dict_untouched(const Part& part) const {
  if (PyDict_GET_SIZE(part.copy.ptr()) != PyDict_GET_SIZE(part.earlier.ptr())) return false;
  PyObject *key = nullptr, *item = nullptr, *earlier_key = nullptr, *earlier = nullptr;
  for (Py_ssize_t now = 0, then = 0; PyDict_Next(part.copy.ptr(), &now, &key, &item) != 0;) {
    PyDict_Next(part.earlier.ptr(), &then, &earlier_key, &earlier);
    if (key != earlier_key || !is_untouched(item, earlier)) return false;
  }
  return true;
}

void LentTrees::write_back_dict(const Part& part) const {
  if (is_dict_untouched(part)) return;
  const auto items = nb::steal<nb::dict>(owned(PyDict_Copy(part.copy.ptr())).release());
  const auto earlier = nb::borrow<nb::dict>(part.earlier);
  for (const auto [key, item] : earlier) {
    if (!items.contains(key) && PyDict_Contains(part.original.ptr(), key.ptr()) == 1) {
      nb::del(part.original[key]);
    }
  }
  for (const auto [key, item] : items) {
    if (!is_untouched(item, PyDict_GetItem(earlier.ptr(), key.ptr()))) {
      part.original[key] = original_of(item);
    }
  }
}

nb::handle LentTrees::original_of(nb::handle item) const {
  const size_t* position = position_of_copy_.find(item.ptr());
  if (position == nullptr) return item;
  const Part& part = parts_[*position];
  const bool was_rebound =
      is_array(item) && value_of(item).node().get() != value_of(part.earlier).node().get();
  return was_rebound ? item : nb::handle(part.original);
}

bool LentTrees::is_untouched(nb::handle item, nb::handle earlier) const {
  return item.is(earlier) && !original_of(item).is(item);
}

}  // namespace mlx_like::python
