#include "mlx_like/graph/primitive.h"

namespace mlx_like::primitives {

using Kind = Primitive::Kind;

constexpr Primitive input{"input", Kind::input};
constexpr Primitive literal{"literal", Kind::literal};
constexpr Primitive iota{"iota", Kind::iota};
constexpr Primitive elementwise{"elementwise", Kind::elementwise};
constexpr Primitive alias{"alias", Kind::alias};
constexpr Primitive stop_gradient{"stop_gradient", Kind::alias};
constexpr Primitive contiguous{"contiguous", Kind::contiguous};
constexpr Primitive broadcast{"broadcast", Kind::broadcast};
constexpr Primitive reshape{"reshape", Kind::reshape};
constexpr Primitive transpose{"transpose", Kind::transpose};
constexpr Primitive squeeze{"squeeze", Kind::squeeze};
constexpr Primitive expand_dims{"expand_dims", Kind::expand_dims};
constexpr Primitive slice{"slice", Kind::slice};
constexpr Primitive slice_update{"slice_update", Kind::slice_update};
constexpr Primitive concatenate{"concatenate", Kind::concatenate};
constexpr Primitive reduce{"reduce", Kind::reduce};
constexpr Primitive gather{"gather", Kind::gather};
constexpr Primitive scatter{"scatter", Kind::scatter};
constexpr Primitive matmul{"matmul", Kind::matmul};
constexpr Primitive action{"action", Kind::action};
constexpr Primitive routine{"routine", Kind::routine};
constexpr Primitive output{"output", Kind::output};
constexpr Primitive junction{"junction", Kind::junction};

}  // namespace mlx_like::primitives
