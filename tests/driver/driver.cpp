// A stand-in for NVIDIA's driver, under which the CUDA plugin chooses and compiles its kernels for
// any card. It runs none of them, so results are meaningless. It prints what each launch needs.
//
// STAND_IN_CARD describes the card: its compute capability, the shared bytes of a block, the
// threads of a multiprocessor, and whether it is integrated. With STAND_IN_SHOWS_GRAPHS, it also
// prints the parameters of a graph's kernels at each of its launches.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tests/driver/cubin.h"

namespace mlx_like::stand_in {
namespace {

constexpr size_t kMemoryBytes = size_t{8} << 30;
constexpr size_t kAlignment = 512;
/// What the driver keeps of each block's shared memory. From 9.0 on, a cubin counts it.
constexpr int kReservedSharedBytes = 1024;

struct Card {
  Card() {
    const char* text = std::getenv("STAND_IN_CARD");
    std::istringstream(text == nullptr ? "" : text) >> capability >> shared_bytes >> threads >>
        is_integrated;
  }

  int capability = 0;
  int shared_bytes = 0;
  int threads = 0;
  int is_integrated = 0;
};
const Card card;

/// The managed memory, in which the plugin keeps its counters and nothing else.
alignas(kAlignment) uint64_t counters[1 << 16];
std::atomic<size_t> used_counters = 0;

thread_local CUcontext current = nullptr;

template <class Handle>
CUresult make(Handle* handle) {
  static std::atomic<uintptr_t> count = 0;
  *handle = std::bit_cast<Handle>(++count * kAlignment);
  return CUDA_SUCCESS;
}

template <class To, class From>
CUresult give(To* to, From value) {
  *to = static_cast<To>(std::move(value));
  return CUDA_SUCCESS;
}

void* allocate(size_t bytes) {
  const size_t size = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  void* memory = std::aligned_alloc(kAlignment, size);
  return memory == nullptr ? nullptr : std::memset(memory, 0, size);
}

template <class T>
CUresult fill(CUdeviceptr address, T value, size_t count) {
  std::fill_n(std::bit_cast<T*>(address), count, value);
  return CUDA_SUCCESS;
}

const KernelFacts& facts_of(CUfunction function) {
  return *reinterpret_cast<KernelFacts*>(function);
}

using Words = std::vector<uint64_t>;

struct Node {
  /// No patch may change it.
  uint32_t blocks_in_cluster;
  Words parameters = {};
};
/// It also serves as its own executable form.
using Graph = std::deque<Node>;

Words words_of(const KernelFacts& facts, void** parameters) {
  Words words;
  for (size_t i = 0; i < facts.parameter_bytes.size(); ++i) {
    const size_t first = words.size();
    words.resize(first + (facts.parameter_bytes[i] + 7) / 8);
    std::memcpy(&words[first], parameters[i], facts.parameter_bytes[i]);
  }
  return words;
}

/// A kernel that raises a counter has its address, and next the value, among its parameters.
void raise_counters(const Words& words) {
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i] - std::bit_cast<uintptr_t>(&counters[0]) >= sizeof counters) continue;
    const std::atomic_ref counter(*std::bit_cast<uint64_t*>(words[i]));
    counter = std::max(counter.load(), words[i + 1]);
  }
}

int attribute_of(CUdevice_attribute name) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return card.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return card.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return card.shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return card.shared_bytes + kReservedSharedBytes;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return card.threads;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return card.is_integrated;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 48;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      return 1;
    default:
      return 0;
  }
}

}  // namespace
}  // namespace mlx_like::stand_in

using namespace mlx_like::stand_in;

// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int) { return give(device, 0); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, kMemoryBytes); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice) {
  return give(value, attribute_of(name));
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return make(context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }

// All work is done when it is given.
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) { return make(stream); }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream) {
  std::printf("query\n");
  std::fflush(stdout);
  return CUDA_SUCCESS;
}
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
CUresult cuEventCreate(CUevent* event, unsigned) { return make(event); }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }

// On an integrated card, the page cache has taken all that was free.
CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *total = kMemoryBytes;
  return give(free, card.is_integrated != 0 ? 0 : kMemoryBytes);
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return give(address, std::bit_cast<CUdeviceptr>(allocate(bytes)));
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return give(memory, allocate(bytes));
}
CUresult cuMemFreeHost(void* memory) {
  std::free(memory);
  return CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeHost(std::bit_cast<void*>(address)); }
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned) {
  const size_t first = used_counters.fetch_add(bytes / sizeof(uint64_t));
  if (first * sizeof(uint64_t) + bytes > sizeof counters) return CUDA_ERROR_OUT_OF_MEMORY;
  return give(address, std::bit_cast<CUdeviceptr>(&counters[first]));
}
CUresult cuMemAdvise(CUdeviceptr, size_t, CUmem_advise, CUmemLocation) { return CUDA_SUCCESS; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  std::memcpy(std::bit_cast<void*>(to), std::bit_cast<const void*>(from), bytes);
  return CUDA_SUCCESS;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream) {
  return fill(to, value, count);
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
  return fill(to, value, count);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_SUCCESS;
}

