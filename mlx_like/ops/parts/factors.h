// The factorisation routine on row-major matrices, for linalg and its derivatives. Dtypes and
// shapes are not checked, and arrays may be empty.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/routines/factorisation.h"

namespace mlx_like::factors {

/// The routine's outputs for one matrix input. `vectors` asks for those that are optional.
std::vector<array> factorise(const array& a, FactorisationOptions options, bool vectors = true,
                             StreamOrDevice s = {});

enum class Triangle : uint8_t { upper, lower, unit_lower, unit_upper };

/// A⁻¹ B, where only that triangle of A is read. The leading axes broadcast.
array substitute(const array& a, const array& b, Triangle triangle, StreamOrDevice s = {});

/// `inverse`, with the derivative of the pseudo-inverse of `a`.
array as_pseudo_inverse(const array& inverse, const array& a, StreamOrDevice s = {});

/// `value`, which has matrices of one element, with the derivative of the determinant of `a`.
array as_determinant(const array& value, const array& a, StreamOrDevice s = {});
/// For each pivot of an LU factorisation, −1 if a row was swapped in for it, and otherwise 1.
array pivot_signs(const std::vector<array>& lu, StreamOrDevice s = {});
/// The large pivots tend to come together, and their product alone may be beyond float32.
array widened_for_products(const array& pivots, StreamOrDevice s = {});

array transposed(const array& a, StreamOrDevice s = {});
array adjoint(const array& a, StreamOrDevice s = {});
array main_diagonal(const array& a, StreamOrDevice s = {});
array first_rows(const array& a, int64_t count, StreamOrDevice s = {});
array first_columns(const array& a, int64_t count, StreamOrDevice s = {});
/// Row i is a's row `order[i]`. The leading axes broadcast.
array rows_in_order(const array& a, const array& order, StreamOrDevice s = {});

/// The axes that come before the matrix's two, followed by `rest`.
Shape batch_shape(const array& a, const Shape& rest = {});

}  // namespace mlx_like::factors
