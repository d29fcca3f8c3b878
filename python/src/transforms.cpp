#include <algorithm>
#include <numeric>

#include "mlx_like/transforms/autodiff.h"
#include "python/src/function.h"
#include "python/src/gil.h"
#include "python/src/module.h"
#include "python/src/slots.h"
#include "python/src/trees.h"

namespace mlx_like::python {
namespace {

using Arrays = std::vector<array>;

/// The tree with these arrays, in order, in place of its own.
nb::object refilled(nb::handle tree, const Arrays& arrays, DictClass dicts) {
  size_t next = 0;
  return map_leaves(tree, dicts, [&](nb::handle leaf) {
    return is_array(leaf) ? wrap(arrays.at(next++)) : nb::borrow(leaf);
  });
}

void check_callable(Argument function) {
  if (PyCallable_Check(function.object) == 0) function.reject("callable");
}

nb::object vector_jacobian_product(Argument function, const Arrays& primals,
                                   const Arrays& cotangents) {
  check_callable(function);
  const Function recorded = [&](const Arrays& inputs) {
    const nb::object result = call_python(function.object, nb::tuple(to_python(inputs)));
    const Argument outputs{result.ptr(), "vjp", "fun(...)"};
    return is_array(result) ? Arrays{value_of(result)} : outputs.as<Arrays>();
  };
  auto [outputs, products] = vjp(recorded, primals, cotangents);
  return nb::make_tuple(to_python(std::move(outputs)), to_python(std::move(products)));
}

/// What `grad` and `value_and_grad` return.
struct Gradient {
  nb::object function;
  bool has_value;
  /// Ascending.
  std::vector<int> positions;
  std::vector<std::string> names;

  const char* op() const { return has_value ? "value_and_grad" : "grad"; }

  /// The trees to differentiate with respect to: the positional ones, then the named ones.
  nb::list chosen(const nb::tuple& args, const nb::dict& kwargs) const {
    nb::list trees;
    for (const size_t position : positions) {
      if (position >= args.size()) {
        fail(op(), "`argnums` names argument ", position, ", but the call passes only ",
             args.size(), " by position.");
      }
      trees.append(args[position]);
    }
    for (const std::string& name : names) {
      if (!kwargs.contains(name.c_str())) {
        fail(op(), "`argnames` names `", name, "`, but the call has no such keyword.");
      }
      trees.append(kwargs[name.c_str()]);
    }
    // A copy keeps its form even if the function changes the caller's containers.
    return nb::borrow<nb::list>(map_leaves(trees, DictClass::kept, [this](nb::handle leaf) {
      if (!is_array(leaf)) {
        fail(op(), "A differentiated argument may hold only arrays, but one holds ",
             type_name_of(leaf), ".");
      }
      return wrap(value_of(leaf));
    }));
  }

  nb::object call_with(nb::handle trees, const nb::tuple& args, const nb::dict& kwargs) const {
    nb::list positional(args);
    const nb::object keywords = owned(PyDict_Copy(kwargs.ptr()));
    size_t next = 0;
    for (const int position : positions) positional[position] = trees[next++];
    for (const std::string& name : names) keywords[name.c_str()] = trees[next++];
    return call_python(function, nb::tuple(positional), keywords);
  }

  void check_result(nb::handle result) const {
    const bool has_extras = has_value && is_list_or_tuple(result) && nb::len(result) > 0;
    const nb::object loss = has_extras ? nb::object(result[0]) : nb::borrow(result);
    if (!is_array(loss)) {
      fail(op(), "The function must return a scalar array",
           has_value ? ", alone or first in a tuple" : "", ", not ", type_name_of(loss), ".");
    }
    if (const Shape& shape = as_object(loss)->value.shape(); !shape.empty()) {
      fail(op(), "The function must return a scalar, but returned the shape ", shape, ".");
    }
  }

  /// One tree, or a tuple of several. With names it is paired with a dict of theirs.
  nb::object arranged(nb::handle trees) const {
    nb::list positional;
    nb::dict named;
    size_t next = 0;
    while (next < positions.size()) positional.append(trees[next++]);
    for (const std::string& name : names) named[name.c_str()] = trees[next++];
    nb::object first = nb::none();
    if (positions.size() == 1) first = positional[0];
    if (positions.size() > 1) first = nb::tuple(positional);
    return names.empty() ? first : nb::make_tuple(first, named);
  }

