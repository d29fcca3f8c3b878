#include "mlx_like/runtime/backend.h"

#include "mlx_like/base/error.h"

namespace mlx_like {
namespace {

[[noreturn]] void refuse(std::string_view what) {
  fail<DeviceError>("backend", "This device's backend does not offer ", what, ".");
}

}  // namespace

void Queue::copy_from_peer(void* /*to*/, const void* /*from*/, int /*peer*/, size_t /*bytes*/) {
  refuse("copies between devices");
}

void Queue::keep_for_capture(const std::shared_ptr<const void>& /*object*/) { refuse("capture"); }

void Queue::wait_for_word(const uint64_t* /*word*/, uint64_t /*value*/) {
  refuse("waits on memory");
}

void Queue::wait_for_flag(const uint32_t* /*flag*/, uint32_t /*value*/) {
  refuse("waits on memory");
}

std::vector<std::shared_ptr<Partition>> Backend::split(int /*device*/,
                                                       std::span<const int> /*counts*/) {
  refuse("partitions");
}

std::shared_ptr<const Action> Backend::custom_kernel(const CustomKernel& /*kernel*/) {
  refuse("custom kernels");
}

}  // namespace mlx_like
