// The operations of which fused programs are made.
#pragma once

#include <cstdint>
#include <string_view>

#include "mlx_like/base/dtype.h"

namespace mlx_like {

/// One for each row of elementwise.def, and three that mix dtypes.
enum class Op : uint8_t {
#define MLX_LIKE_OP(name, ...) name,
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_OP
  cast,     ///< converts a value from any dtype to any other
  bitcast,  ///< reads the same bits as another dtype of equal size
  select,   ///< (bool, a, b): a where the first is true, else b
};

/// A row of elementwise.def.
struct OpInfo {
  /// The dtypes in which an op computes.
  enum class Domain : uint8_t {
    any,
    number,   ///< all but bool
    ordered,  ///< all but complex
    bits,     ///< bool and integers
    integer,
    floating,
    inexact,
    complex,
    word_pair,  ///< uint64
  };
  /// Its result's dtype: that of the operands, bool, or the real type of a complex one.
  enum class Result : uint8_t { same, boolean, real };
  /// A cheap op is computed again wherever it is needed, and a costly one is stored.
  enum class Cost : uint8_t { cheap, costly };

  std::string_view name;
  int arity;
  Domain domain;
  Result result;
  Cost cost;

  /// Whether the dtype is in the domain.
  constexpr bool accepts(Dtype dtype) const {
    switch (domain) {
      case Domain::number:
        return dtype != bool_;
      case Domain::ordered:
        return !is_complex(dtype);
      case Domain::bits:
        return !is_inexact(dtype);
      case Domain::integer:
        return is_integer(dtype);
      case Domain::floating:
        return is_floating(dtype);
      case Domain::inexact:
        return is_inexact(dtype);
      case Domain::complex:
        return is_complex(dtype);
      case Domain::word_pair:
        return dtype == uint64;
      default:
        return true;
    }
  }

  /// For operands of a dtype that it accepts.
  constexpr Dtype result_dtype(Dtype operand) const {
    if (result == Result::boolean) return bool_;
    return result == Result::real && is_complex(operand) ? float32 : operand;
  }
};

/// The rows, in the order of Op.
inline constexpr OpInfo kOps[] = {
#define MLX_LIKE_OP(name, arity, domain, result, cost) \
  {#name, arity, OpInfo::Domain::domain, OpInfo::Result::result, OpInfo::Cost::cost},
#include "mlx_like/base/elementwise.def"
    // clang-format off
    MLX_LIKE_OP(cast,    1, any, same, cheap)
    MLX_LIKE_OP(bitcast, 1, any, same, cheap)
    MLX_LIKE_OP(select,  3, any, same, cheap)
// clang-format on
#undef MLX_LIKE_OP
};

/// An op's row.
constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }

/// `max` and `min` propagate NaN, and on bool they are "any" and "all". `argmax` and `argmin` give
/// the first position of the extreme, or of a NaN.
enum class Reduction : uint8_t { sum, prod, max, min, argmax, argmin };

/// How a scatter combines an update with the value that is there. Duplicates apply in order.
enum class Combine : uint8_t { replace, add, multiply, maximum, minimum };

}  // namespace mlx_like
