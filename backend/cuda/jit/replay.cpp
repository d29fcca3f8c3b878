#include "backend/cuda/jit/replay.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "backend/cuda/driver/green_context.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kMuchSharedMemory = 16 << 10;

/// Graphs that await destruction. The driver lets one that is running finish first.
class RetiredGraphs {
 public:
  static RetiredGraphs& instance() {
    static auto* const graphs = new RetiredGraphs;
    return *graphs;
  }

  void add(const Target& target, CUgraph graph, CUgraphExec executable) {
    const std::lock_guard lock(mutex_);
    graphs_.push_back({&target.gpu, target.partition, graph, executable});
  }

  void destroy_those_of(Gpu& gpu) {
    std::vector<Retired> own;
    {
      const std::lock_guard lock(mutex_);
      std::erase_if(graphs_, [&](const Retired& retired) {
        if (retired.gpu == &gpu) own.push_back(retired);
        return retired.gpu == &gpu;
      });
    }
    if (own.empty()) return;
    const ContextScope scope(gpu);
    for (const Retired& retired : own) {
      if (retired.executable != nullptr) driver().cuGraphExecDestroy(retired.executable);
      driver().cuGraphDestroy(retired.graph);
    }
  }

 private:
  struct Retired {
    const Gpu* gpu;
    std::shared_ptr<GreenContext> partition;
    CUgraph graph;
    CUgraphExec executable;
  };

  std::mutex mutex_;
  std::vector<Retired> graphs_;
};

}  // namespace

void destroy_retired_graphs(Gpu& gpu) { RetiredGraphs::instance().destroy_those_of(gpu); }

Replay::Replay(const Target& target)
    : target_(target), context_(target.partition ? target.partition->context() : nullptr) {}

Replay::~Replay() { retire(); }

void Replay::add(const Kernel& kernel, const Grid& grid, std::span<const uint64_t> parameter) {
  if (added_ == nodes_.size()) nodes_.emplace_back();
  Node& node = nodes_[added_++];
  node.overlaps = std::exchange(overlaps_next_, false);
  if (node.kernel.get() == &kernel && node.grid == grid &&
      std::ranges::equal(node.parameter, parameter)) {
    return;
  }
  // The driver does not promise that a patch changes a node's clusters, so this takes a new graph.
  if (node.grid.blocks_in_cluster != grid.blocks_in_cluster) built_count_ = 0;
  if (node.kernel.get() != &kernel) node.kernel = kernel.shared_from_this();
  node.grid = grid;
  node.parameter.assign(parameter.begin(), parameter.end());
  node.changed = true;
}

uint32_t Replay::shared_bytes_to_spread() const {
  if (added_ > 0 && nodes_[added_ - 1].grid.is_spread) return 0;
  // Each block takes 1 KiB more than it asks for.
  return target_.gpu.card().shared_bytes_per_multiprocessor / 2 - 768;
}

void Replay::launch(CUstream stream) {
  settle_orders();
  if (added_ != built_count_) build();
  for (Node& node : std::span(nodes_).first(added_)) {
    if (!node.changed) continue;
    Addresses addresses;
    const CUDA_KERNEL_NODE_PARAMS params = params_of(node, addresses);
    check(driver().cuGraphExecKernelNodeSetParams(executable_, node.handle, &params),
          "cuGraphExecKernelNodeSetParams");
    node.changed = false;
  }
  check(driver().cuGraphLaunch(executable_, stream), "cuGraphLaunch");
}

void Replay::launch_singly(CUstream stream) const {
  for (const Node& node : std::span(nodes_).first(added_))
    node.kernel->launch_directly(stream, node.grid, node.parameter, Order::alone);
}

CUDA_KERNEL_NODE_PARAMS Replay::params_of(Node& node, Addresses& addresses) const {
  addresses = {node.parameter.data(), &node.order};
  CUDA_KERNEL_NODE_PARAMS params{};
  if (context_ == nullptr) {
    params.func = node.kernel->entry().function;
  } else {
    params.kern = node.kernel->entry().kernel;
    params.ctx = context_;
  }
  params.gridDimX = node.grid.blocks_x;
  params.gridDimY = node.grid.blocks_y;
  params.gridDimZ = node.grid.blocks_z;
  params.blockDimX = node.grid.threads_x;
  params.blockDimY = node.grid.threads_y;
  params.blockDimZ = node.grid.threads_z;
  params.sharedMemBytes = node.grid.shared_bytes;
  params.kernelParams = addresses.data();
  return params;
}

void Replay::settle_orders() {
  for (size_t i = 0; i < added_; ++i) {
    const bool leads = i + 1 < added_ && nodes_[i + 1].overlaps;
    const Order order = nodes_[i].overlaps ? Order::beside : leads ? Order::leading : Order::after;
    nodes_[i].changed |= std::exchange(nodes_[i].order, order) != order;
  }
}

void Replay::build() {
  retire();
  destroy_retired_graphs(target_.gpu);
  check(driver().cuGraphCreate(&graph_, 0), "cuGraphCreate");
  CUgraphNode previous = nullptr;
  for (Node& node : std::span(nodes_).first(added_)) {
    Addresses addresses;
    const CUDA_KERNEL_NODE_PARAMS params = params_of(node, addresses);
    check(driver().cuGraphAddKernelNode(&node.handle, graph_, nullptr, 0, &params),
          "cuGraphAddKernelNode");
    if (previous != nullptr) link(previous, node.handle);
    node.changed = false;
    previous = node.handle;
  }
  share_one_carveout();
  check(driver().cuGraphInstantiateWithFlags(&executable_, graph_, 0), "cuGraphInstantiate");
  built_count_ = added_;
}

// A multiprocessor must be idle to move memory between its cache and its shared memory, so kernels
// overlap only if they want the same of each. Those with many small blocks need the cache more.
void Replay::share_one_carveout() {
  const auto nodes = std::span(nodes_).first(added_);
  if (std::ranges::none_of(nodes, [](const Node& node) { return node.grid.is_spread; })) return;
  CUkernelNodeAttrValue value{};
  value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
  for (const Node& node : nodes) {
    const Grid& grid = node.grid;
    const int64_t blocks = int64_t{grid.blocks_x} * grid.blocks_y * grid.blocks_z;
    if (blocks > int64_t{4} * target_.multiprocessors && grid.shared_bytes < kMuchSharedMemory)
      continue;
    check(driver().cuGraphKernelNodeSetAttribute(
              node.handle, CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, &value),
          "cuGraphKernelNodeSetAttribute");
  }
}

void Replay::link(CUgraphNode from, CUgraphNode to) const {
  CUgraphEdgeData edge{};
  if (target_.gpu.compute_capability() >= 90) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  check(driver().cuGraphAddDependencies(graph_, &from, &to, &edge, 1), "cuGraphAddDependencies");
}

void Replay::retire() {
  if (graph_ == nullptr) return;
  RetiredGraphs::instance().add(target_, std::exchange(graph_, nullptr),
                                std::exchange(executable_, nullptr));
  built_count_ = 0;
}

}  // namespace mlx_like::cuda
