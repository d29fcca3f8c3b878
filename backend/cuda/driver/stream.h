#pragma once

#include <memory>

#include "backend/cuda/driver/device.h"

namespace mlx_like::cuda {

/// Owns a stream that does not synchronise with the default one. Its work may outlive it.
class CudaStream {
 public:
  /// The driver clamps the priority. A green context must outlive its stream.
  explicit CudaStream(Gpu& gpu, int priority = 0, CUgreenCtx green = nullptr);
  ~CudaStream();
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  CUstream get() const { return stream_; }
  void synchronize() const;

 private:
  Gpu& gpu_;
  CUstream stream_ = nullptr;
};

/// Whether the handle is one of the three that name a stream of the thread's current context.
inline bool is_default_stream(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

// These need the stream's context to be current.

/// Handles are reused, but no two streams of a process have the same id.
unsigned long long id_of(CUstream stream);

bool is_capturing(CUstream stream);

/// The graph that the stream is being captured into keeps the object, as do the graph's copies and
/// executables. A thread of the driver's drops it, where the driver must not be called.
void give_to_captured_graph(CUstream stream, std::shared_ptr<const void> object);

}  // namespace mlx_like::cuda
