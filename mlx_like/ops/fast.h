// The layers of a transformer: norms, rotary positions, attention and the loss.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like::fast {

/// Scales the last axis to a root mean square of 1, and then by the vector `weight`.
array rms_norm(const array& x, const std::optional<array>& weight, double eps,
               StreamOrDevice s = {});

/// Brings the last axis to mean 0 and variance 1, and then applies the vectors `weight` and `bias`.
array layer_norm(const array& x, const std::optional<array>& weight,
                 const std::optional<array>& bias, double eps, StreamOrDevice s = {});

/// Rotates pairs among the first `dims` features of an array of shape (batch, …, length, features):
/// neighbours if `traditional`, and else features dims / 2 apart.
///
/// At position t, pair i turns by scale (t + offset) / freqs[i]. Give either `freqs` or `base`,
/// which stands for freqs[i] = base^(2i / dims). An array of offsets has one, or one for each
/// example.
array rope(const array& x, int64_t dims, bool traditional, std::optional<double> base, double scale,
           int64_t offset, const std::optional<array>& freqs = {}, StreamOrDevice s = {});
array rope(const array& x, int64_t dims, bool traditional, std::optional<double> base, double scale,
           const array& offset, const std::optional<array>& freqs = {}, StreamOrDevice s = {});

/// softmax(scale q kᵀ + mask) v, on arrays of shape (batch, heads, length, features), with the
/// scores in float32 or wider. Consecutive query heads share a key head if there are fewer of them.
///
/// `mask_mode` is "causal", where the last query sees every key, or else "" or "array". `mask`
/// broadcasts to (batch, query heads, queries, keys); it is added, or as bool keeps where true.
/// `sinks` has one more logit for each query head, which draws weight but has no value.
array scaled_dot_product_attention(const array& queries, const array& keys, const array& values,
                                   double scale, std::string_view mask_mode = "",
                                   const std::optional<array>& mask = {},
                                   const std::optional<array>& sinks = {}, StreamOrDevice s = {});

/// The same, where a query sees only the keys less than `window_size` positions from it, unless
/// that is -1. With `force_fused` it throws rather than store the scores.
array windowed_attention(const array& queries, const array& keys, const array& values, double scale,
                         std::string_view mask_mode, const std::optional<array>& mask,
                         const std::optional<array>& sinks, int64_t window_size,
                         bool force_fused = false, StreamOrDevice s = {});

/// Linear attention by the gated delta rule: {output, last state}. At each position the state of a
/// head, (value width, key width), decays by `gamma`, and what it recalls for the key moves towards
/// the value at the rate `beta`. The output is what it then recalls for the query.
///
/// q, k and v are (batch, length, heads, width), where consecutive value heads share a key head.
/// `beta` is (batch, length, value heads), and `gamma` may also have the key width. Where the
/// (batch, length) `mask` is false, the state stays and the output is zero. The state is float32.
std::vector<array> gated_delta_update(const array& q, const array& k, const array& v,
                                      const array& gamma, const array& beta,
                                      const std::optional<array>& initial_state = {},
                                      const std::optional<array>& mask = {}, StreamOrDevice s = {});

/// Mamba-2's selective scan: {output, last state}. At each position the state of a head, (width,
/// state width), decays by exp(dt a) and gains dt x bᵀ. The output is state c + d x.
///
/// x is (batch, length, heads, width), and `dt` (batch, length, heads). b and c are (batch, length,
/// groups, state width), where consecutive heads share a group. a and d have a number for each
/// head. The mask and the state are as above.
std::vector<array> state_space_update(const array& x, const array& dt, const array& a,
                                      const array& b, const array& c,
                                      const std::optional<array>& d = {},
                                      const std::optional<array>& initial_state = {},
                                      const std::optional<array>& mask = {}, StreamOrDevice s = {});

/// −log softmax(logits)[target] along the last axis, in float32.
array cross_entropy(const array& logits, const array& targets, StreamOrDevice s = {});

}  // namespace mlx_like::fast
