// Functions of each element, or of each pair.
#pragma once

#include <optional>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/ops/cast.h"

namespace mlx_like {

// Operands broadcast against each other, and are promoted to one dtype.

/// The magnitude, which is float32 for a complex number.
array abs(const array& a, StreamOrDevice s = {});
/// −a, and `a` itself.
array negative(const array& a, StreamOrDevice s = {});
array positive(const array& a, StreamOrDevice s = {});
/// −1, 0 or 1; for a complex number, a / |a|.
array sign(const array& a, StreamOrDevice s = {});
/// a², and 1 / a.
array square(const array& a, StreamOrDevice s = {});
array reciprocal(const array& a, StreamOrDevice s = {});
/// Rounds down, up, or towards zero. The dtype stays.
array floor(const array& a, StreamOrDevice s = {});
array ceil(const array& a, StreamOrDevice s = {});
array trunc(const array& a, StreamOrDevice s = {});

/// To the nearest multiple of 10^-decimals; a tie goes to the even one.
array round(const array& a, int decimals, StreamOrDevice s = {});
array round(const array& a, StreamOrDevice s = {});

/// The parts of a complex number, and its conjugate. A real one has the imaginary part 0.
array real(const array& a, StreamOrDevice s = {});
array imag(const array& a, StreamOrDevice s = {});
array conjugate(const array& a, StreamOrDevice s = {});

// The plain ops, such as `sqrt`, `exp`, `log`, `sin`, `tanh`, `erf` and `maximum`. The table lists
// and describes them.
#define MLX_LIKE_OP(...)
#define MLX_LIKE_OPERANDS_1 const array& a
#define MLX_LIKE_OPERANDS_2 const array &a, const array &b
#define MLX_LIKE_PLAIN_OP(name, arity, domain, result, cost, doc) \
  /** doc */ array name(MLX_LIKE_OPERANDS_##arity, StreamOrDevice s = {});
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_OPERANDS_2
#undef MLX_LIKE_OPERANDS_1
#undef MLX_LIKE_OP

/// From radians to degrees, and back. An integer or bool gives float32.
array degrees(const array& a, StreamOrDevice s = {});
array radians(const array& a, StreamOrDevice s = {});
/// a / b. Integers and bools give float32.
array divide(const array& a, const array& b, StreamOrDevice s = {});
/// log(eᵃ + eᵇ), without overflow. Integers and bools give float32.
array logaddexp(const array& a, const array& b, StreamOrDevice s = {});

/// a + b, a − b, a b and aᵇ. Integers wrap.
array add(const array& a, const array& b, StreamOrDevice s = {});
array subtract(const array& a, const array& b, StreamOrDevice s = {});
array multiply(const array& a, const array& b, StreamOrDevice s = {});
array power(const array& a, const array& b, StreamOrDevice s = {});

/// Rounds down, as Python's `//` does.
array floor_divide(const array& a, const array& b, StreamOrDevice s = {});
/// Has the sign of `b`.
array remainder(const array& a, const array& b, StreamOrDevice s = {});
/// {floor_divide, remainder}.
std::vector<array> divmod(const array& a, const array& b, StreamOrDevice s = {});

/// At least one of the bounds must be given.
array clip(const array& a, const std::optional<array>& a_min, const std::optional<array>& a_max,
           StreamOrDevice s = {});

/// Replaces NaN and the infinities, the latter by default with the dtype's extreme finite values.
array nan_to_num(const array& a, double nan = 0, std::optional<double> posinf = {},
                 std::optional<double> neginf = {}, StreamOrDevice s = {});

/// Logic on each bit of integers or bools.
array bitwise_invert(const array& a, StreamOrDevice s = {});
array bitwise_and(const array& a, const array& b, StreamOrDevice s = {});
array bitwise_or(const array& a, const array& b, StreamOrDevice s = {});
array bitwise_xor(const array& a, const array& b, StreamOrDevice s = {});
/// Shifts the integers `a` by `b` bits. A signed one keeps its sign when it shifts right.
array left_shift(const array& a, const array& b, StreamOrDevice s = {});
array right_shift(const array& a, const array& b, StreamOrDevice s = {});

/// `x` where the condition is nonzero, else `y`.
array where(const array& condition, const array& x, const array& y, StreamOrDevice s = {});

/// The same values, which differentiation treats as constant.
array stop_gradient(const array& a, StreamOrDevice s = {});

}  // namespace mlx_like
