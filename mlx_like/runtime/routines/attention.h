// Attention that never stores its scores, and its gradients.
//
// Routine::attention
//   inputs   queries (batch, heads, length, width)
//            keys    (batch, key heads, key count, width)
//            values  (batch, key heads, key count, value width)
//            mask    if there is one: it broadcasts to (batch, heads, length, key count)
//            sinks   (heads), if there are any
//            scales and biases of packed keys, and then those of packed values
//   outputs  result  (batch, length, heads, value width)
//            totals  (batch, heads, length), float32, if they are kept: the natural logarithm of
//                    the sum of exp(score) over each query's keys and sink
//
// Routine::attention_gradients
//   inputs   those above, and then the result, the totals, and the result's cotangent
//   outputs  the cotangents of the queries (batch, length, heads, width), of the keys (batch, key
//            count, key heads, width) and of the values (batch, key count, key heads, value width).
//            Unlike other outputs they only lie in rows, and may be parts of one buffer
//
// Parameters of both: the bits of the scale as a double, which is positive, and the window.
//
// Queries, keys, values, the result and the cotangents have one dtype, float32 or a half. As inputs
// they lie in rows, so any stride but the last may be zero. The totals are row-major. The mask and
// the sinks lie anyhow, and have that dtype or float32; the mask may be bool. Consecutive heads
// share a key head.
//
// Packed keys or values are uint32 codes as `quantize` gives them, in rows of a multiple of 16
// bytes. Their scales and biases have the queries' dtype, lie in rows, and have a column for each
// group.
//
// Query i stands at position i + key count − length. It does not see a key that is a window or more
// away, or that is later if the attention is causal. With either of those there is no mask, and no
// more queries than keys. Where a bool mask is false the score is the lowest float32, so a query
// that sees no key gives the mean of the values. For other queries a hidden key need not be read,
// so a NaN in its value may or may not spread.
#pragma once

#include <bit>
#include <cstdint>

#include "mlx_like/base/scalar_quantization.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// The options of both routines.
struct AttentionOptions {
  /// What suits the extents. A backend may use another method, or hand some runs to a library.
  enum class Method : uint8_t {
    /// Few queries for each key head, and no totals.
    decode,
    tiled,
  };

  /// Whether there is a mask, and whether it selects scores or is added to them.
  enum class Mask : uint8_t { none, keeps, adds };

  /// Widths are multiples of the first, up to the second. For gradients they add up to no more.
  static constexpr int64_t kWidthMultiple = 8;
  static constexpr int64_t kMaxWidth = 256;
  /// Halves may be wider, and so may floats with the method `decode`.
  static constexpr int64_t kMaxWideWidth = 512;
  /// Of the queries and of the keys, so that sums of a few positions fit 32 bits.
  static constexpr int64_t kMaxCount = int64_t{1} << 28;

  int16_t width = 0;
  int16_t value_width = 0;
  Method method = Method::tiled;
  /// One that keeps is bool.
  Mask mask = Mask::none;
  bool is_causal = false;
  bool has_window = false;
  bool has_sinks = false;
  bool keeps_totals = false;
  /// Dense, or with the method `decode` also affine.
  WeightFormat key_format = {};
  WeightFormat value_format = {};
};

/// The keys or the values, as they are stored.
struct StoredRows {
  const Tensor& rows;
  int64_t width;
  WeightFormat format;
  /// Null if the format is dense.
  const Tensor* scales = nullptr;
  const Tensor* biases = nullptr;
};

/// A run's operands by name. Those that are absent must not be asked for.
class AttentionRun {
 public:
  /// The run must outlive it.
  explicit AttentionRun(const RoutineRun& run)
      : options(run.options<AttentionOptions>()), run_(run) {}

  /// The operands, for either routine.
  const Tensor& queries() const { return run_.inputs[0]; }
  const Tensor& keys() const { return run_.inputs[1]; }
  const Tensor& values() const { return run_.inputs[2]; }
  const Tensor& mask() const { return run_.inputs[3]; }
  const Tensor& sinks() const {
    return run_.inputs[options.mask == AttentionOptions::Mask::none ? 3 : 4];
  }
  const Tensor& result() const { return is_forward() ? run_.outputs[0] : from_end(3); }
  const Tensor& totals() const { return is_forward() ? run_.outputs[1] : from_end(2); }
  const Tensor& result_cotangent() const { return from_end(1); }
  const Tensor& query_cotangent() const { return run_.outputs[0]; }
  const Tensor& key_cotangent() const { return run_.outputs[1]; }
  const Tensor& value_cotangent() const { return run_.outputs[2]; }

  /// The keys and the values with what it takes to read them, if they may be packed.
  StoredRows stored_keys() const {
    return stored(keys(), options.width, options.key_format,
                  options.value_format.is_dense() ? 2 : 4);
  }
  StoredRows stored_values() const {
    return stored(values(), options.value_width, options.value_format, 2);
  }

  /// The extents.
  int64_t batch() const { return queries().shape[0]; }
  int64_t heads() const { return queries().shape[1]; }
  int64_t length() const { return queries().shape[2]; }
  int64_t key_heads() const { return keys().shape[1]; }
  int64_t key_count() const { return keys().shape[2]; }

  /// Along one of the four axes that the mask broadcasts to.
  int64_t mask_stride(size_t axis) const {
    const size_t rank = mask().strides.size();
    return axis + rank < 4 ? 0 : mask().strides[axis + rank - 4];
  }

  /// The factor of the scores.
  float scale() const { return static_cast<float>(std::bit_cast<double>(run_.parameters[0])); }
  /// At most kMaxCount, which hides nothing.
  int64_t window() const { return run_.parameters[1]; }

  /// As far as there are keys, query i sees those from i + first_seen() to i + last_seen().
  int64_t first_seen() const { return key_count() - length() - (window() - 1); }
  int64_t last_seen() const {
    return key_count() - length() + (options.is_causal ? 0 : window() - 1);
  }

  const AttentionOptions options;

 private:
  bool is_forward() const { return run_.step.routine == Routine::attention; }
  const Tensor& from_end(size_t count) const { return run_.inputs[run_.inputs.size() - count]; }
  StoredRows stored(const Tensor& rows, int64_t width, WeightFormat format, size_t scales) const {
    if (format.is_dense()) return {rows, width, format};
    return {rows, width, format, &from_end(scales), &from_end(scales - 1)};
  }

  const RoutineRun& run_;
};

}  // namespace mlx_like
