#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::fast {
namespace {

constexpr std::string_view kOp = "gated_delta_update";

void check_operand(std::string_view name, const array& a, const Shape& wanted) {
  if (a.shape() != wanted) fail(kOp, name, " has shape ", a.shape(), ", but needs ", wanted, ".");
  if (is_complex(a.dtype())) fail(kOp, name, " must not be complex.");
}

}  // namespace

std::vector<array> gated_delta_update(const array& q, const array& k, const array& v,
                                      const array& gamma, const array& beta,
                                      const std::optional<array>& initial_state,
                                      const std::optional<array>& mask, StreamOrDevice s) {
  if (q.ndim() != 4 || v.ndim() != 4 || q.shape(2) == 0 || v.shape(2) % q.shape(2) != 0) {
    fail(kOp, "q ", q.shape(), " and v ", v.shape(), " need to be (batch, length, heads, width), ",
         "and the heads of v a multiple of those of q.");
  }
  if (!is_floating(q.dtype())) fail(kOp, "This op is not defined for ", q.dtype(), ".");
  const int64_t batch = q.shape(0);
  const int64_t length = q.shape(1);
  const int64_t heads = v.shape(2);
  const Shape per_head{batch, length, heads};
  const Shape state_shape{batch, heads, v.shape(3), q.shape(3)};
  check_operand("k", k, q.shape());
  check_operand("v", v, {batch, length, heads, v.shape(3)});
  check_operand("gamma", gamma,
                gamma.ndim() == 4 ? Shape{batch, length, heads, q.shape(3)} : per_head);
  check_operand("beta", beta, per_head);
  if (initial_state) check_operand("initial_state", *initial_state, state_shape);
  if (mask) check_operand("mask", *mask, {batch, length});

  // Each operand of a step broadcasts to the state.
  const auto spread = [&](const array& a, const std::vector<int>& new_axes) {
    return expand_dims(astype(a, float32, s), new_axes, s);
  };
  const array queries = spread(repeat(q, heads / q.shape(2), 2, s), {3});
  const array keys = spread(repeat(k, heads / q.shape(2), 2, s), {3});
  const array values = spread(v, {4});
  const array decays = gamma.ndim() == 4 ? spread(gamma, {3}) : spread(gamma, {3, 4});
  const array rates = spread(beta, {3, 4});

  array state = initial_state ? astype(*initial_state, float32, s) : zeros(state_shape, s);
  std::vector<array> outputs;
  for (int64_t t = 0; t < length; ++t) {
    const auto now = [&](const array& a) { return take(a, t, 1, s); };
    const array key = now(keys);
    const array decayed = multiply(state, now(decays), s);
    const array recalled = sum(multiply(decayed, key, s), -1, /*keepdims=*/true, s);
    const array change = multiply(subtract(now(values), recalled, s), now(rates), s);
    const array next = add(decayed, multiply(change, key, s), s);
    outputs.push_back(sum(multiply(next, now(queries), s), -1, /*keepdims=*/false, s));
    state = mask ? where(expand_dims(now(*mask), {1, 2, 3}, s), next, state, s) : next;
  }
  array output = length == 0 ? zeros(v.shape(), s) : stack(outputs, 1, s);
  if (mask) output = where(expand_dims(*mask, {2, 3}, s), output, nodes::number(0), s);
  return {astype(output, q.dtype(), s), state};
}

}  // namespace mlx_like::fast
