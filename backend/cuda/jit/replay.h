#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/grid.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/kernels/common/parameters.h"

namespace mlx_like::cuda {

/// A chain of kernels that runs again and again as one CUDA graph. Each run adds its launches as if
/// to a stream, and only those that differ from the last run's are patched, at about a tenth of the
/// cost of launching them. Where the device allows it, each kernel starts before the last one ends.
class Replay {
 public:
  explicit Replay(const Target& target);
  /// Calls no driver function: it retires the graph.
  ~Replay();
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  void begin_run() { added_ = 0; }
  /// Lets the next kernel run beside those that the one before it runs beside, and beside that one.
  void overlap_next(bool overlaps) { overlaps_next_ = overlaps; }
  /// For a kernel of KernelText, whose parameter has these bytes.
  void add(const Kernel& kernel, const Grid& grid, std::span<const uint64_t> parameter);
  /// Adds the last run's kernels again, up to this size.
  void keep_until(size_t size) {
    added_ = size;
    overlaps_next_ = false;
  }
  size_t size() const { return added_; }
  /// The shared memory that a spread grid must ask for if it comes next. The card puts blocks
  /// wherever they fit. So the first of a run of such grids asks for more than half, and then each
  /// of the others finds one place on each multiprocessor.
  uint32_t shared_bytes_to_spread() const;
  void launch(CUstream stream);
  /// Launches the run's kernels without the graph, which stays as it is.
  void launch_singly(CUstream stream) const;

 private:
  struct Node {
    std::shared_ptr<const Kernel> kernel;
    Grid grid;
    std::vector<uint64_t> parameter;
    bool overlaps = false;
    Order order = Order::after;
    bool changed = false;
    CUgraphNode handle = nullptr;
  };

  using Addresses = std::array<void*, 2>;

  CUDA_KERNEL_NODE_PARAMS params_of(Node& node, Addresses& addresses) const;
  void link(CUgraphNode from, CUgraphNode to) const;
  void settle_orders();
  void share_one_carveout();
  void build();
  void retire();

  Target target_;
  /// The partition's, if there is one. A node runs in its own context, whatever the graph's stream.
  CUcontext context_ = nullptr;
  std::vector<Node> nodes_;
  size_t added_ = 0;
  bool overlaps_next_ = false;
  /// The executable graph is patched through the nodes of the graph that it was made from.
  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  /// Of the graph's nodes, or zero if patches cannot bring it up to date.
  size_t built_count_ = 0;
};

/// Destroys the graphs of the device's past replays, as each new graph does. Until then they keep
/// their partitions alive.
void destroy_retired_graphs(Gpu& gpu);

}  // namespace mlx_like::cuda
