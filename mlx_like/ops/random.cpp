#include "mlx_like/ops/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/parts/inverse_cdf.h"
#include "mlx_like/ops/parts/random_words.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::random {
namespace {

// Where a body rounds, and in which order it computes, decides whether a seed gives MLX's numbers.

using nodes::literal;

/// float32 holds every integer below this.
constexpr double kExactIntegers = 0x1p24;
/// No normal or Laplace draw lies further from its centre, in units of its scale.
constexpr double kMaxDeviations = 17;

array parameter(const Node& call, size_t position) {
  return nodes::input(call, kWordInputCount + position);
}

double just_below_one(Dtype dtype) {
  if (dtype == float16) return 1 - 0x1p-11;
  return dtype == bfloat16 ? 1 - 0x1p-8 : 1 - 0x1p-24;
}

/// Uniform in [0, 1).
array unit(const Node& call, Dtype dtype) {
  const Stream s = call.stream;
  const array fraction = multiply(words(call), literal(0x1p-32, float32), s);
  return astype(minimum(fraction, literal(just_below_one(dtype), float32), s), dtype, s);
}

array between(const Node& call, const array& low, const array& high) {
  const Stream s = call.stream;
  return add(multiply(subtract(high, low, s), unit(call, low.dtype()), s), low, s);
}

/// Uniform in (-1, 1), as float32.
array signed_unit(const Node& call) {
  return between(call, literal(-just_below_one(float32), float32), literal(1, float32));
}

array gumbel_noise(const Node& call, Dtype dtype) {
  const Stream s = call.stream;
  return negative(log(negative(log(unit(call, dtype), s), s), s), s);
}

NodeRef shifted_and_scaled(const Node& call, const array& standard, const array& scale) {
  const Stream s = call.stream;
  return add(multiply(astype(standard, call.dtype, s), scale, s), parameter(call, 0), s).node();
}

/// Parameters: (low, high).
NodeRef uniform_body(const Node& call) {
  const Stream s = call.stream;
  const array low = parameter(call, 0);
  const array high = parameter(call, 1);
  // A draw may round up to `high`. Just over half its last place less rounds to the number below.
  const double half_step = call.dtype == float64 ? 0x1p-53 : 1 - just_below_one(call.dtype);
  const array gap = multiply(abs(high, s), literal(half_step * (1 + 0x1p-6), call.dtype), s);
  return minimum(between(call, low, high), maximum(subtract(high, gap, s), low, s), s).node();
}

/// Parameters: (loc, scale).
NodeRef normal_body(const Node& call) {
  const Stream s = call.stream;
  const array scale = multiply(literal(std::numbers::sqrt2, call.dtype), parameter(call, 1), s);
  return shifted_and_scaled(call, erfinv(signed_unit(call), s), scale);
}

/// Parameters: (loc, scale).
NodeRef laplace_body(const Node& call) {
  const Stream s = call.stream;
  const array u = signed_unit(call);
  const array standard = multiply(sign(u, s), log1p(negative(abs(u, s), s), s), s);
  return shifted_and_scaled(call, standard, parameter(call, 1));
}

/// Parameters: (lower, upper).
NodeRef truncated_normal_body(const Node& call) {
  const Stream s = call.stream;
  const array root_two = literal(std::numbers::sqrt2, call.dtype);
  const array lower = parameter(call, 0);
  const array upper = parameter(call, 1);
  const array u =
      between(call, erf(divide(lower, root_two, s), s), erf(divide(upper, root_two, s), s));
  return clip(multiply(root_two, erfinv(u, s), s), lower, upper, s).node();
}

NodeRef gumbel_body(const Node& call) { return gumbel_noise(call, call.dtype).node(); }

/// Parameter: the probability.
NodeRef bernoulli_body(const Node& call) {
  return less(unit(call, float32), parameter(call, 0), call.stream).node();
}

/// For ranges in which a float32 would skip integers.
array wide_integers(const Node& call) {
  const Stream s = call.stream;
  const Dtype wide = call.dtype == uint64 ? uint64 : int64;
  const array low = astype(parameter(call, 0), wide, s);
  const array high = astype(parameter(call, 1), wide, s);
  array has_values = less(low, high, s);
  if (wide == int64 && parameter(call, 1).dtype() == uint64) {
    // The bound 2^63 has wrapped round.
    has_values = logical_or(has_values, less(high, literal(0, wide), s), s);
  }
  const array first = astype(low, uint64, s);
  const array span =
      where(has_values, subtract(astype(high, uint64, s), first, s), literal(1, uint64), s);
  // So has a span of 2^64.
  const array bits = long_words(call);
  const array offset = where(equal(span, literal(0, uint64), s), bits, remainder(bits, span, s), s);
  return astype(add(first, offset, s), call.dtype, s);
}

/// Parameters: (low, high). Attribute: whether the range is known to be narrow.
NodeRef randint_body(const Node& call) {
  const Stream s = call.stream;
  const array low = astype(parameter(call, 0), float32, s);
  const array high = astype(parameter(call, 1), float32, s);
  const array last = subtract(high, literal(1, float32), s);
  const array floored = maximum(minimum(floor(between(call, low, high), s), last, s), low, s);
  const array narrow = astype(floored, call.dtype, s);
  if (call.attributes[0] != 0) return narrow.node();
  const array reach = maximum(maximum(abs(low, s), abs(high, s), s), subtract(high, low, s), s);
  return where(less(reach, literal(kExactIntegers, float32), s), narrow, wide_integers(call), s)
      .node();
}

/// Parameter: the logits. Attribute: the AxisMask of the categories, in the shape of the words.
NodeRef categorical_body(const Node& call) {
  const Stream s = call.stream;
  const auto axis = static_cast<AxisMask>(call.attributes[0]);
  const array noisy = add(gumbel_noise(call, float32), parameter(call, 0), s);
  return nodes::drop_axes(nodes::reduce(Reduction::argmax, noisy, axis, uint32, s), axis, s).node();
}

constexpr Primitive kUniform{"uniform", Primitive::Kind::call, uniform_body};
constexpr Primitive kNormal{"normal", Primitive::Kind::call, normal_body};
constexpr Primitive kLaplace{"laplace", Primitive::Kind::call, laplace_body};
constexpr Primitive kTruncatedNormal{"truncated_normal", Primitive::Kind::call,
                                     truncated_normal_body};
constexpr Primitive kGumbel{"gumbel", Primitive::Kind::call, gumbel_body};
constexpr Primitive kBernoulli{"bernoulli", Primitive::Kind::call, bernoulli_body};
constexpr Primitive kRandint{"randint", Primitive::Kind::call, randint_body};
constexpr Primitive kCategorical{"categorical", Primitive::Kind::call, categorical_body};

array draw(const Primitive& distribution, const Shape& shape, Dtype dtype,
           std::initializer_list<array> parameters, const OptionalKey& key, StreamOrDevice s,
           Integers attributes = {}) {
  for (const array& a : parameters) nodes::check_broadcasts_to(distribution.name, a.shape(), shape);
  const Stream stream = to_stream(s);
  Inputs inputs = word_inputs(distribution.name, shape, key, stream);
  for (const array& a : parameters) inputs.push_back(a.node());
  return array(
      make_node(distribution, shape, dtype, stream, std::move(inputs), std::move(attributes)));
}

void check_floating(std::string_view op, Dtype dtype) {
  if (!is_floating(dtype)) fail(op, "This op needs a real floating dtype, but got ", dtype, ".");
}

/// A literal bound must lie in the range of `dtype`, or at most `excess` above it.
void check_bound(std::string_view name, const array& bound, Dtype dtype, int excess) {
  const std::optional<double> rounded = nodes::literal_value(bound);
  if (!rounded) return;
  // Unlike a double, it holds every integer of 64 bits.
  long double value = *rounded;
  if (bound.dtype() == int64) value = bound.node()->parameters[0];
  if (bound.dtype() == uint64) value = static_cast<uint64_t>(bound.node()->parameters[0]);
  const size_t bits = dtype == bool_ ? 1 : 8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0);
  const uint64_t highest = UINT64_MAX >> (64 - bits);
  const int64_t lowest = is_signed(dtype) ? -static_cast<int64_t>(highest) - 1 : 0;
  if (value >= lowest && value - excess <= highest) return;
  const std::string text =
      bound.dtype() == uint64 ? concat(static_cast<uint64_t>(value)) : concat(*rounded);
  fail("randint", "`", name, "` is ", text, ", but ", dtype, " holds only ", lowest, " to ",
       highest, ". Use a wider dtype.");
}

