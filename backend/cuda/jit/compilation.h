#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "backend/cuda/jit/author.h"
#include "backend/cuda/jit/disk_cache.h"

namespace mlx_like::cuda {

/// One source on its way to a cubin. Any thread may use it, and the first that needs it compiles.
class Compilation {
 public:
  Compilation(std::string source, int compute_capability, DiskCache cache,
              Author author = Author::generator);
  /// One that was done elsewhere: `cubin` returns the image, which may also be a fatbin or PTX.
  explicit Compilation(std::string image);

  /// Has another thread call `cubin`, unless the compilation is dropped first.
  static void start_in_background(const std::shared_ptr<Compilation>& compilation);
  /// The same for one that no work needs yet, on other threads and fewer. A later call of
  /// `start_in_background` says that some work does.
  static void start_speculatively(const std::shared_ptr<Compilation>& compilation);
  /// Speculation does not count.
  static bool is_background_busy();

  /// From the disk cache, or else from NVRTC. Throws DeviceError; the next call then tries again.
  const std::string& cubin();

 private:
  const std::string source_;
  const int compute_capability_ = 0;
  const DiskCache cache_{""};
  const Author author_ = Author::user;
  std::atomic<bool> is_speculative_ = false;
  std::mutex mutex_;
  std::string cubin_;
};

}  // namespace mlx_like::cuda
