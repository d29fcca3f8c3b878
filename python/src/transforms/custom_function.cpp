// `custom_function`. A rule sees trees, and a lone argument without a tuple around it.
#include <algorithm>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/transforms/batching/user_rules.h"
#include "mlx_like/transforms/sweep/custom_rules.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/graph_callback.h"
#include "python/src/binding/trees.h"
#include "python/src/runtime/streams.h"
#include "python/src/transforms/axes.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {
namespace {

constexpr const char* kOp = "custom_function";

std::vector<nb::handle> leaves_of(nb::handle tree) {
  std::vector<nb::handle> leaves;
  for_each_part(tree, [&](nb::handle part) {
    if (!is_list_or_tuple(part) && !PyDict_Check(part.ptr())) leaves.push_back(part);
  });
  return leaves;
}

/// What a rule gives for the arrays of a skeleton. It may give None for zero, and may leave out the
/// leaves that are no arrays.
Tangents tangents_in(const char* transform, nb::handle result, nb::handle skeleton) {
  const std::vector<nb::handle> places = leaves_of(skeleton);
  const std::vector<nb::handle> leaves = leaves_of(result);
  Tangents tangents;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves.size() == places.size() && !is_place_of_array(places[i])) continue;
    if (!leaves[i].is_none() && !is_array(leaves[i])) {
      fail(kOp, "The ", transform, " rule may give arrays and None, not ", type_name_of(leaves[i]),
           ".");
    }
    tangents.push_back(leaves[i].is_none() ? std::nullopt : std::optional(value_of(leaves[i])));
  }
  return tangents;
}

/// One rule for one call. Only transforms that Python has called run it, so it has the GIL.
class BoundRule {
 public:
  BoundRule(GraphCallback rule, GraphCallback arguments, GraphCallback result,
            size_t positional_arrays)
      : rule_(std::move(rule)),
        arguments_(std::move(arguments)),
        result_(std::move(result)),
        positional_arrays_(positional_arrays) {}

  Tangents vjp(const Arrays& inputs, const Arrays& outputs, const Tangents& cotangents,
               const std::vector<bool>& wanted) const {
    const nb::object given = call(inputs, {refilled(result_.get(), or_zeros(cotangents, outputs)),
                                           refilled(result_.get(), outputs)});
    Tangents parts = tangents_in("vjp", given, positional());
    // Arrays at the end that are not differentiated need no cotangent.
    while (parts.size() < wanted.size() && !wanted[parts.size()]) parts.emplace_back();
    for (size_t i = 0; i < std::min(parts.size(), wanted.size()); ++i) {
      if (!wanted[i]) parts[i].reset();
    }
    return checked_tangents("vjp", std::move(parts), inputs);
  }

  Tangents jvp(const Arrays& inputs, const Arrays& outputs, const Tangents& tangents) const {
    const nb::object tree = for_each_input("jvp", inputs.size(), [&](size_t i) {
      const std::optional<array>& tangent = tangents[i];
      return tangent ? wrap(*tangent) : nb::object(nb::none());
    });
    return checked_tangents("jvp", tangents_in("jvp", call(inputs, {tree}), result_.get()),
                            outputs);
  }

  Arrays vmap(const Arrays& inputs, const std::vector<bool>& mapped, int64_t size) const {
    const nb::object axes = for_each_input("vmap", inputs.size(), [&](size_t i) {
      return mapped[i] ? nb::object(nb::int_(0)) : nb::object(nb::none());
    });
    const nb::object given = call(inputs, {axes});
    if (!is_list_or_tuple(given) || nb::len(given) != 2) {
      fail(kOp, "The vmap rule must return a pair of its outputs and their mapped axes.");
    }
    const nb::object outputs = given[0];
    const nb::object out_axes = given[1];
    return with_batch_in_front(arrays_in(outputs),
                               axes_for({out_axes.ptr(), kOp, "out_axes"}, outputs), size);
  }

 private:
  static nb::object alone_or_all(nb::handle tuple) {
    return nb::len(tuple) == 1 ? nb::object(tuple[0]) : nb::borrow(tuple);
  }

  nb::handle positional() const { return PyTuple_GET_ITEM(arguments_.get().ptr(), 0); }

  nb::object call(const Arrays& inputs, std::initializer_list<nb::object> others) const {
    const nb::object tree = refilled(arguments_.get(), inputs);
    nb::list arguments;
    arguments.append(alone_or_all(PyTuple_GET_ITEM(tree.ptr(), 0)));
    for (const nb::object& other : others) arguments.append(other);
    return call_python(rule_.get(), nb::tuple(arguments), PyTuple_GET_ITEM(tree.ptr(), 1));
  }