/// For a distribution that scales with its two parameters. On its way, a draw may be as large as
/// `of_a * a + of_b * b`. Where that is beyond the dtype, it is made at half the size and doubled.
array draw_scalable(const Primitive& distribution, const Shape& shape, Dtype dtype, array a,
                    array b, double of_a, double of_b, const OptionalKey& key, StreamOrDevice s) {
  check_floating(distribution.name, dtype);
  a = astype(a, dtype, s);
  b = astype(b, dtype, s);
  const std::optional<double> x = nodes::literal_value(a);
  const std::optional<double> y = nodes::literal_value(b);
  if (x && y && std::isfinite(nodes::literal_value(literal(of_a * *x + of_b * *y, dtype)).value()))
    return draw(distribution, shape, dtype, {a, b}, key, s);

  for (const array& p : {a, b}) nodes::check_broadcasts_to(distribution.name, p.shape(), shape);
  const array reach =
      add(multiply(a, literal(of_a, dtype), s), multiply(b, literal(of_b, dtype), s), s);
  const array size = where(isinf(reach, s), literal(2, dtype), literal(1, dtype), s);
  return multiply(
      draw(distribution, shape, dtype, {divide(a, size, s), divide(b, size, s)}, key, s), size, s);
}

/// Each part has variance one half.
array complex_normal(const Shape& shape, const array& loc, const array& scale,
                     const OptionalKey& key, StreamOrDevice s) {
  nodes::check_broadcasts_to("normal", loc.shape(), shape);
  nodes::check_broadcasts_to("normal", scale.shape(), shape);
  Shape pairs = shape;
  pairs.push_back(2);
  const array parts = normal(pairs, float32, 0, 1 / std::numbers::sqrt2, key, s);
  const array standard = squeeze(view(parts, complex64, s), -1, s);
  return add(multiply(standard, scale, s), loc, s);
}

}  // namespace

