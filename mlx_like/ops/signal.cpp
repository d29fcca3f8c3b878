#include "mlx_like/ops/signal.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <span>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/products.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

using nodes::number;

// Hadamard matrices are not unique, and rotated weights depend on the choice: these give MLX's
// results. Bit j of word i is set where entry (i, j) is -1.
constexpr uint32_t kOrder12[] = {0x2,   0xaab, 0x3c8, 0x96e, 0xf20, 0x5ba,
                                 0xc8c, 0x6e6, 0x23c, 0xb96, 0x8f0, 0xe5a};
constexpr uint32_t kOrder20[] = {0x6cc3e, 0xd1c5d, 0xab89b, 0x5f117, 0xb660f, 0x9cbde, 0x397bd,
                                 0x72b7b, 0xe52f7, 0xca5ef, 0xf79ac, 0xef758, 0xdeeb1, 0xbdd63,
                                 0x7bec6, 0xf0592, 0xe8b05, 0xd922a, 0xba074, 0x7c0c9};
constexpr uint32_t kOrder28[] = {0x32961fe, 0x65283fd, 0xc85477b, 0x92a8e77, 0x2751c6f, 0x4ca785f,
                                 0x994b0bf, 0x4b9bf3c, 0x9537ef8, 0x2a6fdf1, 0x54dbbe3, 0xa9b37c7,
                                 0x5366f8f, 0xa4cdf9e, 0x79f8cda, 0xf1f5935, 0xe3ef26a, 0xc7de4d5,
                                 0x8fbc9ab, 0x1f7d356, 0x3cfe62d, 0xfd0ed66, 0xfa1dacd, 0xf63b51b,
                                 0xee72ab6, 0xdee15ec, 0xbfc2b59, 0x7f856b3};

/// The power of two is applied as a few products with matrices of at most this order.
constexpr int64_t kLargestFactor = 64;

/// Rises from 0 at both ends to 1 in the middle. There are at least two points.
array triangle(int64_t count, StreamOrDevice s) {
  const array index = nodes::positions(count, count, s);
  const array from_end = subtract(nodes::literal(count - 1, index.dtype()), index, s);
  return divide(minimum(index, from_end, s), number(static_cast<double>(count - 1) / 2), s);
}

/// The sum of weights[k] cos(2πk n / (count - 1)).
array cosine_window(int64_t count, std::initializer_list<double> weights, StreamOrDevice s) {
  if (count <= 1) return ones({std::max<int64_t>(count, 0)}, s);
  const array phase = triangle(count, s);
  array window = number(*weights.begin());
  for (size_t k = 1; k < weights.size(); ++k) {
    const array wave =
        cos(multiply(phase, number(std::numbers::pi * static_cast<double>(k)), s), s);
    window = add(window, multiply(wave, number(weights.begin()[k]), s), s);
  }
  return window;
}

/// Of a tabulated order, or else Sylvester's.
array hadamard_matrix(int64_t order) {
  std::span<const uint32_t> table;
  if (order == 12) table = kOrder12;
  if (order == 20) table = kOrder20;
  if (order == 28) table = kOrder28;
  return array::from_writer({order, order}, float32, [&](void* memory) {
    auto* entry = static_cast<float*>(memory);
    for (uint32_t i = 0; i < order; ++i) {
      for (uint32_t j = 0; j < order; ++j) {
        const uint32_t flips = table.empty() ? std::popcount(i & j) : table[i] >> j;
        *entry++ = flips % 2 == 0 ? 1 : -1;
      }
    }
  });
}

}  // namespace

array bartlett(int64_t count, StreamOrDevice s) {
  check_shape("bartlett", {std::max<int64_t>(count, 0)});
  return count <= 1 ? ones({std::max<int64_t>(count, 0)}, s) : triangle(count, s);
}

array blackman(int64_t count, StreamOrDevice s) {
  check_shape("blackman", {std::max<int64_t>(count, 0)});
  return cosine_window(count, {0.42, -0.5, 0.08}, s);
}

array hamming(int64_t count, StreamOrDevice s) {
  check_shape("hamming", {std::max<int64_t>(count, 0)});
  return cosine_window(count, {0.54, -0.46}, s);
}

array hanning(int64_t count, StreamOrDevice s) {
  check_shape("hanning", {std::max<int64_t>(count, 0)});
  return cosine_window(count, {0.5, -0.5}, s);
}

array diff(const array& a, int n, int axis, StreamOrDevice s) {
  const int along = checked_axis("diff", axis, a.shape());
  if (n < 0) fail("diff", "The order ", n, " is negative.");
  array result = a;
  for (int order = 0; order < n && result.shape()[along] > 0; ++order) {
    const int64_t extent = result.shape()[along];
    const array later = nodes::slice_axis(result, along, 1, extent, s);
    const array earlier = nodes::slice_axis(result, along, 0, extent - 1, s);
    result = a.dtype() == bool_ ? not_equal(later, earlier, s) : subtract(later, earlier, s);
  }
  return result;
}

array hadamard_transform(const array& a, std::optional<double> scale, StreamOrDevice s) {
  const int64_t extent = a.ndim() == 0 ? 1 : a.shape().back();
  const int64_t odd = extent == 0 ? 0 : extent >> std::countr_zero(static_cast<uint64_t>(extent));
  const int64_t base = odd == 1 ? 1 : 4 * odd;
  if (odd == 0 || odd > 7 || extent % base != 0) {
    fail("hadamard_transform", "The last extent of shape ", a.shape(),
         " must be 1, 12, 20 or 28 times a power of two.");
  }
  const Dtype wide = accumulator_of(a.dtype());
  array x = astype(a, wide, s);
  for (int64_t done = 1; done < extent;) {
    const int64_t left = extent / done;
    const int64_t order = left == base ? base : std::min(left / base, kLargestFactor);
    const array matrix = hadamard_matrix(order);
    const int64_t groups = a.size() / (order * done);
    x = done == 1 ? matmul(reshape(x, {groups, order}, s), matrix, s)
                  : matmul(transpose(matrix, s), reshape(x, {groups, order, done}, s), s);
    done *= order;
  }
  const array factor = nodes::literal(scale.value_or(1 / std::sqrt(extent)), wide);
  return astype(multiply(reshape(x, a.shape(), s), factor, s), floating_of(a.dtype()), s);
}

}  // namespace mlx_like
