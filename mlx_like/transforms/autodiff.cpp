#include "mlx_like/transforms/autodiff.h"

#include <numeric>
#include <optional>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/transforms/subgraph.h"
#include "mlx_like/transforms/vjp_rules.h"

namespace mlx_like {
namespace {

using Arrays = std::vector<array>;

/// One sweep from a graph's outputs back to its sources.
class Backward {
 public:
  Backward(const Trace& trace, std::span<const NodeRef> outputs, std::span<const NodeRef> sources,
           std::span<const NodeRef> constants = {})
      : trace_(trace),
        subgraph_(trace, outputs, sources, constants, is_differentiable),
        sums_(subgraph_.nodes().size()) {}

  void accumulate(const NodeRef& node, const array& cotangent) {
    const uint32_t position = subgraph_.position(node);
    if (position == Subgraph::kAbsent) return;
    std::optional<array>& sum = sums_[position];
    sum = sum ? add(*sum, cotangent) : cotangent;
  }

  void run() {
    // Rules are written for the default stream, so that is made the differentiated node's.
    std::optional<StreamContext> context;
    Stream current;
    for (size_t position = sums_.size(); position-- > subgraph_.source_count();) {
      const std::optional<array> g = std::exchange(sums_[position], std::nullopt);
      if (!g) continue;
      Node* node = subgraph_.nodes()[position];
      // An alias computes nothing, and a tracer's stream is not of the user's choosing.
      if (node->primitive->kind != Primitive::Kind::alias && node->stream != current) {
        current = node->stream;
        context.emplace(current);
      }
      pass_back(array(NodeRef(node)), *g);
    }
  }

  /// A source's cotangent, the first time that it is asked for.
  std::optional<array> take(const NodeRef& source) {
    const uint32_t position = subgraph_.position(source);
    if (position == Subgraph::kAbsent) return std::nullopt;
    return std::exchange(sums_[position], std::nullopt);
  }

 private:
  void pass_back(const array& y, const array& g) {
    const Node& node = *y.node();
    const uint32_t first = subgraph_.position(node.inputs[0]);
    if (first != Subgraph::kAbsent && sums_[first]) {
      if (std::optional<array> sum = add_to_part(y, g, *sums_[first])) {
        sums_[first] = std::move(sum);
        return;
      }
    }
    std::vector<bool> wanted;
    for (const NodeRef& input : node.inputs) {
      wanted.push_back(input->dtype != bool_ && subgraph_.position(input) != Subgraph::kAbsent);
    }
    const bool is_call = node.primitive->kind == Primitive::Kind::call;
    const Cotangents parts =
        is_call ? through_call(node, g, wanted) : input_cotangents(y, g, wanted);
    for (size_t i = 0; i < parts.size(); ++i) {
      if (const std::optional<array>& part = parts[i]) accumulate(node.inputs[i], *part);
    }
  }

  /// Recurses only as deep as calls nest.
  Cotangents through_call(const Node& call, const array& g, const std::vector<bool>& wanted) const {
    Inputs sources;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) sources.push_back(call.inputs[i]);
    }
    const NodeRef body = expand_call(call, call.inputs);
    Backward inner(trace_, {&body, 1}, sources, call.inputs);
    inner.accumulate(body, g);
    inner.run();
    Cotangents parts;
    for (const NodeRef& input : call.inputs) parts.push_back(inner.take(input));
    return parts;
  }

  const Trace& trace_;
  Subgraph subgraph_;
  Cotangents sums_;
};

/// Calls `function` with the arguments at `positions` traced, and passes back what `seeds_for`
/// makes of the outputs: one cotangent for each of the first few.
template <class Seeds>
std::pair<Arrays, Arrays> differentiate(const Function& function, Arrays arguments,
                                        const std::vector<size_t>& positions,
                                        const Seeds& seeds_for) {
  // It lasts through the sweep, during which no other thread may drop the inputs that are read.
  const Trace trace;
  Inputs tracers;
  for (const size_t position : positions) {
    tracers.push_back(trace.tracer(arguments[position].node()));
    arguments[position] = array(tracers.back());
  }
  Arrays outputs = function(arguments);
  const Arrays seeds = seeds_for(outputs);

  Inputs roots;
  for (size_t i = 0; i < seeds.size(); ++i) roots.push_back(outputs[i].node());
  Backward backward(trace, roots, tracers);
  for (size_t i = 0; i < seeds.size(); ++i) {
    backward.accumulate(roots[i], astype(seeds[i], outputs[i].dtype()));
  }
  backward.run();

  Arrays gradients;
  for (const NodeRef& tracer : tracers) {
    const std::optional<array> gradient = backward.take(tracer);
    gradients.push_back(gradient ? *gradient : zeros_like(array(tracer)));
  }
  return {std::move(outputs), std::move(gradients)};
}

