#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "backend/cuda/launch/launcher.h"

namespace mlx_like {
struct CustomKernel;
}  // namespace mlx_like

namespace mlx_like::cuda {

class Compilation;

/// A loaded kernel. A graph's node can name the context to run in only through the second form.
struct EntryPoint {
  CUfunction function = nullptr;
  CUkernel kernel = nullptr;
};

/// A kernel on one device. Any thread may use it, with that device's context current.
class Kernel : public std::enable_shared_from_this<Kernel> {
 public:
  /// The device's one kernel for this source; a new one starts compiling in the background. The
  /// device's cache is always the last holder, so dropping the pointer never blocks.
  static std::shared_ptr<Kernel> find(Gpu& gpu, const std::string& source);
  /// The same for a user's code, which `function` compiles.
  static std::shared_ptr<Kernel> find(Gpu& gpu, const CustomKernel& custom);

  /// Starts compiling a kernel that another size would need, so that `find` has it ready.
  static void speculate(Gpu& gpu, const std::string& source);
  /// Whether speculation is still to be done for steps with this hash. It is true once, so that of
  /// a model's equal layers only one writes the sources. Equal hashes cost no more than a wait.
  static bool should_speculate(Gpu& gpu, uint64_t hash);

  Kernel(Gpu& gpu, std::shared_ptr<Compilation> compilation, std::string name);
  /// Waits for the device.
  ~Kernel();
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  /// The first call waits for the compiler, and loads the module.
  CUfunction function();

  /// For a kernel of KernelText, whose parameter has these bytes.
  void launch(const Launch& launch, const Grid& grid, std::span<const uint64_t> parameter);

  template <class Parameters>
  void launch_with(const Launch& to, const Grid& grid, const Parameters& parameters) {
    launch(to, grid, std::bit_cast<std::array<uint64_t, sizeof(Parameters) / 8>>(parameters));
  }

  // These two are for a kernel that `launch` has loaded.
  const EntryPoint& entry() const { return entry_; }
  void launch_directly(CUstream stream, const Grid& grid, std::span<const uint64_t> parameter,
                       Order order) const;

 private:
  void load();
  void allow_shared_bytes(uint32_t bytes);

  Gpu& gpu_;
  const std::string name_;
  std::mutex loading_;
  std::shared_ptr<Compilation> compilation_;
  CUlibrary library_ = nullptr;
  EntryPoint entry_;
  std::atomic<bool> loaded_ = false;
  /// Static shared memory counts towards the 48 KiB that need no asking, so this starts lower.
  std::atomic<uint32_t> allowed_shared_bytes_ = 32768;
};

}  // namespace mlx_like::cuda
