#include "backend/cuda/jit/kernel.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/jit/compilation.h"
#include "backend/cuda/jit/custom_headers.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/custom_kernel.h"

namespace mlx_like::cuda {
namespace {

/// The most kernels that a device keeps with no launcher holding them.
constexpr size_t kMaxIdleKernels = 1024;
constexpr size_t kMaxSpeculatedSteps = 4096;

/// Makes the kernels' headers take the branches of the card that the GPU acts as, as far as it has
/// their instructions. PTX for that card would need a driver as new as NVRTC.
std::string prelude_for(const Gpu& gpu) {
  if (!gpu.acts_as_another()) return {};
  return concat("#undef __CUDA_ARCH_FEAT_SM90_ALL\n#undef __CUDA_ARCH_SPECIFIC__\n",
                "#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ ",
                10 * std::min(gpu.compute_capability(), gpu.real_compute_capability()), '\n');
}

/// Steps with equal programs have equal sources, and so share their kernels.
class KernelCache {
 public:
  explicit KernelCache(Gpu& gpu)
      : gpu_(gpu), compute_capability_(gpu.real_compute_capability()), prelude_(prelude_for(gpu)) {}

  std::shared_ptr<Kernel> find(const std::string& source) {
    return find(source, [&] {
      const std::shared_ptr<Compilation> compilation = compilation_of(source);
      Compilation::start_in_background(compilation);
      return std::make_shared<Kernel>(gpu_, compilation, kKernelName);
    });
  }

  /// It never evicts, since unloading waits for the device.
  void speculate(const std::string& source) {
    const std::lock_guard lock(mutex_);
    if (entries_.contains(source)) return;
    const std::shared_ptr<Compilation> compilation = compilation_of(source);
    entries_.emplace(source,
                     Entry{.kernel = std::make_shared<Kernel>(gpu_, compilation, kKernelName),
                           .found_at = clock_,
                           .speculative = compilation});
    Compilation::start_speculatively(compilation);
  }

  bool should_speculate(uint64_t hash) {
    const std::lock_guard lock(mutex_);
    if (speculated_.size() == kMaxSpeculatedSteps) speculated_.clear();
    return speculated_.insert(hash).second;
  }

  /// No generated source begins as these keys do, with a digest.
  std::shared_ptr<Kernel> find(const CustomKernel& custom) {
    const std::string& code = *custom.code;
    const std::string digest = digest_of(code);
    return find(
        digest + (custom.is_precompiled ? " image " : " source " + own_headers(custom, digest)) +
            custom.entry,
        [&] {
          return std::make_shared<Kernel>(
              gpu_,
              custom.is_precompiled
                  ? std::make_shared<Compilation>(code)
                  : std::make_shared<Compilation>(code, compute_capability_, disk_, Author::user),
              custom.entry);
        });
  }

 private:
  std::shared_ptr<Compilation> compilation_of(const std::string& source) const {
    return std::make_shared<Compilation>(prelude_ + source, compute_capability_, disk_);
  }

  /// The files are read once for each definition of a kernel and each of its forms.
  std::string own_headers(const CustomKernel& custom, const std::string& digest) {
    const std::string form = concat(digest, custom.definition);
    if (const std::lock_guard lock(mutex_); stamps_.contains(form)) return stamps_.at(form);
    const std::string stamp = digest_of(stamp_of_own_headers(*custom.code));
    const std::lock_guard lock(mutex_);
    if (stamps_.size() == kMaxIdleKernels) stamps_.clear();
    return stamps_.emplace(form, stamp).first->second;
  }

  template <class Make>
  std::shared_ptr<Kernel> find(const std::string& key, const Make& make) {
    std::vector<std::shared_ptr<Kernel>> evicted;  // They unload once the lock is free.
    const std::lock_guard lock(mutex_);
    auto entry = entries_.find(key);
    if (entry == entries_.end()) {
      evicted = evict();
      entry = entries_.emplace(key, Entry{make()}).first;
    }
    entry->second.found_at = ++clock_;
    if (const auto needed = std::exchange(entry->second.speculative, nullptr))
      Compilation::start_in_background(needed);
    return entry->second.kernel;
  }

  struct Entry {
    std::shared_ptr<Kernel> kernel;
    uint64_t found_at = 0;
    /// Until the kernel is first found.
    std::shared_ptr<Compilation> speculative = nullptr;
  };
  using Entries = std::unordered_map<std::string, Entry>;

