#include "mlx_like/ops/cast.h"

#include <limits>
#include <utility>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/weak_literal.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

array reinterpreted(Op function, const array& a, Dtype dtype, StreamOrDevice s) {
  if (a.dtype() == dtype) return a;
  return array(make_node(primitives::elementwise, a.shape(), dtype, to_stream(s),
                         nodes::inputs_of(a), {static_cast<int64_t>(function)}));
}

array bitcast(const array& a, Dtype dtype, StreamOrDevice s) {
  return reinterpreted(Op::bitcast, a, dtype, s);
}

Dtype unsigned_like(Dtype dtype) {
  switch (size_of(dtype)) {
    case 1:
      return uint8;
    case 2:
      return uint16;
    case 4:
      return uint32;
    default:
      return uint64;
  }
}

/// Where each narrow word lies in a little-endian wide one, in bits.
array bit_offsets(Dtype narrow, Dtype wide, StreamOrDevice s) {
  const auto count = static_cast<int64_t>(size_of(wide) / size_of(narrow));
  return multiply(nodes::iota(count, wide, s), nodes::literal(8 * size_of(narrow), wide), s);
}

array split_words(const array& words, Dtype narrow, StreamOrDevice s) {
  const array shifted =
      right_shift(expand_dims(words, -1, s), bit_offsets(narrow, words.dtype(), s), s);
  return flatten(astype(shifted, narrow, s), -2, -1, s);
}

array join_words(const array& words, Dtype wide, StreamOrDevice s) {
  const array offsets = bit_offsets(words.dtype(), wide, s);
  const array groups = unflatten(words, -1, {words.shape(-1) / offsets.size(), offsets.size()}, s);
  const AxisMask last = nodes::axis_bit(words.ndim());
  const array shifted = left_shift(groups, offsets, s);
  return nodes::drop_axes(nodes::reduce(Reduction::sum, shifted, last, wide, s), last, s);
}

template <class Integer>
bool fits(Integer value, Dtype dtype) {
  const size_t bits = 8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0);
  const uint64_t highest = std::numeric_limits<uint64_t>::max() >> (64 - bits);
  const int64_t lowest = is_signed(dtype) ? -static_cast<int64_t>(highest) - 1 : 0;
  return std::cmp_greater_equal(value, lowest) && std::cmp_less_equal(value, highest);
}

template <class Integer>
array weak_integer(std::string_view op, Integer value, Dtype partner) {
  if (partner == bool_) {
    return nodes::literal(value, fits(value, int32) ? int32 : fits(value, int64) ? int64 : uint64);
  }
  if (partner == float16) return nodes::weak_literal(static_cast<double>(value), partner);
  if (is_integer(partner) && !fits(value, partner)) {
    fail(op, "The integer ", value, " does not fit in ", partner,
         ". Convert the array to a wider dtype first.");
  }
  return nodes::literal(value, partner);
}

}  // namespace

array astype(const array& a, Dtype dtype, StreamOrDevice s) {
  if (a.dtype() != dtype && a.node()->is_literal()) {
    if (const auto value = nodes::remembered_value(a)) return nodes::literal(*value, dtype);
    uint64_t bits = 0;
    convert(a.node()->parameters.data(), a.dtype(), &bits, dtype);
    return array(make_literal(&bits, dtype));
  }
  return reinterpreted(Op::cast, a, dtype, s);
}

array view(const array& a, Dtype dtype, StreamOrDevice s) {
  if (a.itemsize() == size_of(dtype)) return bitcast(a, dtype, s);
  if (a.ndim() == 0 || a.shape(-1) * a.itemsize() % size_of(dtype) != 0) {
    fail("view", "Shape ", a.shape(), " of ", a.dtype(),
         " has no last axis that holds a whole number of ", dtype, " elements.");
  }
  if (a.ndim() == kMaxRank) {
    fail("view", "The element size can change only with fewer than ", kMaxRank, " axes.");
  }
  const array words = bitcast(a, unsigned_like(a.dtype()), s);
  const Dtype target = unsigned_like(dtype);
  const bool narrows = size_of(dtype) < a.itemsize();
  return bitcast(narrows ? split_words(words, target, s) : join_words(words, target, s), dtype, s);
}

array weak_scalar(std::string_view /*op*/, bool value, Dtype partner) {
  return nodes::literal(value, partner);
}

array weak_scalar(std::string_view op, int64_t value, Dtype partner) {
  return weak_integer(op, value, partner);
}

array weak_scalar(std::string_view op, uint64_t value, Dtype partner) {
  return weak_integer(op, value, partner);
}

array weak_scalar(std::string_view /*op*/, double value, Dtype partner) {
  if (is_complex(partner)) return nodes::literal(value, partner);
  return nodes::weak_literal(value, floating_of(partner));
}

array weak_scalar(std::string_view /*op*/, complex64_t value, Dtype /*partner*/) {
  return nodes::literal(value, complex64);
}

}  // namespace mlx_like