array uniform(const array& low, const array& high, const Shape& shape, Dtype dtype,
              const OptionalKey& key, StreamOrDevice s) {
  return draw_scalable(kUniform, shape, dtype, low, high, -1, 1, key, s);
}

array uniform(const Shape& shape, Dtype dtype, const OptionalKey& key, StreamOrDevice s) {
  return uniform(0, 1, shape, dtype, key, s);
}

array normal(const Shape& shape, Dtype dtype, const std::optional<array>& loc,
             const std::optional<array>& scale, const OptionalKey& key, StreamOrDevice s) {
  const array centre = loc ? *loc : literal(0, dtype);
  const array spread = scale ? *scale : literal(1, dtype);
  if (is_complex(dtype)) return complex_normal(shape, centre, spread, key, s);
  return draw_scalable(kNormal, shape, dtype, centre, spread, 0, kMaxDeviations, key, s);
}

array normal(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalKey& key,
             StreamOrDevice s) {
  return normal(shape, dtype, literal(loc, dtype), literal(scale, dtype), key, s);
}

array normal(const Shape& shape, Dtype dtype, const OptionalKey& key, StreamOrDevice s) {
  return normal(shape, dtype, 0, 1, key, s);
}

array randint(const array& low, const array& high, const Shape& shape, Dtype dtype,
              const OptionalKey& key, StreamOrDevice s) {
  if (is_inexact(dtype))
    fail("randint", "This op needs an integer dtype or bool, but got ", dtype, ".");
  check_bound("low", low, dtype, 0);
  check_bound("high", high, dtype, 1);
  const std::optional<double> from = nodes::literal_value(low);
  const std::optional<double> to = nodes::literal_value(high);
  const bool narrow =
      from && to && std::max({std::abs(*from), std::abs(*to), *to - *from}) < kExactIntegers;
  return draw(kRandint, shape, dtype, {low, high}, key, s, {narrow ? 1 : 0});
}