// The only module is that of the event kernels, each of which takes a counter and a value.
CUresult cuModuleLoadData(CUmodule* module, const void*) { return make(module); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  static KernelFacts facts{.parameter_bytes = {8, 4}};
  return give(function, reinterpret_cast<CUfunction>(&facts));
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  const size_t size = size_of_cubin(image);
  if (size == 0) return CUDA_ERROR_NOT_SUPPORTED;
  return give(library,
              reinterpret_cast<CUlibrary>(new std::string(static_cast<const char*>(image), size)));
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  auto* facts = new KernelFacts(facts_of(*reinterpret_cast<std::string*>(library), name));
  if (card.capability >= 90 && facts->shared_bytes > 0) facts->shared_bytes -= kReservedSharedBytes;
  return give(kernel, reinterpret_cast<CUkernel>(facts));
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return give(function, reinterpret_cast<CUfunction>(kernel));
}
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) {
  return CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute name, CUfunction function) {
  if (name == CU_FUNC_ATTRIBUTE_PTX_VERSION) return give(value, card.capability);
  if (name == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
    return give(value, facts_of(function).shared_bytes);
  if (name == CU_FUNC_ATTRIBUTE_NUM_REGS) return give(value, facts_of(function).registers);
  if (name == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    return give(value, facts_of(function).max_threads);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned x, unsigned y,
                        unsigned z, unsigned shared_bytes, CUstream, void** parameters, void**) {
  const KernelFacts& facts = facts_of(function);
  if (facts.registers > 0) {
    std::printf("launch %u %u %d %u %u\n", x * y * z, facts.max_threads, facts.registers,
                facts.shared_bytes + shared_bytes, facts.local_bytes);
    std::fflush(stdout);
  }
  raise_counters(words_of(facts, parameters));
  return CUDA_SUCCESS;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** parameters,
                          void** extra) {
  const bool needs_clusters = launch->numAttrs > 0 && card.capability < 90;
  if (needs_clusters) return CUDA_ERROR_NOT_SUPPORTED;
  return cuLaunchKernel(function, launch->gridDimX, launch->gridDimY, launch->gridDimZ,
                        launch->blockDimX, launch->blockDimY, launch->blockDimZ,
                        launch->sharedMemBytes, launch->hStream, parameters, extra);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return give(graph, reinterpret_cast<CUgraph>(new Graph));
}
CUresult cuGraphDestroy(CUgraph graph) {
  delete reinterpret_cast<Graph*>(graph);
  return CUDA_SUCCESS;
}
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS* kernel) {
  Graph& nodes = *reinterpret_cast<Graph*>(graph);
  nodes.push_back({facts_of(kernel->func).blocks_in_cluster});
  *node = reinterpret_cast<CUgraphNode>(&nodes.back());
  return cuGraphExecKernelNodeSetParams(nullptr, *node, kernel);
}
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                const CUgraphEdgeData*, size_t) {
  return CUDA_SUCCESS;
}
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID,
                                       const CUkernelNodeAttrValue*) {
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, reinterpret_cast<CUgraphExec>(graph));
}
CUresult cuGraphExecDestroy(CUgraphExec) { return CUDA_SUCCESS; }
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  Node& patched = *reinterpret_cast<Node*>(node);
  const KernelFacts& facts = facts_of(kernel->func);
  if (facts.blocks_in_cluster != patched.blocks_in_cluster) return CUDA_ERROR_INVALID_VALUE;
  return give(&patched.parameters, words_of(facts, kernel->kernelParams));
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  static const bool shows = std::getenv("STAND_IN_SHOWS_GRAPHS") != nullptr;
  const Graph& graph = *reinterpret_cast<Graph*>(executable);
  if (shows) {
    std::printf("graph");
    for (const Node& node : graph) {
      for (const uint64_t word : node.parameters) std::printf(" %" PRIu64, word);
    }
    std::printf("\n");
    std::fflush(stdout);
  }
  for (const Node& node : graph) raise_counters(node.parameters);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
