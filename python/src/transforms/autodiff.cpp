#include <algorithm>

#include "mlx_like/base/integers.h"
#include "mlx_like/transforms/autodiff.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"
#include "python/src/runtime/streams.h"
#include "python/src/transforms/lent_trees.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {
namespace {

using Arrays = std::vector<array>;

using Product = std::pair<Arrays, Arrays> (*)(const Function&, const Arrays&, const Arrays&);

/// `vjp` or `jvp`.
template <Product kProduct>
nb::object jacobian_product(Argument function, const Arrays& primals, const Arrays& vectors) {
  if (PyCallable_Check(function.object) == 0) function.reject("callable");
  current_stream();
  const Function recorded = [&](const Arrays& inputs) {
    const nb::object result = call_python(function.object, nb::tuple(to_python(inputs)));
    const Argument outputs{result.ptr(), function.op, "fun(...)"};
    return is_array(result) ? Arrays{value_of(result)} : outputs.as<Arrays>();
  };
  auto [outputs, products] = kProduct(recorded, primals, vectors);
  return nb::make_tuple(to_python(std::move(outputs)), to_python(std::move(products)));
}

/// What `grad` and `value_and_grad` return.
struct Gradient : Transformed {
  using Transformed::Transformed;

  bool has_value = false;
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
    return trees;
  }

  /// A copy keeps its form even if the function changes the caller's containers.
  nb::list checked_copy(const nb::list& trees) const {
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

  nb::object call(const Call& call) override {
    current_stream();
    const nb::tuple args = call.positional();
    const nb::dict kwargs = call.keywords();
    const nb::list given = chosen(args, kwargs);
    const nb::list trees = checked_copy(given);
    const Arrays primals = arrays_in(trees);
    std::vector<int> all = consecutive(primals.size());

    nb::object result;
    const Function recorded = [&](const Arrays& tracers) {
      const nb::object traced = refilled(trees, tracers);
      const LentTrees lent(given, traced);
      result = call_with(traced, args, kwargs);
      lent.write_back();
      check_result(result);
      return arrays_in(result);
    };
    const auto [outputs, gradients] = value_and_grad(recorded, all)(primals);
    nb::object arrangement = arranged(refilled(trees, gradients, DictClass::plain));
    if (!has_value) return arrangement;
    return nb::make_tuple(refilled(result, outputs), arrangement);
  }
};

template <bool kHasValue>
nb::object make_gradient(Argument function, std::optional<std::vector<int>> argnums,
                         Argument argnames) {
  auto owner = std::make_unique<Gradient>(function);
  Gradient& gradient = *owner;
  gradient.has_value = kHasValue;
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
  return to_callable(std::move(owner));
}

}  // namespace

void bind_transforms(nb::module_& m) {
  def(m, "vjp(fun: Callable[..., Any], primals, cotangents) -> tuple[list[array], list[array]]",
      "The outputs of `fun(*primals)`, and the product of the cotangents with its Jacobian.\n\n"
      "There is one cotangent for each output, and one product for each primal.",
      jacobian_product<vjp>);
  def(m, "jvp(fun: Callable[..., Any], primals, tangents) -> tuple[list[array], list[array]]",
      "The outputs of `fun(*primals)`, and the product of its Jacobian with the tangents.\n\n"
      "There is one tangent for each primal, and one product for each output.",
      jacobian_product<jvp>);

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