array bernoulli(const array& p, const Shape& shape, const OptionalKey& key, StreamOrDevice s) {
  check_floating("bernoulli", p.dtype());
  return draw(kBernoulli, shape, bool_, {p}, key, s);
}

array bernoulli(const array& p, const OptionalKey& key, StreamOrDevice s) {
  return bernoulli(p, p.shape(), key, s);
}

array truncated_normal(const array& lower, const array& upper, const Shape& shape, Dtype dtype,
                       const OptionalKey& key, StreamOrDevice s) {
  check_floating(kTruncatedNormal.name, dtype);
  return draw(kTruncatedNormal, shape, dtype, {astype(lower, dtype, s), astype(upper, dtype, s)},
              key, s);
}

array truncated_normal(const array& lower, const array& upper, Dtype dtype, const OptionalKey& key,
                       StreamOrDevice s) {
  return truncated_normal(lower, upper,
                          broadcast_shapes("truncated_normal", lower.shape(), upper.shape()), dtype,
                          key, s);
}

array gumbel(const Shape& shape, Dtype dtype, const OptionalKey& key, StreamOrDevice s) {
  check_floating("gumbel", dtype);
  return draw(kGumbel, shape, dtype, {}, key, s);
}

array laplace(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalKey& key,
              StreamOrDevice s) {
  return draw_scalable(kLaplace, shape, dtype, literal(loc, dtype), literal(scale, dtype), 0,
                       kMaxDeviations, key, s);
}

array categorical(const array& logits, int axis, const Shape& shape, const OptionalKey& key,
                  StreamOrDevice s) {
  const std::string_view op = kCategorical.name;
  const int along = checked_axis(op, axis, logits.shape());
  const int64_t categories = logits.shape()[along];
  if (categories == 0 || categories > UINT32_MAX || is_complex(logits.dtype())) {
    fail(op, "Logits must be real, with 1 to 2^32 - 1 categories, but are ", logits.dtype(),
         " with ", categories, ".");
  }
  const Shape batch =
      nodes::reduced_shape(logits.shape(), nodes::axis_bit(along), /*keepdims=*/false);
  nodes::check_broadcasts_to(op, batch, shape);

  const Stream stream = to_stream(s);
  if (logits.size() == categories && !shape.empty()) {
    Inputs inputs = word_inputs(op, shape, key, stream);
    inputs.push_back(literal(0, float32).node());
    inputs.push_back(literal(1, float32).node());
    const array fractions(make_node(kUniform, shape, float32, stream, std::move(inputs)));
    return inverse_cdf(flatten(logits, stream), fractions, stream);
  }
  const size_t at = shape.size() - batch.size() + along;
  Shape noise = shape;
  noise.insert(noise.begin() + at, categories);
  Inputs inputs = word_inputs(op, noise, key, stream);
  inputs.push_back(logits.node());
  return array(
      make_node(kCategorical, shape, uint32, stream, std::move(inputs), {nodes::axis_bit(at)}));
}

array categorical(const array& logits, int axis, int64_t num_samples, const OptionalKey& key,
                  StreamOrDevice s) {
  const int along = checked_axis("categorical", axis, logits.shape());
  Shape shape = nodes::reduced_shape(logits.shape(), nodes::axis_bit(along), /*keepdims=*/false);
  shape.push_back(num_samples);
  return categorical(expand_dims(logits, -1, s), along, shape, key, s);
}

array categorical(const array& logits, int axis, const OptionalKey& key, StreamOrDevice s) {
  const AxisMask along = nodes::checked_axes("categorical", axis, logits.shape());
  return categorical(logits, axis, nodes::reduced_shape(logits.shape(), along, /*keepdims=*/false),
                     key, s);
}

array permutation(int64_t count, const OptionalKey& key, StreamOrDevice s) {
  if (count < 0 || count - 1 > UINT32_MAX) {
    fail("permutation", "The count is ", count, ", but must be from 0 to 2^32.");
  }
  return argsort(bits({count}, 4, key, s), 0, s);
}

array permutation(const array& a, int axis, const OptionalKey& key, StreamOrDevice s) {
  const int along = checked_axis("permutation", axis, a.shape());
  return take(a, permutation(a.shape()[along], key, s), along, s);
}

}  // namespace mlx_like::random
