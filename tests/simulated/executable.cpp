#include "tests/simulated/executable.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <set>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/step_accesses.h"
#include "tests/simulated/controls.h"
#include "tests/simulated/memory.h"
#include "tests/simulated/parking.h"

namespace mlx_like::simulated {
namespace {

std::atomic<int> runs_until_failure = -1;

const ProductStep* strided_product_of(const Step& step) {
  const auto* product = std::get_if<ProductStep>(&step);
  return product != nullptr && product->options.selection == WeightSelection::strided ? product
                                                                                      : nullptr;
}

/// Every program is a kernel of its own, and so is every shape of strided product.
using KernelName = std::array<int64_t, 5>;

KernelName name_of(const Step& step, const Arguments& arguments) {
  const auto kind = static_cast<int64_t>(step.index());
  if (const auto* fused = std::get_if<FusedStep>(&step)) {
    return {kind, static_cast<int64_t>(hash_of(*fused->program))};
  }
  if (const ProductStep* product = strided_product_of(step)) {
    return {kind, arguments[product->m], arguments[product->weights[0].n], arguments[product->k]};
  }
  return {kind};
}

void load_kernel(int device, const KernelName& name) {
  struct Loaded {
    std::mutex mutex;
    std::array<std::set<KernelName>, kDeviceCount> names;
  };
  static auto* const loaded = new Loaded;
  std::unique_lock lock(loaded->mutex);
  if (loaded->names[device].contains(name)) return;
  lock.unlock();
  await_parks(device);
  lock.lock();
  loaded->names[device].insert(name);
}

bool has_failing_scalar(const Step& step, const Arguments& arguments) {
  const auto* fused = std::get_if<FusedStep>(&step);
  return fused != nullptr && std::ranges::any_of(fused->scalars, [&](Param scalar) {
           return static_cast<int32_t>(arguments[scalar]) == kFailingScalar;
         });
}

}  // namespace

struct SimulatedExecutable::Kernels {
  explicit Kernels(std::span<const Step> given) : steps(given.begin(), given.end()) {}

  std::vector<Step> steps;
  std::unique_ptr<Queue> cpu = cpu_backend().make_queue(0, {});
  std::unique_ptr<Executable> executable = cpu_backend().prepare(*cpu, steps);
};

SimulatedExecutable::SimulatedExecutable(std::span<const Step> steps)
    : kernels_(std::make_shared<Kernels>(steps)) {}

void SimulatedExecutable::load(int device, const Arguments& arguments) {
  for (const Step& step : kernels_->steps) {
    if (!has_run_ || strided_product_of(step) != nullptr) {
      load_kernel(device, name_of(step, arguments));
    }
  }
  has_run_ = true;
}

Work SimulatedExecutable::bind(int device, const Arguments& arguments) {
  bool fails = runs_until_failure >= 0 && runs_until_failure.fetch_sub(1) == 0;
  for (const Step& step : kernels_->steps) fails = fails || has_failing_scalar(step, arguments);
  if (fails) fail<DeviceError>("simulated", "The launch failed, as the test asked.");

  load(device, arguments);
  std::vector<std::byte*> buffers(arguments.buffer_count);
  for (const Step& step : kernels_->steps) {
    for_each_access(step, [&](const Access& access, Use) {
      buffers[access.buffer] = resolve(device, arguments.buffers[access.buffer]);
    });
  }
  return [kernels = kernels_, buffers = std::move(buffers),
          params = std::vector(arguments.params, arguments.params + arguments.param_count)] {
    const BackendCall call;
    kernels->cpu->run(*kernels->executable,
                      {params.data(), params.size(), buffers.data(), buffers.size()}, {});
  };
}

void fail_run(int after) { runs_until_failure = after; }

}  // namespace mlx_like::simulated
