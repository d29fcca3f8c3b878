#include "mlx_like/base/error.h"
#include "tests/simulated/controls.h"
#include "tests/simulated/executable.h"
#include "tests/simulated/locked_pages.h"
#include "tests/simulated/memory.h"
#include "tests/simulated/parking.h"
#include "tests/simulated/queue.h"

namespace mlx_like::simulated {
namespace {

class SimulatedBackend : public Backend {
 public:
  std::string name() const override { return "simulated"; }
  int device_count() const override { return kDeviceCount; }

  Properties device_info(int device) const override {
    return {{"device_name", concat("Simulated GPU ", device)},
            {"architecture", std::string("simulated")},
            {"total_memory", static_cast<int64_t>(capacity())}};
  }

  std::map<std::string, std::string> libraries() const override { return {}; }

  void* allocate(Place place, size_t bytes) override { return simulated::allocate(place, bytes); }
  void free(Place place, void* memory, size_t bytes) override {
    await_parks(place.kind == Place::Kind::device ? std::optional(place.device) : std::nullopt);
    simulated::free(place, memory, bytes);
  }
  void released(Place /*place*/, void* memory, size_t bytes) override { poison(memory, bytes); }

  bool lock_pages(void* memory, size_t bytes) override {
    return simulated::lock_pages(memory, bytes);
  }
  void unlock_pages(void* memory, size_t bytes) override { simulated::unlock_pages(memory, bytes); }

  std::optional<int> device_holding(const void* address) const override {
    for (int device = 0; device < kDeviceCount; ++device) {
      if (is_on(device, address)) return device;
    }
    return std::nullopt;
  }

  bool copies_between_devices() const override { return true; }

  /// CUDA's, so that it gets the same plans.
  ProductCapabilities product_capabilities() const override {
    return {.fuses = true,
            .adds_biases = true,
            .widens = true,
            .reduces_vectors = true,
            .has_few_row_kernels = true,
            .needs_whole_vectors = true,
            .has_thin_products = true};
  }

  std::unique_ptr<Queue> make_queue(int device, const QueueOptions& options) override {
    return simulated::make_queue(device, options);
  }

  std::unique_ptr<Executable> prepare(Queue& /*queue*/, std::span<const Step> steps) override {
    return std::make_unique<SimulatedExecutable>(steps);
  }

  std::shared_ptr<SharedCounter> make_counter(int /*device*/) override {
    return simulated::make_counter();
  }
};

}  // namespace
}  // namespace mlx_like::simulated

int mlx_like_interface_version() { return mlx_like::kBackendInterfaceVersion; }

mlx_like::Backend* mlx_like_open_backend() { return new mlx_like::simulated::SimulatedBackend; }
