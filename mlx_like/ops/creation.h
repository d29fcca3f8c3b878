// Arrays from nothing: constants, ranges and patterns.
#pragma once

#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// `values`, broadcast to the shape. No memory is filled until the result is needed.
array full(const Shape& shape, const array& values, Dtype dtype, StreamOrDevice s = {});
array full(const Shape& shape, const array& values, StreamOrDevice s = {});
template <Element T>
array full(const Shape& shape, T value, Dtype dtype, StreamOrDevice s = {}) {
  return full(shape, array(value, dtype), dtype, s);
}
template <Element T>
array full(const Shape& shape, T value, StreamOrDevice s = {}) {
  return full(shape, array(value), s);
}
/// `full` with the shape of `a`, and by default its dtype.
array full_like(const array& a, const array& values, Dtype dtype, StreamOrDevice s = {});
array full_like(const array& a, const array& values, StreamOrDevice s = {});

/// Zeros, by default in float32, or with the shape and dtype of `a`.
array zeros(const Shape& shape, Dtype dtype, StreamOrDevice s = {});
array zeros(const Shape& shape, StreamOrDevice s = {});
array zeros_like(const array& a, StreamOrDevice s = {});

/// Ones, by default in float32, or with the shape and dtype of `a`.
array ones(const Shape& shape, Dtype dtype, StreamOrDevice s = {});
array ones(const Shape& shape, StreamOrDevice s = {});
array ones_like(const array& a, StreamOrDevice s = {});

/// Zeros: a lazy array has nothing to gain from being left unset.
array empty(const Shape& shape, Dtype dtype, StreamOrDevice s = {});
array empty(const Shape& shape, StreamOrDevice s = {});
array empty_like(const array& a, StreamOrDevice s = {});

/// start, start + step … up to but without stop. Doubles give float32 and ints give int32.
array arange(double start, double stop, double step, Dtype dtype, StreamOrDevice s = {});
array arange(double start, double stop, double step, StreamOrDevice s = {});
array arange(double start, double stop, Dtype dtype, StreamOrDevice s = {});
array arange(double start, double stop, StreamOrDevice s = {});
array arange(double stop, Dtype dtype, StreamOrDevice s = {});
array arange(double stop, StreamOrDevice s = {});
array arange(int start, int stop, int step, StreamOrDevice s = {});
array arange(int start, int stop, StreamOrDevice s = {});
array arange(int stop, StreamOrDevice s = {});
/// `arange` with bounds that a double may not hold exactly.
array arange_exact(int64_t start, int64_t stop, int64_t step, Dtype dtype, StreamOrDevice s = {});

/// `num` evenly spaced values. The last is `stop`, or one step short of it without `endpoint`.
array linspace(double start, double stop, int64_t num, bool endpoint, Dtype dtype = float32,
               StreamOrDevice s = {});
array linspace(double start, double stop, int64_t num = 50, Dtype dtype = float32,
               StreamOrDevice s = {});

/// An n × m matrix with ones on diagonal k, which is above the main one if k is positive.
array eye(int64_t n, int64_t m, int64_t k, Dtype dtype, StreamOrDevice s = {});
array eye(int64_t n, int64_t m, int64_t k = 0, StreamOrDevice s = {});
array eye(int64_t n, Dtype dtype, StreamOrDevice s = {});
array eye(int64_t n, StreamOrDevice s = {});
/// The n × n identity matrix, by default in float32.
array identity(int64_t n, Dtype dtype, StreamOrDevice s = {});
array identity(int64_t n, StreamOrDevice s = {});

/// An n × m matrix with ones on and below diagonal k.
array tri(int64_t n, int64_t m, int64_t k, Dtype dtype, StreamOrDevice s = {});
array tri(int64_t n, Dtype dtype, StreamOrDevice s = {});
/// The matrices in the last two axes, zeroed above (`tril`) or below (`triu`) diagonal k.
array tril(const array& a, int64_t k = 0, StreamOrDevice s = {});
array triu(const array& a, int64_t k = 0, StreamOrDevice s = {});

/// Coordinate arrays with one axis for each input. "xy" swaps the first two axes; "ij" does not.
std::vector<array> meshgrid(const std::vector<array>& arrays, bool sparse = false,
                            std::string_view indexing = "xy", StreamOrDevice s = {});

}  // namespace mlx_like
