// The arrays that Python objects stand for: as operands, where scalars are weak, and as the
// contents of a new array.
#pragma once

#include <optional>
#include <utility>

#include "python/src/binding/argument.h"
#include "python/src/binding/scalar.h"

namespace mlx_like::python {

/// Whether it is an array, a scalar or a foreign array.
bool is_operand(nb::handle object);

/// An operand on its own. A scalar has its default dtype.
array operand_from(Argument argument);

/// An operand that meets an array of this dtype. A scalar adopts the dtype if its kind allows.
array operand_beside(Argument argument, Dtype partner);

/// Two operands, each beside the other.
std::pair<array, array> operands_from(Argument a, Argument b);

/// What `mx.array(argument, dtype)` holds.
array construct(Argument argument, std::optional<Dtype> dtype = {});
/// The same, but never over memory that another framework can write to.
array construct_independent(Argument argument, std::optional<Dtype> dtype);
array independent_of(const array& x);

/// The same, for values to be stored in an array of this dtype: an integer that is alone must fit.
array values_for(Argument argument, Dtype dtype);

}  // namespace mlx_like::python
