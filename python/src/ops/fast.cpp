// The building blocks of transformers in `mx.fast`.
#include "mlx_like/ops/fast.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

array rotate(const array& a, int64_t dims, bool traditional, std::optional<double> base,
             double scale, Argument offset, const std::optional<array>& freqs, StreamOrDevice s) {
  if (PyLong_CheckExact(offset.object)) {
    return fast::rope(a, dims, traditional, base, scale, offset.as<int64_t>(), freqs, s);
  }
  return fast::rope(a, dims, traditional, base, scale, offset.as<array>(), freqs, s);
}

array attend(const array& q, const array& k, const array& v, double scale, int64_t window_size,
             Argument mask, const std::optional<array>& sinks, bool force_fused, StreamOrDevice s) {
  const bool is_mode = PyUnicode_Check(mask.object);
  return fast::windowed_attention(q, k, v, scale, is_mode ? mask.as<std::string>() : "",
                                  is_mode ? std::nullopt : mask.as<std::optional<array>>(), sinks,
                                  window_size, force_fused, s);
}

}  // namespace

void bind_fast(nb::module_& m) {
  const nb::module_ fast = m.def_submodule("fast", "The building blocks of transformers.");
  def(fast, "rms_norm(x, weight, eps, *, stream=None)",
      "Scales the last axis to a root mean square of 1, and then by the vector `weight`.",
      fast::rms_norm);
  def(fast, "layer_norm(x, weight, bias, eps, *, stream=None)",
      "Brings the last axis to mean 0 and variance 1, then applies the vectors `weight` and "
      "`bias`.",
      fast::layer_norm);
  def(fast, "rope(a, dims, *, traditional, base, scale, offset, freqs=None, stream=None)",
      "Rotates pairs among the first `dims` features of an array (batch, ..., length, "
      "features).\n\n"
      "A pair is two neighbours if `traditional`, and else two features dims / 2 apart. At "
      "position\n"
      "t, pair i turns by scale * (t + offset) / freqs[i]. Give either `freqs` or `base`, which\n"
      "stands for freqs[i] = base ** (2 * i / dims). `offset` may have an entry for each example.",
      rotate);
  def(fast,
      "scaled_dot_product_attention(q, k, v, *, scale, window_size=-1, "
      "mask: str | Operand | None = None, sinks=None, force_fused=False, stream=None)",
      "softmax(scale * q @ k.T + mask) @ v, on arrays of shape (batch, heads, length, "
      "features).\n\n"
      "Consecutive query heads share a key head if there are fewer of those. With mask='causal'\n"
      "the last query sees every key. An array mask is added, or as bool keeps where it is true.\n"
      "`sinks` holds one more logit for each query head, which draws weight but has no value.\n"
      "A query sees no key that is `window_size` or more positions away, unless that is -1.\n"
      "With `force_fused`, arguments for which the scores would have to be stored are an error.",
      attend);
  def(fast, "gated_delta_update(q, k, v, gamma, beta, initial_state=None, mask=None, stream=None)",
      "Linear attention by the gated delta rule. Gives the output, and the last state in float32."
      "\n\nAt each position a head's state, (value width, key width), decays by `gamma`, and what "
      "it\n"
      "recalls for the key moves towards the value at the rate `beta`. The output is what it then\n"
      "recalls for the query. q, k and v are (batch, length, heads, width), where consecutive "
      "value\n"
      "heads share a key head. `beta` is (batch, length, value heads), and `gamma` may also have "
      "the\n"
      "key width. Where the (batch, length) `mask` is false, the state stays and the output is "
      "zero.",
      fast::gated_delta_update);
  def(fast,
      "state_space_update(x, dt, A, B, C, D=None, initial_state=None, mask=None, *, stream=None)",
      "Mamba-2's selective scan. Gives the output, and the last state in float32.\n\n"
      "At each position a head's state, (width, state width), decays by exp(dt * A) and gains\n"
      "dt * outer(x, B). The output is state @ C + D * x. x is (batch, length, heads, width),\n"
      "and dt is (batch, length, heads). B and C are (batch, length, groups, state width), where\n"
      "consecutive heads share a group. A and D have a number for each head. Where the\n"
      "(batch, length) `mask` is false, the state stays and the output is zero.",
      fast::state_space_update);
  def(fast, "cross_entropy(logits, targets, *, stream=None)",
      "-log(softmax(logits)) of each target's class along the last axis, in float32.",
      fast::cross_entropy);
}

}  // namespace mlx_like::python
