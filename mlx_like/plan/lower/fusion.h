#pragma once

#include "mlx_like/plan/lower/draft.h"

namespace mlx_like::plan {

/// What a kernel is to a later store.
enum class FusionKind : uint8_t {
  producer,  ///< it makes some of the store's inputs, which can then stay in registers
  sibling,   ///< it reads some of the same inputs, or writes another piece of the same result
};

/// Moves the one store of `guest` into `host`, an earlier kernel, and says whether that was
/// possible.
///
/// A sibling must sweep and reduce the same space. A producer may also be a reshape away, or have
/// its rows in another order, or have a row for each of the guest's points. That is how a chain
/// with several outputs, a reduction with its epilogue, several reductions over one row, and a
/// result with its copy into a slice each become one kernel.
bool fuse(Draft& draft, Kernel& host, const Kernel& guest, FusionKind fusion_kind);

/// In the units of Cost::size.
int kernel_size(Draft& draft, const std::vector<Store>& stores);

}  // namespace mlx_like::plan
