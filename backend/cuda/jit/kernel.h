#pragma once

#include <cuda.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "backend/cuda/jit/grid.h"

namespace mlx_like::cuda {

class Compilation;
class Gpu;

/// A generated kernel on one device. Any thread may use it, with that device's context current.
class Kernel {
 public:
  /// The device's one kernel for this source; a new one starts compiling in the background. The
  /// device's cache is always the last holder, so dropping the pointer never blocks.
  static std::shared_ptr<Kernel> find(Gpu& gpu, const std::string& source);

  explicit Kernel(std::shared_ptr<Compilation> compilation);
  /// Waits for the device.
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// The first launch waits for the compiler. The arguments must have the parameters' exact types.
  template <class... Values>
  void launch(CUstream stream, const Grid& grid, const Values&... arguments) {
    const void* addresses[] = {&arguments...};
    launch_with(stream, grid, addresses);
  }

 private:
  void launch_with(CUstream stream, const Grid& grid, const void** arguments);
  CUfunction load();

  std::mutex loading_;
  std::shared_ptr<Compilation> compilation_;
  CUmodule module_ = nullptr;
  std::atomic<CUfunction> function_ = nullptr;
};

}  // namespace mlx_like::cuda
