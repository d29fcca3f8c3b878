// Derivatives, in reverse and forward mode.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// The function's outputs at `primals`, and the product of `cotangents`, one for each output and of
/// its shape, with the Jacobian. Each product has its primal's shape and dtype.
std::pair<std::vector<array>, std::vector<array>> vjp(const Function& function,
                                                      const std::vector<array>& primals,
                                                      const std::vector<array>& cotangents);
std::pair<array, array> vjp(const UnaryFunction& function, const array& primal,
                            const array& cotangent);

/// The function's outputs at `primals`, and the product of the Jacobian with `tangents`, one for
/// each primal and of its shape. Each product has its output's shape and dtype.
std::pair<std::vector<array>, std::vector<array>> jvp(const Function& function,
                                                      const std::vector<array>& primals,
                                                      const std::vector<array>& tangents);
std::pair<array, array> jvp(const UnaryFunction& function, const array& primal,
                            const array& tangent);

/// From the arguments to (outputs, gradients).
using ValueAndGradFunction =
    std::function<std::pair<std::vector<array>, std::vector<array>>(const std::vector<array>&)>;

/// A function that gives all outputs, and the gradients of the first, which must be a scalar, with
/// respect to the arguments at `argnums`. A negative one counts from the end.
ValueAndGradFunction value_and_grad(Function function, std::vector<int> argnums);
ValueAndGradFunction value_and_grad(Function function, int argnum = 0);
std::function<std::pair<array, array>(const array&)> value_and_grad(UnaryFunction function);

/// The same without the value.
Function grad(ScalarFunction function, std::vector<int> argnums);
Function grad(ScalarFunction function, int argnum = 0);
UnaryFunction grad(UnaryFunction function);

}  // namespace mlx_like
