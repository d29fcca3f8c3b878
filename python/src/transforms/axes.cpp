#include "python/src/transforms/axes.h"

#include "mlx_like/transforms/vmap.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {
namespace {

void add_for_branch(Argument axis, nb::handle branch, int added, std::vector<int>& axes) {
  if (axis.is_none()) return axes.resize(axes.size() + arrays_in(branch).size(), kUnmapped);
  if (!PyLong_Check(axis.object)) {
    fail(axis.op, "`", axis.name, "` may hold only ints and None, not ", type_name_of(axis.object),
         ".");
  }
  const int given = axis.as<int>();
  for_each_part(branch, [&](nb::handle part) {
    if (part.is_none() || is_list_or_tuple(part) || PyDict_Check(part.ptr())) return;
    if (!is_array(part)) {
      fail(axis.op, "`", axis.name, "` gives an axis to ", type_name_of(part),
           ", but only an array can have one. Give it None.");
    }
    const array& value = as_object(part)->value;
    const int rank = value.ndim() + added;
    if (given < -rank || given >= rank) {
      fail<AxisError>(axis.op, "Axis ", given, " of `", axis.name, "` is out of range for ",
                      added == 0 ? "" : "a batch of ", "shape ", value.shape(), ".");
    }
    axes.push_back(given < 0 ? given + rank : given);
  });
}

void add_axes(Argument prefix, nb::handle tree, int added, std::vector<int>& axes) {
  const bool is_dict = PyDict_Check(prefix.object);
  if (!is_dict && !is_list_or_tuple(prefix.object))
    return add_for_branch(prefix, tree, added, axes);
  const Descent descent;
  const auto require = [&](bool fits) {
    if (fits) return;
    fail(prefix.op, "`", prefix.name, "` has ", nb::repr(prefix.object).c_str(),
         " in the place of a ", type_name_of(tree), " of another form.");
  };
  require((is_dict ? PyDict_Check(tree.ptr()) : is_list_or_tuple(tree)) &&
          nb::len(prefix.object) == nb::len(tree));
  if (!is_dict) {
    const nb::tuple parts(tree);
    const nb::tuple own(nb::handle{prefix.object});
    for (size_t i = 0; i < own.size(); ++i) add_axes(prefix.part(own[i]), parts[i], added, axes);
    return;
  }
  for (const nb::handle item : owned(PyDict_Items(tree.ptr()))) {
    const nb::object own =
        nb::borrow(PyDict_GetItem(prefix.object, PyTuple_GET_ITEM(item.ptr(), 0)));
    require(own.is_valid());
    add_axes(prefix.part(own), PyTuple_GET_ITEM(item.ptr(), 1), added, axes);
  }
}

bool has_one_item(nb::handle tree) { return is_list_or_tuple(tree) && nb::len(tree) == 1; }

}  // namespace

std::vector<int> axes_for(Argument axes, nb::handle tree, int added) {
  // The axes of a lone argument or result may be given with or without a tuple around them.
  if (has_one_item(axes.object) && !has_one_item(tree)) {
    axes = axes.part(PySequence_Fast_GET_ITEM(axes.object, 0));
  }
  std::vector<int> all;
  add_axes(axes, tree, added, all);
  return all;
}

}  // namespace mlx_like::python