std::vector<size_t> checked_positions(std::string_view op, const std::vector<int>& argnums,
                                      size_t argument_count) {
  if (argnums.empty()) fail(op, "At least one argument must be named in argnums.");
  const int count = static_cast<int>(argument_count);
  std::vector<size_t> positions;
  std::vector<bool> named(argument_count);
  for (const int argnum : argnums) {
    if (argnum < -count || argnum >= count) {
      fail(op, "Argument ", argnum, " is out of range for a call with ", count, " arguments.");
    }
    positions.push_back(argnum < 0 ? argnum + count : argnum);
    if (named[positions.back()]) fail(op, "Argument ", argnum, " is named twice.");
    named[positions.back()] = true;
  }
  return positions;
}

ValueAndGradFunction with_gradients(std::string_view op, Function function,
                                    std::vector<int> argnums) {
  return [op, function = std::move(function),
          argnums = std::move(argnums)](const Arrays& arguments) {
    return differentiate(function, arguments, checked_positions(op, argnums, arguments.size()),
                         [op](const Arrays& outputs) {
                           if (outputs.empty())
                             fail(op, "The function must return a scalar, but returned nothing.");
                           if (outputs[0].ndim() != 0) {
                             fail(op, "The function must return a scalar, but returned shape ",
                                  outputs[0].shape(), ".");
                           }
                           return Arrays{array(1, outputs[0].dtype())};
                         });
  };
}

Function on_vectors(UnaryFunction function) {
  return [function = std::move(function)](const Arrays& arguments) {
    return Arrays{function(arguments[0])};
  };
}

}  // namespace

std::pair<Arrays, Arrays> vjp(const Function& function, const Arrays& primals,
                              const Arrays& cotangents) {
  std::vector<size_t> positions(primals.size());
  std::iota(positions.begin(), positions.end(), 0);
  return differentiate(function, primals, positions, [&](const Arrays& outputs) {
    if (outputs.size() != cotangents.size()) {
      fail("vjp", "The function has ", outputs.size(), " outputs, but there are ",
           cotangents.size(), " cotangents.");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].shape() == cotangents[i].shape()) continue;
      fail("vjp", "Output ", i, " has shape ", outputs[i].shape(), ", but its cotangent has shape ",
           cotangents[i].shape(), ".");
    }
    return cotangents;
  });
}

std::pair<array, array> vjp(const UnaryFunction& function, const array& primal,
                            const array& cotangent) {
  const auto [outputs, products] = vjp(on_vectors(function), Arrays{primal}, Arrays{cotangent});
  return {outputs[0], products[0]};
}

ValueAndGradFunction value_and_grad(Function function, std::vector<int> argnums) {
  return with_gradients("value_and_grad", std::move(function), std::move(argnums));
}

ValueAndGradFunction value_and_grad(Function function, int argnum) {
  return value_and_grad(std::move(function), std::vector{argnum});
}

std::function<std::pair<array, array>(const array&)> value_and_grad(UnaryFunction function) {
  return [both = value_and_grad(on_vectors(std::move(function)))](const array& argument) {
    const auto [outputs, gradients] = both({argument});
    return std::pair(outputs[0], gradients[0]);
  };
}

Function grad(ScalarFunction function, std::vector<int> argnums) {
  Function listed = [function = std::move(function)](const Arrays& arguments) {
    return Arrays{function(arguments)};
  };
  return [both = with_gradients("grad", std::move(listed), std::move(argnums))](
             const Arrays& arguments) { return both(arguments).second; };
}

Function grad(ScalarFunction function, int argnum) {
  return grad(std::move(function), std::vector{argnum});
}

UnaryFunction grad(UnaryFunction function) {
  return [both = with_gradients("grad", on_vectors(std::move(function)), {0})](
             const array& argument) { return both({argument}).second[0]; };
}

}  // namespace mlx_like
