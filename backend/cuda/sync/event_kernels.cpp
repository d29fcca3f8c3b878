#include "backend/cuda/sync/event_kernels.h"

#include <array>

#include "backend/cuda/driver/embedded.h"
#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/sync/event_slot.h"

namespace mlx_like::cuda {

extern const std::span<const EmbeddedFile> kEventFatbin;

namespace {

CUfunction function_of(CUmodule module, const char* name) {
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, name), "cuModuleGetFunction");
  return function;
}

/// The source that the loaded code came from decides this, and not the card that runs it.
bool waits_for_earlier_kernels(CUfunction function) {
  int architecture = 0;
  check(driver().cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, function),
        "cuFuncGetAttribute");
  return architecture >= 90;
}

template <class... Values>
void launch_one_thread(CUfunction function, CUstream stream, Values... values) {
  std::array<void*, sizeof...(values)> pointers{static_cast<void*>(&values)...};
  check(driver().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, pointers.data(), nullptr),
        "cuLaunchKernel");
}

}  // namespace

const EventKernels& EventKernels::of(Gpu& gpu) { return per_device<EventKernels>(gpu); }

EventKernels::EventKernels(Gpu& gpu) {
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, kEventFatbin[0].contents.data()), "cuModuleLoadData");
  wait_ = function_of(module, "wait_for_any_word");
  raise_ = function_of(module, "raise_word");
  store_ = function_of(module, "store_word");
  overlaps_ = gpu.compute_capability() >= 90 && waits_for_earlier_kernels(store_);

  const EventSlot slot(gpu);
  const CudaStream stream(gpu);
  store(stream.get(), &slot.device_word(gpu.index()), 1);
  raise(stream.get(), &slot.device_word(gpu.index()), 2);
  wait(stream.get(), slot.words(), 2);
  stream.synchronize();
}

void EventKernels::wait(CUstream stream, std::span<uint64_t> words, uint64_t value) const {
  launch_one_thread(wait_, stream, words.data(), static_cast<uint32_t>(words.size()), value);
}

void EventKernels::raise(CUstream stream, uint64_t* word, uint64_t value) const {
  launch_one_thread(raise_, stream, word, value);
}

void EventKernels::store(CUstream stream, uint64_t* word, uint64_t value) const {
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, stream, &overlap, overlaps_ ? 1U : 0U};
  std::array<void*, 2> pointers{static_cast<void*>(&word), &value};
  check(driver().cuLaunchKernelEx(&config, store_, pointers.data(), nullptr), "cuLaunchKernelEx");
}

}  // namespace mlx_like::cuda
