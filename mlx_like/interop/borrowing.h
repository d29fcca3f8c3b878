// Memory that is shared with another framework, which may write to it at any time. Such memory is
// never cached elsewhere and never overwritten in place. DLPack and its kin are built on these.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

/// An array over another framework's memory, with no copy. `data` is aligned to its dtype.
///
/// On a GPU the memory is valid after the work so far on `ready_on`, a stream that the other
/// framework can submit to (cuda::export_stream, or a scope's); with no stream it is valid now.
/// `memory.owner` is dropped on a thread of the runtime's, where it may block, once the array is
/// gone and no device still reads it.
array borrow(const Tensor& memory, Device device, const Stream& ready_on = {});

/// Whether the array has been evaluated, and lies in memory that is borrowed or lent.
bool is_shared(const array& x);

/// Memory that `lend` has handed out.
struct Loan {
  /// Its owner keeps the memory alive. Dropping that never blocks.
  Tensor memory;
  Device device;
};

/// Where an array's elements were, or will be, computed. It schedules the array, and does not wait.
Device home_device(const array& x);

/// An array's own memory on a device, or a copy there if its home is elsewhere.
///
/// For the CPU it waits until the array is computed. For a GPU it waits only until the work is with
/// the driver, and makes the consumer's stream, if one is given, wait for it. It throws a failure
/// that is known by then. Arrays that share their storage with `x` see the borrower's writes.
Loan lend(const array& x, Device device, std::optional<uintptr_t> consumer_stream = {});

}  // namespace mlx_like
