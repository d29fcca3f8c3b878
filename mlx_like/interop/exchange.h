// What DLPack and the CUDA array interface have in common: when to share, when to copy, and on
// which stream. Streams are handles, as in foreign_streams.h.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

#include "mlx_like/interop/borrowing.h"

namespace mlx_like {

/// Memory that cannot be exchanged as asked. In Python it is both a BufferError and a ValueError.
struct ExchangeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// The protocols' names for CUDA's default streams. Neither protocol allows a handle of zero.
inline constexpr uintptr_t kLegacyStream = 1;
inline constexpr uintptr_t kPerThreadStream = 2;

/// What a consumer asks for.
struct ExportOptions {
  /// On a GPU, the consumer's stream, which is made to wait for the array. With none, nothing is.
  std::optional<uintptr_t> stream = kLegacyStream;
  /// By default the array's home. Any other takes a copy.
  std::optional<Device> device = {};
  /// Always, never, or by default only where sharing is impossible.
  std::optional<bool> copy = {};
};

/// How to take in another framework's memory.
struct ImportOptions {
  /// On a GPU, the stream after whose work so far the memory is valid. With none, it is valid now.
  std::optional<uintptr_t> stream = {};
  /// By default the memory's own. Any other takes a copy.
  std::optional<Device> device = {};
  /// As for an export. A copy has the values as of the call: it is made on `stream`, and waited
  /// for if that is not one of the producer's.
  std::optional<bool> copy = {};
};

/// The stream to name to a producer that asks for the consumer's: that of the thread's raw scope,
/// or else one that the thread keeps for imports, so that its default stream is not exported.
uintptr_t import_stream(int device);

/// The stream to name to a consumer that asks for the producer's: that of the thread's raw scope,
/// or else the legacy stream, where a consumer that does not ask is most likely to be.
uintptr_t announced_stream(int device);

/// What `export_memory` gives.
struct Export {
  /// The array that was asked for, or its copy.
  array source;
  /// No stride is negative, since torch ends the process on one.
  Loan loan;
  bool is_copy = false;
  /// The memory was imported as read-only.
  bool is_read_only = false;
};

/// For a protocol that cannot mark read-only memory, such memory is copied.
Export export_memory(const char* op, const array& x, const ExportOptions& options,
                     bool can_mark_read_only);

/// The array itself, or a copy if another framework can write to its memory. The copy is queued at
/// once; on the host it has been made when this returns.
array independent(const array& x);

/// What a producer offers.
struct ForeignMemory {
  /// Its strides count bytes. Neither they nor the address need be aligned.
  Tensor tensor;
  Device device = Device::cpu;
  bool is_read_only = false;
};

/// An array over that memory, or over a copy of it. `op` is the name that errors give.
array import_memory(const char* op, ForeignMemory memory, const ImportOptions& options);

}  // namespace mlx_like
