// The smallest backend: one "GPU" with memory of its own, whose kernels are the CPU backend's.
// Run any program, C++ or Python, with MLX_LIKE_BACKEND=/path/to/libtoy_backend.so.
//
// Its work is done by the time each call returns. That blocks no user, since the runtime gives
// every stream a thread. A real device would queue the work, and raise its counter afterwards.
#include <mlx_like/runtime/backend.h>

#include <atomic>
#include <cstring>
#include <new>

namespace mx = mlx_like;

namespace {

constexpr size_t kCapacity = size_t{1} << 30;
constexpr std::align_val_t kAlignment{mx::kBufferAlignment};

class PassedMarker final : public mx::Marker {
 public:
  bool completed() const override { return true; }
  void wait() const override {}
};

class ToyQueue final : public mx::Queue {
 public:
  /// Here a real backend turns each step into a kernel: step.h says what they mean.
  std::unique_ptr<mx::Executable> compile(std::span<const mx::Step> steps) {
    return mx::cpu_backend().prepare(*cpu_, steps);
  }

  /// `sync.wait` is never set, since this backend makes no counters to park on.
  void run(mx::Executable& executable, const mx::Arguments& arguments,
           const mx::Sync& sync) override {
    cpu_->run(executable, arguments, {});
    if (sync.signal != 0) signal(sync.signal);
  }

  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  void signal(uint64_t value) override { counter_.store(value, std::memory_order_release); }
  uint64_t reached() const override { return counter_.load(std::memory_order_acquire); }

  std::shared_ptr<mx::Marker> mark() override { return std::make_shared<PassedMarker>(); }
  void wait(const mx::Marker& marker) override { marker.wait(); }

 private:
  std::unique_ptr<mx::Queue> cpu_ = mx::cpu_backend().make_queue(0, {});
  std::atomic<uint64_t> counter_ = 0;
};

class ToyBackend final : public mx::Backend {
 public:
  std::string name() const override { return "toy"; }
  int device_count() const override { return 1; }

  mx::Properties device_info(int /*device*/) const override {
    return {{"device_name", "Toy"}, {"total_memory", static_cast<int64_t>(kCapacity)}};
  }

  std::map<std::string, std::string> libraries() const override { return {}; }

  /// The runtime pools these blocks, and keeps the device's within "total_memory".
  void* allocate(mx::Place /*place*/, size_t bytes) override {
    return ::operator new(bytes, kAlignment, std::nothrow);
  }

  void free(mx::Place /*place*/, void* memory, size_t /*bytes*/) override {
    ::operator delete(memory, kAlignment);
  }

  std::unique_ptr<mx::Queue> make_queue(int /*device*/,
                                        const mx::QueueOptions& /*options*/) override {
    return std::make_unique<ToyQueue>();
  }

  std::unique_ptr<mx::Executable> prepare(mx::Queue& queue,
                                          std::span<const mx::Step> steps) override {
    return static_cast<ToyQueue&>(queue).compile(steps);
  }
};

}  // namespace

int mlx_like_interface_version() { return mx::kBackendInterfaceVersion; }

mx::Backend* mlx_like_open_backend() { return new ToyBackend; }
