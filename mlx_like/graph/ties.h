// Primitives that change no value, and only say when work is done and what a failure reaches.
#pragma once

#include "mlx_like/graph/primitive.h"

namespace mlx_like::primitives {

/// An alias whose other inputs are computed too, although nothing may read them.
inline constexpr Primitive dependent{"depends", Primitive::Kind::alias};

/// The same for many values with the same dependencies. The second input is a `dependent` scalar
/// that stands for them all.
inline constexpr Primitive jointly_dependent{"depends_jointly", Primitive::Kind::alias};

/// A junction whose inputs are stored. No later work joins the kernels that come before it.
inline constexpr Primitive barrier{"barrier", Primitive::Kind::junction};

/// An alias of an index array, with a second input that has used the same indices. That input need
/// not be computed. If it is and finds a bad index, the users of this one report the same failure.
inline constexpr Primitive witnessed{"witnessed", Primitive::Kind::alias};

/// An alias with the derivative of its second input, which is equal but need not be computed.
inline constexpr Primitive with_slope_of{"with_slope_of", Primitive::Kind::alias};

// These three make an update that is rolled back if it fails (transforms/commit.h).

/// Inputs: (new value, earlier value). A copy of the first, which only the next two refer to.
inline constexpr Primitive tentative{"tentative", Primitive::Kind::alias};
/// Its inputs are tentative. If any of their new values fails, each gets its earlier value.
inline constexpr Primitive commit{"commit", Primitive::Kind::junction};
/// Inputs: (a tentative value, its commit).
inline constexpr Primitive committed{"committed", Primitive::Kind::alias};

}  // namespace mlx_like::primitives