  /// Takes the older half of the idle kernels at once, since unloading waits for the device.
  std::vector<std::shared_ptr<Kernel>> evict() {
    if (entries_.size() < kMaxIdleKernels) return {};
    std::vector<Entries::iterator> idle;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->second.kernel.use_count() == 1) idle.push_back(entry);
    }
    if (idle.size() < kMaxIdleKernels) return {};
    std::sort(idle.begin(), idle.end(),
              [](auto a, auto b) { return a->second.found_at < b->second.found_at; });
    std::vector<std::shared_ptr<Kernel>> evicted(idle.size() / 2);
    for (size_t i = 0; i < evicted.size(); ++i) {
      evicted[i] = std::move(idle[i]->second.kernel);
      entries_.erase(idle[i]);
    }
    return evicted;
  }

  Gpu& gpu_;
  const int compute_capability_;
  const std::string prelude_;
  const DiskCache disk_{DiskCache::default_folder()};
  std::mutex mutex_;
  Entries entries_;
  std::unordered_set<uint64_t> speculated_;
  std::unordered_map<std::string, std::string> stamps_;
  uint64_t clock_ = 0;
};

}  // namespace

std::shared_ptr<Kernel> Kernel::find(Gpu& gpu, const std::string& source) {
  return per_device<KernelCache>(gpu).find(source);
}

std::shared_ptr<Kernel> Kernel::find(Gpu& gpu, const CustomKernel& custom) {
  return per_device<KernelCache>(gpu).find(custom);
}

void Kernel::speculate(Gpu& gpu, const std::string& source) {
  per_device<KernelCache>(gpu).speculate(source);
}

bool Kernel::should_speculate(Gpu& gpu, uint64_t hash) {
  return per_device<KernelCache>(gpu).should_speculate(hash);
}

Kernel::Kernel(Gpu& gpu, std::shared_ptr<Compilation> compilation, std::string name)
    : gpu_(gpu), name_(std::move(name)), compilation_(std::move(compilation)) {}

Kernel::~Kernel() {
  // Unloading waits for queued launches. Synchronising the context would spoil any capture in it.
  if (library_ != nullptr) driver().cuLibraryUnload(library_);
}

CUfunction Kernel::function() {
  if (!loaded_.load(std::memory_order_acquire)) load();
  return entry_.function;
}

void Kernel::launch(const Launch& launch, const Grid& grid, std::span<const uint64_t> parameter) {
  function();
  if (grid.shared_bytes > allowed_shared_bytes_) allow_shared_bytes(grid.shared_bytes);
  if (launch.replay != nullptr) return launch.replay->add(*this, grid, parameter);
  launch_directly(
      launch.stream, grid, parameter,
      launch.may_overlap && gpu_.compute_capability() >= 90 ? Order::last : Order::alone);
}

void Kernel::launch_directly(CUstream stream, const Grid& grid, std::span<const uint64_t> parameter,
                             Order order) const {
  void* addresses[] = {const_cast<uint64_t*>(parameter.data()), &order};
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid.blocks_x,
                              grid.blocks_y,
                              grid.blocks_z,
                              grid.threads_x,
                              grid.threads_y,
                              grid.threads_z,
                              grid.shared_bytes,
                              stream,
                              &early,
                              order == Order::alone ? 0U : 1U};
  check(driver().cuLaunchKernelEx(&config, entry_.function, addresses, nullptr),
        "cuLaunchKernelEx");
}

void Kernel::allow_shared_bytes(uint32_t bytes) {
  const std::lock_guard lock(loading_);
  if (bytes <= allowed_shared_bytes_) return;
  int fixed = 0;
  check(driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, entry_.function),
        "cuFuncGetAttribute");
  if (bytes + fixed > gpu_.shared_bytes_per_block()) {
    fail<DeviceError>("cuda", "A kernel needs ", bytes + fixed,
                      " bytes of shared memory, and a block on ", "compute capability ",
                      capability_to_string(gpu_.compute_capability()), " can have ",
                      gpu_.shared_bytes_per_block(), ".");
  }
  check(driver().cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(bytes), entry_.kernel, gpu_.handle()),
        "cuKernelSetAttribute");
  allowed_shared_bytes_ = bytes;
}

void Kernel::load() {
  const std::lock_guard lock(loading_);
  if (loaded_) return;
  const ContextScope scope(gpu_);
  if (library_ == nullptr) {
    check(driver().cuLibraryLoadData(&library_, compilation_->cubin().data(), nullptr, nullptr, 0,
                                     nullptr, nullptr, 0),
          "cuLibraryLoadData");
  }
  check(driver().cuLibraryGetKernel(&entry_.kernel, library_, name_.c_str()), "cuLibraryGetKernel");
  check(driver().cuKernelGetFunction(&entry_.function, entry_.kernel), "cuKernelGetFunction");
  compilation_.reset();
  loaded_ = true;
}

}  // namespace mlx_like::cuda
