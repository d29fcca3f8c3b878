#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/composition.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/recurrence.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {
namespace {

/// The shapes that an op's keys and values imply for its other operands.
class Extents {
 public:
  Extents(std::string_view op, std::string_view keys_name, const array& keys,
          std::string_view values_name, const array& values)
      : op_(op) {
    if (keys.ndim() != 4 || values.ndim() != 4 || keys.shape(2) == 0 ||
        values.shape(2) % keys.shape(2) != 0) {
      fail(op, keys_name, " ", keys.shape(), " and ", values_name, " ", values.shape(),
           " need to be (batch, length, heads, width), and the heads of ", values_name,
           " a multiple of those of ", keys_name, ".");
    }
    const int64_t batch = keys.shape(0);
    const int64_t length = keys.shape(1);
    const int64_t heads = values.shape(2);
    per_head = {batch, length, heads};
    per_channel = {batch, length, heads, keys.shape(3)};
    state = {batch, heads, values.shape(3), keys.shape(3)};
    check(keys_name, keys, keys.shape());
    check(values_name, values, {batch, length, heads, values.shape(3)});
  }

  void check(std::string_view name, const array& a, const Shape& wanted) const {
    if (a.shape() != wanted) fail(op_, name, " has shape ", a.shape(), ", but needs ", wanted, ".");
    if (is_complex(a.dtype())) fail(op_, name, " must not be complex.");
  }

  array first_state(const std::optional<array>& given, StreamOrDevice s) const {
    if (!given) return zeros(state, float32, s);
    check("initial_state", *given, state);
    return astype(*given, float32, s);
  }

  /// Replaces the values of the tokens that the mask hides.
  array masked(const array& a, const std::optional<array>& mask, double filler,
               StreamOrDevice s) const {
    if (!mask) return a;
    check("mask", *mask, {per_head[0], per_head[1]});
    const array keeps = a.ndim() == 4 ? expand_dims(*mask, {2, 3}, s) : expand_dims(*mask, 2, s);
    return where(keeps, a, nodes::literal(filler, a.dtype()), s);
  }

  Shape per_head, per_channel, state;

 private:
  std::string_view op_;
};

/// Halves stay as they are if all three are of one kind.
Dtype working_dtype(const array& a, const array& b, const array& c) {
  const bool is_shared = a.dtype() == b.dtype() && a.dtype() == c.dtype();
  return is_shared && a.dtype() != float64 ? a.dtype() : float32;
}

array decays_of(const array& steps, const array& a, const Stream& s) {
  return exp(multiply(steps, astype(a, float32, s), s), s);
}

/// output + d x, in `dtype`.
array with_skip(const array& output, const array& d, const array& x, Dtype dtype, const Stream& s) {
  // With a number for each feature, the sum fuses into a user that merges the heads.
  const array each = broadcast_to(expand_dims(d, 1, s), {x.shape(2), x.shape(3)}, s);
  const array skip = astype(contiguous(each, false, s), float32, s);
  return astype(add(output, multiply(x, skip, s), s), dtype, s);
}

}  // namespace

std::vector<array> gated_delta_update(const array& q, const array& k, const array& v,
                                      const array& gamma, const array& beta,
                                      const std::optional<array>& initial_state,
                                      const std::optional<array>& mask, StreamOrDevice s) {
  constexpr std::string_view kOp = "gated_delta_update";
  if (!is_floating(q.dtype())) fail(kOp, "This op is not defined for ", q.dtype(), ".");
  const Extents extents(kOp, "q", q, "v", v);
  extents.check("k", k, q.shape());
  extents.check("gamma", gamma, gamma.ndim() == 4 ? extents.per_channel : extents.per_head);
  extents.check("beta", beta, extents.per_head);

  const Dtype dtype = working_dtype(q, k, v);
  const auto operand = [&](const array& a, Dtype to, double filler = 0) {
    return extents.masked(astype(a, to, s), mask, filler, s);
  };
  const Recurrence recurrence{.queries = operand(q, dtype),
                              .keys = operand(k, dtype),
                              .values = operand(v, dtype),
                              .decays = operand(gamma, float32, /*filler=*/1),
                              .rates = operand(beta, float32),
                              .state = extents.first_state(initial_state, s),
                              .corrects = true};
  const std::vector<array> outputs = recurrence.apply(s);
  return {astype(outputs[0], q.dtype(), s), outputs[1]};
}

std::vector<array> state_space_update(const array& x, const array& dt, const array& a,
                                      const array& b, const array& c, const std::optional<array>& d,
                                      const std::optional<array>& initial_state,
                                      const std::optional<array>& mask, StreamOrDevice s) {
  constexpr std::string_view kOp = "state_space_update";
  if (!is_floating(x.dtype())) fail(kOp, "This op is not defined for ", x.dtype(), ".");
  const Extents extents(kOp, "B", b, "x", x);
  extents.check("C", c, b.shape());
  extents.check("dt", dt, extents.per_head);
  extents.check("A", a, {x.shape(2)});
  if (d) extents.check("D", *d, {x.shape(2)});

  const Dtype dtype = working_dtype(x, b, c);
  const auto operand = [&](const array& given, Dtype to) {
    return extents.masked(astype(given, to, s), mask, 0, s);
  };
  const Stream stream = to_stream(s);
  const array steps = operand(dt, float32);
  const Recurrence recurrence{.queries = operand(c, dtype),
                              .keys = operand(b, dtype),
                              .values = operand(x, dtype),
                              .decays = nodes::composed<decays_of>(stream, steps, a),
                              .rates = steps,
                              .state = extents.first_state(initial_state, s),
                              .corrects = false};
  std::vector<array> outputs = recurrence.apply(s);
  outputs[0] = d ? nodes::composed<with_skip>(stream, outputs[0], *d, recurrence.values, x.dtype())
                 : astype(outputs[0], x.dtype(), s);
  return outputs;
}

}  // namespace mlx_like::fast