  /// A tree like the positional arguments, with `value_for` each array and None for other leaves.
  nb::object for_each_input(const char* transform, size_t count,
                            const std::function<nb::object(size_t)>& value_for) const {
    for (size_t i = positional_arrays_; i < count; ++i) {
      if (value_for(i).is_none()) continue;
      fail(kOp, transform, " reaches an array that is passed by keyword. Pass it by position.");
    }
    size_t next = 0;
    return alone_or_all(map_leaves(positional(), DictClass::plain, [&](nb::handle leaf) {
      return is_place_of_array(leaf) ? value_for(next++) : nb::object(nb::none());
    }));
  }

  GraphCallback rule_;
  /// Skeletons, which keep the leaves that are no arrays, such as a method's `self`.
  GraphCallback arguments_;
  GraphCallback result_;
  size_t positional_arrays_;
};

struct CustomFunction : Transformed {
  using Transformed::Transformed;

  nb::object call(const Call& call) override {
    const nb::tuple arguments = call.tree();
    if (!TransformScope::any_is_active() || (!vjp && !jvp && !vmap))
      return call_with_tree(function, arguments);
    current_stream();
    const Arrays inputs = arrays_in(arguments);
    const size_t positional_arrays = arrays_in(arguments[0]).size();
    const nb::object form = skeleton_of(arguments);
    const nb::object result = call_with_tree(function, refilled(form, inputs));
    const nb::object result_form = skeleton_of(result);

    auto rules = std::make_shared<CustomRules>();
    const auto held = [&](nb::handle object) {
      const GraphCallback callback(object);
      callback.set_holder(rules);
      return callback;
    };
    const auto bound = [&](auto method, const nb::object& rule) {
      return std::bind_front(
          method, BoundRule(held(rule), held(form), held(result_form), positional_arrays));
    };
    if (vjp) rules->vjp = bound(&BoundRule::vjp, vjp);
    if (jvp) rules->jvp = bound(&BoundRule::jvp, jvp);
    if (vmap) rules->vmap = bound(&BoundRule::vmap, vmap);
    return refilled(result_form, with_rules(std::move(rules), inputs, arrays_in(result)));
  }

  int traverse(visitproc visit, void* arg) const override {
    Py_VISIT(vjp.ptr());
    Py_VISIT(jvp.ptr());
    Py_VISIT(vmap.ptr());
    return 0;
  }

  void clear() override {
    for (nb::object* rule : {&vjp, &jvp, &vmap}) std::exchange(*rule, nb::object());
  }

  nb::object vjp;
  nb::object jvp;
  nb::object vmap;
};

int initialise(PyObject* self, PyObject* args, PyObject* kwargs) {
  return guarded([&] {
    const char* names[] = {"f", nullptr};
    PyObject* function = nullptr;
    if (PyArg_ParseTupleAndKeywords(args, kwargs, "O:custom_function", const_cast<char**>(names),
                                    &function) == 0) {
      return -1;
    }
    initialise_callable(self, std::make_unique<CustomFunction>(Argument{function, kOp, "f"}));
    return 0;
  });
}

template <nb::object CustomFunction::*kRule>
nb::object set_rule(Argument self, Argument rule) {
  auto* function = dynamic_cast<CustomFunction*>(transformed_of(self.object));
  if (function == nullptr) self.reject("an initialised custom_function");
  if (PyCallable_Check(rule.object) == 0) rule.reject("callable");
  function->*kRule = nb::borrow(rule.object);
  return nb::borrow(self.object);
}

}  // namespace

void bind_custom_function(nb::module_& m) {
  const nb::handle type = make_callable_class(
      "mlx_like.core.custom_function",
      "A function that can be given its own rules for the transforms.\n\n"
      "A transform that has no rule sees through it. A rule gets the positional arguments as one\n"
      "tuple, or a lone one by itself, and the keywords as they are. To a rule, whatever the\n"
      "function captures is constant.",
      initialise);
  m.attr("custom_function") = type;
  def(type, "vjp(self, /, f: Callable[..., Any]) -> custom_function",
      "Sets the rule `f(primals, cotangents, outputs)`, which gives the primals' cotangents.",
      set_rule<&CustomFunction::vjp>);
  def(type, "jvp(self, /, f: Callable[..., Any]) -> custom_function",
      "Sets the rule `f(primals, tangents)`, which gives the outputs' tangents.\n\n"
      "A primal that is not differentiated has the tangent None.",
      set_rule<&CustomFunction::jvp>);
  def(type, "vmap(self, /, f: Callable[..., Any]) -> custom_function",
      "Sets the rule `f(inputs, axes)`, which gives the outputs and their mapped axes.\n\n"
      "An array that is not mapped has the axis None.",
      set_rule<&CustomFunction::vmap>);
}

}  // namespace mlx_like::python
