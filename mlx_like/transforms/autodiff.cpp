#include "mlx_like/transforms/autodiff.h"

#include <numeric>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/open_calls.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/transforms/gradients/backward.h"
#include "mlx_like/transforms/gradients/forward.h"

namespace mlx_like {
namespace {

/// Calls `function` with the arguments at `positions` traced, and passes back what `seeds_for`
/// makes of the outputs: one cotangent for each of the first few.
template <class Seeds>
std::pair<Arrays, Arrays> differentiate(const Function& function, Arrays arguments,
                                        const std::vector<size_t>& positions,
                                        const Seeds& seeds_for) {
  // It lasts through the sweep, during which no other thread may drop the inputs that are read.
  const TransformScope trace;
  Inputs tracers;
  for (const size_t position : positions) {
    tracers.push_back(trace.tracer(arguments[position].node()));
    arguments[position] = array(tracers.back());
  }
  const OpenCalls open_calls;
  Arrays outputs = function(arguments);
  const Arrays seeds = seeds_for(outputs);

  Inputs roots;
  Tangents cotangents;
  for (size_t i = 0; i < seeds.size(); ++i) {
    roots.push_back(outputs[i].node());
    cotangents.emplace_back(astype(seeds[i], outputs[i].dtype()));
  }
  const Tangents gradients = sweep_backward(trace, roots, cotangents, tracers);
  return {std::move(outputs), or_zeros(gradients, {tracers.begin(), tracers.end()})};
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

std::pair<Arrays, Arrays> jvp(const Function& function, const Arrays& primals,
                              const Arrays& tangents) {
  if (primals.size() != tangents.size()) {
    fail("jvp", "There are ", primals.size(), " primals, but ", tangents.size(), " tangents.");
  }
  const TransformScope trace;
  Inputs tracers;
  Tangents seeds;
  for (size_t i = 0; i < primals.size(); ++i) {
    if (primals[i].shape() != tangents[i].shape()) {
      fail("jvp", "Primal ", i, " has shape ", primals[i].shape(), ", but its tangent has shape ",
           tangents[i].shape(), ".");
    }
    tracers.push_back(trace.tracer(primals[i].node()));
    seeds.emplace_back(astype(tangents[i], primals[i].dtype()));
  }
  const Arrays outputs = function({tracers.begin(), tracers.end()});
  return {outputs, or_zeros(sweep_forward(trace, tracers, seeds, nodes_of(outputs)), outputs)};
}

std::pair<array, array> jvp(const UnaryFunction& function, const array& primal,
                            const array& tangent) {
  const auto [outputs, products] = jvp(on_vectors(function), Arrays{primal}, Arrays{tangent});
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
