#include "mlx_like/ops/fft.h"

#include <algorithm>
#include <cmath>

#include "mlx_like/base/integers.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/routine.h"
#include "mlx_like/ops/operators.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/routines/fourier.h"

namespace mlx_like::fft {
namespace {

struct Kind {
  bool inverse;
  bool real;
};

struct Axis {
  int index;
  int64_t length;
};

/// The complex axes in their order in memory, and then the real one. `lengths` may be null.
std::vector<Axis> checked(std::string_view op, Kind kind, const array& a, const Shape* lengths,
                          const std::vector<int>& axes) {
  if (a.ndim() == 0 && axes.empty()) fail(op, "The array needs at least one axis.");
  nodes::checked_axes(op, axes, a.shape());
  if (lengths != nullptr && lengths->size() != axes.size()) {
    fail(op, "The lengths ", *lengths, " and the axes ", nodes::axes_to_string(axes),
         " must be as many.");
  }
  std::vector<Axis> result;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int index = checked_axis(op, axes[i], a.shape());
    const bool is_halved = kind.real && kind.inverse && i + 1 == axes.size();
    const int64_t given = is_halved ? 2 * (a.shape(index) - 1) : a.shape(index);
    const int64_t length = lengths != nullptr ? (*lengths)[i] : given;
    if (length < 1) {
      fail(op, "The length must be positive, but is ", length, " on axis ", axes[i], " of shape ",
           a.shape(), ".");
    }
    result.push_back({index, length});
  }
  if (result.empty()) return result;
  std::ranges::sort(result.begin(), result.end() - (kind.real ? 1 : 0), {}, &Axis::index);
  return result;
}

array resized(const array& a, const Shape& shape, StreamOrDevice s) {
  array kept = a;
  std::vector<std::pair<int64_t, int64_t>> widths;
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    if (shape[axis] < a.shape(axis)) kept = nodes::slice_axis(kept, axis, 0, shape[axis], s);
    widths.emplace_back(0, shape[axis] - kept.shape(axis));
  }
  return kept.shape() == shape ? kept : pad(kept, widths, array(0), "constant", s);
}

/// One use of the routine, which wants its axes last.
array transform_some(Kind kind, const array& a, std::span<const Axis> axes, StreamOrDevice s) {
  std::vector<int> order = consecutive(a.ndim());
  for (const Axis& axis : axes) {
    std::erase(order, axis.index);
    order.push_back(axis.index);
  }
  const array input = transpose(a, order, s);
  Shape shape = input.shape();
  if (kind.real) shape.back() = kind.inverse ? axes.back().length : shape.back() / 2 + 1;
  const Dtype dtype = kind.real && kind.inverse ? float32 : complex64;
  const FourierOptions options{static_cast<uint8_t>(axes.size()), kind.inverse, kind.real};
  const array output =
      a.size() == 0
          ? zeros(shape, dtype, s)
          : RoutineUse{Routine::fourier, words_of(options), {{input}}, {{shape, dtype}}}.apply(
                s)[0];
  std::vector<int> back(order.size());
  for (size_t i = 0; i < order.size(); ++i) back[order[i]] = static_cast<int>(i);
  return transpose(output, back, s);
}

/// The real axis is the first to be transformed, and the last to be restored.
array transform_in_groups(Kind kind, array x, std::span<const Axis> axes, StreamOrDevice s) {
  constexpr size_t kGroup = FourierOptions::kMaxRank;
  if (axes.empty()) return x;
  const size_t others = axes.size() - std::min(axes.size(), kGroup);
  if (!kind.inverse) x = transform_some(kind, x, axes.subspan(others), s);
  for (size_t first = 0; first < others; first += kGroup) {
    const auto group = axes.subspan(first, std::min(others - first, kGroup));
    x = transform_some({kind.inverse, /*real=*/false}, x, group, s);
  }
  return kind.inverse ? transform_some(kind, x, axes.subspan(others), s) : x;
}

/// One point is its own transform, so the routine never sees such an axis.
array transform_all(Kind kind, const array& x, std::vector<Axis> axes, StreamOrDevice s) {
  note_use_of_extents();
  const bool keeps_kind = !kind.real || axes.back().length > 1;
  std::erase_if(axes, [](const Axis& axis) { return axis.length == 1; });
  if (keeps_kind) return transform_in_groups(kind, x, axes, s);
  const array y =
      transform_in_groups({kind.inverse, /*real=*/false}, astype(x, complex64, s), axes, s);
  return kind.inverse ? real(y, s) : y;
}

