#include "mlx_like/runtime/backend.h"

#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>

#include "backend/cpu/fused/fused.h"
#include "backend/cpu/libraries/blas.h"
#include "backend/cpu/matmul.h"
#include "backend/cpu/routines/projection.h"
#include "backend/cpu/routines/routines.h"
#include "backend/cpu/scatter.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/machine.h"

namespace mlx_like {
namespace cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

class CpuExecutable final : public Executable {
 public:
  explicit CpuExecutable(std::span<const Step> steps) : steps_(steps) {
    const auto add = [this](const FusedStep& step) {
      kernels_.try_emplace(step.program.get(), *step.program);
    };
    for (const Step& step : steps) {
      if (const auto* fused = std::get_if<FusedStep>(&step)) add(*fused);
      if (const auto* product = std::get_if<ProductStep>(&step)) {
        if (product->prologue) add(*product->prologue);
        if (product->epilogue) add(*product->epilogue);
      }
    }
  }

  size_t scratch_bytes(const Arguments& /*arguments*/) override { return 0; }

  void run(const Arguments& arguments) const {
    for (const Step& step : steps_) std::visit([&](const auto& one) { run(one, arguments); }, step);
  }

 private:
  void run(const FusedStep& step, const Arguments& arguments) const {
    kernels_.at(step.program.get()).run(step, arguments);
  }
  void run(const ProductStep& step, const Arguments& arguments) const {
    if (step.prologue) run(*step.prologue, arguments);
    const Access* bias = nullptr;
    if (step.options.selection == WeightSelection::strided) {
      // Only halves would be rounded before a bias that came as a kernel of its own.
      if (is_half(step.dtype)) bias = bias_of(step);
      run_matmul(step, bias, arguments);
    } else {
      for (size_t i = 0; i < step.weights.size(); ++i) run_projection({step, i, arguments});
    }
    if (step.epilogue && bias == nullptr) run(*step.epilogue, arguments);
  }
  static void run(const ScatterStep& step, const Arguments& arguments) {
    run_scatter(step, arguments);
  }
  static void run(const RoutineStep& step, const Arguments& arguments) {
    run_routine({step, arguments});
  }

  std::span<const Step> steps_;
  /// A plan's equal steps share their program, and so their kernel.
  std::map<const Program*, FusedKernel> kernels_;
};

class PassedMarker final : public Marker {
 public:
  bool completed() const override { return true; }
  void wait() const override {}
};

class CpuQueue final : public Queue {
 public:
  void run(Executable& executable, const Arguments& arguments, const Sync& sync) override {
    static_cast<CpuExecutable&>(executable).run(arguments);
    if (sync.signal != 0) signal(sync.signal);
  }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void signal(uint64_t value) override { counter_.store(value, std::memory_order_release); }
  uint64_t reached() const override { return counter_.load(std::memory_order_acquire); }
  std::shared_ptr<Marker> mark() override { return marker_; }
  void wait(const Marker& marker) override { marker.wait(); }

 private:
  std::atomic<uint64_t> counter_ = 0;
  std::shared_ptr<Marker> marker_ = std::make_shared<PassedMarker>();
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  int device_count() const override { return 1; }

  Properties device_info(int /*device*/) const override {
    static const auto memory = static_cast<int64_t>(Machine().total_memory());
    utsname system{};
    uname(&system);
    return {{"device_name", processor_name()},
            {"architecture", std::string(system.machine)},
            {"total_memory", memory},
            {"instruction_set", std::string(name_of(best_instruction_set()))},
            {"threads", int64_t{thread_count()}}};
  }

  std::map<std::string, std::string> libraries() const override {
    return {{"OpenBLAS", describe_blas()}};
  }

  void* allocate(Place /*place*/, size_t bytes) override {
    // First touching small pages can take longer than the kernel that fills them.
    const bool is_large = bytes >= 2 * kHugePage;
    void* memory = nullptr;
    if (posix_memalign(&memory, is_large ? kHugePage : kBufferAlignment, bytes) != 0)
      return nullptr;
    if (is_large) madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
  }

  void free(Place /*place*/, void* memory, size_t /*bytes*/) override { std::free(memory); }

  std::unique_ptr<Queue> make_queue(int /*device*/, const QueueOptions& /*options*/) override {
    return std::make_unique<CpuQueue>();
  }

  std::unique_ptr<Executable> prepare(Queue& /*queue*/, std::span<const Step> steps) override {
    return std::make_unique<CpuExecutable>(steps);
  }
};

}  // namespace
}  // namespace cpu

Backend& cpu_backend() {
  static auto* const backend = new cpu::CpuBackend;
  return *backend;
}

}  // namespace mlx_like
