// Sharing CUDA streams with another framework. A handle is a cudaStream_t as a number, so that no
// CUDA header is needed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "mlx_like/runtime/stream.h"

namespace mlx_like {
class ForeignUse;
}  // namespace mlx_like

namespace mlx_like::cuda {

/// Makes another framework's stream the calling thread's default until the scope ends. Scopes nest.
///
/// Entering touches neither the handle nor the driver. Work that is evaluated on the stream is with
/// the driver when `eval` or `async_eval` returns, and is captured if the stream is being captured.
class RawStreamScope {
 public:
  /// The handle is a stream of GPU number `device`, and must outlive the scope.
  RawStreamScope(int device, uintptr_t handle);
  /// Closes the scope if that has not been done, and swallows any error.
  ~RawStreamScope();
  RawStreamScope(const RawStreamScope&) = delete;
  RawStreamScope& operator=(const RawStreamScope&) = delete;

  /// Good for ops only while a scope of this handle is open.
  const Stream& stream() const { return stream_; }

  /// Submits the live arrays that were built on the stream, and restores the earlier default, also
  /// if it throws. After that the handle is not used again. It may block.
  void close();

 private:
  std::unique_ptr<ForeignUse> use_;
  Stream stream_;
  uintptr_t outer_handle_;
  std::optional<StreamContext> context_;
};

/// The handle of the calling thread's innermost scope for this device, or 0 if there is none.
uintptr_t get_raw_stream(int device = 0);

/// The handle of a GPU stream, valid while the stream lives. It waits until the stream's work is
/// with the driver, and from then on every evaluation on that stream does.
uintptr_t export_stream(const Stream& stream);

/// Makes the stream's later work wait, on the GPU, until a flag in device memory is at least
/// `value`. The flag must stay valid until then. Until then, too, loading a kernel or freeing
/// memory blocks in any thread, so whoever sets the flag must need neither.
void stream_wait_value(const uint32_t* flag, uint32_t value, StreamOrDevice s = {});

}  // namespace mlx_like::cuda
