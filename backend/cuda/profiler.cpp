#include "backend/cuda/profiler.h"

#include <nvtx3/nvToolsExt.h>

#include "mlx_like/runtime/host/profiler.h"

namespace mlx_like::cuda {
namespace {

nvtxDomainHandle_t domain = nullptr;

void push_range(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain, &attributes);
}

void pop_range() { nvtxDomainRangePop(domain); }

}  // namespace

void offer_ranges_to_profiler() {
  // With no tool attached, NVTX makes no domain.
  domain = nvtxDomainCreateA("mlx_like");
  if (domain != nullptr) set_range_hooks({push_range, pop_range});
}

}  // namespace mlx_like::cuda
