#include <catch2/catch.hpp>

#include "backend/cuda/driver/api.h"
#include "mlx_like/mlx_like.h"

namespace mlx_like::cuda {
namespace {

/// Its input twice over, by the driver's own copies.
class Twice final : public CustomPrimitive {
 public:
  std::string name() const override { return "twice"; }
  bool runs_on(Device device) const override { return device.type == Device::gpu; }

  std::vector<Output> outputs(const std::vector<array>& inputs) const override {
    return {{{2, inputs[0].size()}, inputs[0].dtype()}};
  }

  void run(Device /*device*/, Queue& queue, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    const size_t bytes = element_count(inputs[0].shape) * size_of(inputs[0].dtype);
    for (std::byte* half : {outputs[0].data, outputs[0].data + bytes}) {
      check(driver().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(half),
                                   reinterpret_cast<CUdeviceptr>(inputs[0].data), bytes,
                                   static_cast<CUstream>(queue.native_handle())),
            "cuMemcpyAsync");
    }
  }
};

TEST_CASE("a custom primitive's work on the CUDA stream is ordered with the ops around it") {
  const array x = arange(10000, Device::cpu) + 1;
  const array twice = apply_primitive(std::make_shared<Twice>(), {x})[0];
  CHECK(device_of(twice) == Device::gpu);
  CHECK(sum(twice - 1, Device::cpu).item<int>() == 10000 * 9999);
}

}  // namespace
}  // namespace mlx_like::cuda