  nb::object operator()(const nb::tuple& args, const nb::dict& kwargs) const {
    const nb::list trees = chosen(args, kwargs);
    const Arrays primals = arrays_in(trees);
    std::vector<int> all(primals.size());
    std::iota(all.begin(), all.end(), 0);

    nb::object result;
    const Function recorded = [&](const Arrays& tracers) {
      result = call_with(refilled(trees, tracers, DictClass::kept), args, kwargs);
      check_result(result);
      return arrays_in(result);
    };
    const auto [outputs, gradients] = value_and_grad(recorded, all)(primals);
    nb::object arrangement = arranged(refilled(trees, gradients, DictClass::plain));
    if (!has_value) return arrangement;
    return nb::make_tuple(refilled(result, outputs, DictClass::kept), arrangement);
  }
};

template <bool kHasValue>
Gradient make_gradient(Argument function, std::optional<std::vector<int>> argnums,
                       Argument argnames) {
  check_callable(function);
  Gradient gradient{nb::borrow(function.object), kHasValue, {}, {}};
  if (PyUnicode_Check(argnames.object)) {
    gradient.names.push_back(argnames.as<std::string>());
  } else {
    for (const nb::handle name : items_of(argnames, "a str or a sequence of them")) {
      gradient.names.push_back(argnames.part(name).as<std::string>());
    }
  }
  if (argnums) gradient.positions = std::move(*argnums);
  if (!argnums && gradient.names.empty()) gradient.positions.push_back(0);

  std::vector<int>& positions = gradient.positions;
  std::vector<std::string> names = gradient.names;
  std::ranges::sort(positions);
  std::ranges::sort(names);
  if (positions.empty() && names.empty()) fail(function.op, "No argument is chosen.");
  if (!positions.empty() && positions.front() < 0) {
    fail(function.op, "`argnums` counts from the front, so it cannot hold ", positions.front(),
         ".");
  }
  if (std::ranges::adjacent_find(positions) != positions.end() ||
      std::ranges::adjacent_find(names) != names.end()) {
    fail(function.op, "An argument is chosen twice.");
  }
  return gradient;
}

PyObject* call_gradient(PyObject* self, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    const Gradient& gradient = *Argument{self, "grad", "self"}.as<Gradient*>();
    const nb::dict keywords = kwargs == nullptr ? nb::dict() : nb::borrow<nb::dict>(kwargs);
    return gradient(nb::borrow<nb::tuple>(args), keywords).release().ptr();
  });
}

/// Lets the collector free a model that holds the gradient of one of its own methods.
int visit_function(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<Gradient>(self)->function.ptr());
  return 0;
}

}  // namespace

void bind_transforms(nb::module_& m) {
  static const PyType_Slot slots[] = {
      slot(Py_tp_call, call_gradient), slot(Py_tp_traverse, visit_function), {}};
  const nb::class_<Gradient> gradient(m, "_Gradient", "A differentiated function.",
                                      nb::type_slots(slots));

  def(m, "vjp(fun: Callable[..., Any], primals, cotangents) -> tuple[list[array], list[array]]",
      "The outputs of `fun(*primals)`, and the product of the cotangents with its Jacobian.\n\n"
      "There is one cotangent for each output, and one product for each primal.",
      vector_jacobian_product);

  constexpr const char* kParameters =
      "(fun: Callable[..., Any], argnums=None, argnames: str | Sequence[str] = ())";
  def(m, concat("grad", kParameters, " -> Callable[..., Any]"),
      "A function that gives the gradient of `fun`, which returns a scalar array.\n\n"
      "`argnums` and `argnames` choose the arguments, by default the first. Each may be a tree of\n"
      "lists, tuples and dicts of arrays, and its gradient has the same form. Several positions "
      "give\n"
      "a tuple, in ascending order. With names the result is (those gradients, a dict by name).",
      make_gradient<false>);
  def(m, concat("value_and_grad", kParameters, " -> Callable[..., tuple[Any, Any]]"),
      "A function that gives the result of `fun` and, as `grad` does, its gradient.\n\n"
      "The result may be a tuple. Its first item is then the scalar to differentiate.",
      make_gradient<true>);
}

}  // namespace mlx_like::python