array transform(std::string_view op, Kind kind, const array& a, const Shape* lengths,
                const std::vector<int>& given_axes, FFTNorm norm, StreamOrDevice s) {
  const std::vector<Axis> axes = checked(op, kind, a, lengths, given_axes);
  if (axes.empty()) return a;
  Shape shape = a.shape();
  double points = 1;
  for (const Axis& axis : axes) {
    shape[axis.index] = axis.length;
    points *= static_cast<double>(axis.length);
  }
  check_shape(op, shape);
  if (kind.real && kind.inverse) shape[axes.back().index] = axes.back().length / 2 + 1;
  array x = resized(astype(a, kind.real && !kind.inverse ? float32 : complex64, s), shape, s);
  x = transform_all(kind, x, axes, s);
  if (norm == (kind.inverse ? FFTNorm::Forward : FFTNorm::Backward)) return x;
  const double scale = 1 / (norm == FFTNorm::Ortho ? std::sqrt(points) : points);
  return multiply(x, weak_operand(op, scale, x), s);
}

array frequencies(std::string_view op, int64_t n, double d, bool real, StreamOrDevice s) {
  if (n < 1) fail(op, "The number of samples must be positive, not ", n, ".");
  if (d == 0) fail(op, "The distance between samples must not be zero.");
  array bins = arange_exact(0, real ? n / 2 + 1 : n, 1, int64, s);
  if (!real) {
    const array is_positive = less(bins, nodes::literal(n - n / 2, int64), s);
    bins = where(is_positive, bins, subtract(bins, nodes::literal(n, int64), s), s);
  }
  return divide(astype(bins, float32, s), nodes::literal(static_cast<double>(n) * d, float32), s);
}

array shifted(std::string_view op, const array& a, const std::vector<int>& axes, int direction,
              StreamOrDevice s) {
  array result = a;
  for (const int axis : axes) {
    const int index = checked_axis(op, axis, a.shape());
    result = roll(result, direction * (a.shape(index) / 2), index, s);
  }
  return result;
}

}  // namespace

#define MLX_LIKE_OVER_AXES(name, kind)                                                       \
  array name(const array& a, const Shape& n, const std::vector<int>& axes, FFTNorm norm,     \
             StreamOrDevice s) {                                                             \
    return transform(#name, kind, a, &n, axes, norm, s);                                     \
  }                                                                                          \
  array name(const array& a, const std::vector<int>& axes, FFTNorm norm, StreamOrDevice s) { \
    return transform(#name, kind, a, nullptr, axes, norm, s);                                \
  }

#define MLX_LIKE_TRANSFORM(name, kind)                                              \
  array name(const array& a, int64_t n, int axis, FFTNorm norm, StreamOrDevice s) { \
    const Shape lengths{n};                                                         \
    return transform(#name, kind, a, &lengths, {axis}, norm, s);                    \
  }                                                                                 \
  array name(const array& a, int axis, FFTNorm norm, StreamOrDevice s) {            \
    return transform(#name, kind, a, nullptr, {axis}, norm, s);                     \
  }                                                                                 \
  MLX_LIKE_OVER_AXES(name##2, kind)                                                 \
  MLX_LIKE_OVER_AXES(name##n, kind)                                                 \
  array name##n(const array& a, FFTNorm norm, StreamOrDevice s) {                   \
    return name##n(a, consecutive(a.ndim()), norm, s);                              \
  }

MLX_LIKE_TRANSFORM(fft, (Kind{.inverse = false, .real = false}))
MLX_LIKE_TRANSFORM(ifft, (Kind{.inverse = true, .real = false}))
MLX_LIKE_TRANSFORM(rfft, (Kind{.inverse = false, .real = true}))
MLX_LIKE_TRANSFORM(irfft, (Kind{.inverse = true, .real = true}))

#undef MLX_LIKE_TRANSFORM
#undef MLX_LIKE_OVER_AXES

array fftfreq(int64_t n, double d, StreamOrDevice s) {
  return frequencies("fftfreq", n, d, /*real=*/false, s);
}
array rfftfreq(int64_t n, double d, StreamOrDevice s) {
  return frequencies("rfftfreq", n, d, /*real=*/true, s);
}

array fftshift(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  return shifted("fftshift", a, axes, 1, s);
}
array fftshift(const array& a, StreamOrDevice s) { return fftshift(a, consecutive(a.ndim()), s); }
array ifftshift(const array& a, const std::vector<int>& axes, StreamOrDevice s) {
  return shifted("ifftshift", a, axes, -1, s);
}
array ifftshift(const array& a, StreamOrDevice s) { return ifftshift(a, consecutive(a.ndim()), s); }

}  // namespace mlx_like::fft
