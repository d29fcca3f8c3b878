#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/grid.h"

namespace mlx_like::cuda {

/// A chain of kernels that runs again and again as one CUDA graph. Each run adds its launches as if
/// to a stream, and only those that differ from the last run's are patched, at about a tenth of the
/// cost of launching them.
class Replay {
 public:
  explicit Replay(Gpu& gpu) : gpu_(gpu) {}
  /// Calls no driver function: the device's next new graph destroys this one.
  ~Replay();
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  void begin_run() { added_ = 0; }
  /// The kernel takes one parameter, with these bytes.
  void add(CUfunction function, const Grid& grid, std::span<const uint64_t> parameter);
  void launch(CUstream stream);

 private:
  struct Node {
    CUfunction function = nullptr;
    Grid grid;
    std::vector<uint64_t> parameter;
    bool changed = false;
    CUgraphNode handle = nullptr;
  };

  void build();
  void retire();

  Gpu& gpu_;
  std::vector<Node> nodes_;
  size_t added_ = 0;
  /// The executable graph is patched through the nodes of the graph that it was made from.
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  size_t built_count_ = 0;
};

}  // namespace mlx_like::cuda
