#include "backend/cuda/jit/compilation.h"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <system_error>
#include <thread>

#include "backend/cuda/jit/custom_headers.h"
#include "backend/cuda/jit/nvrtc.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/host/lifecycle.h"
#include "mlx_like/runtime/host/profiler.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::cuda {
namespace {

/// NVRTC's own locks leave little to gain from more.
constexpr int kMaxThreads = 8;

/// Compiles in the order of arrival, on threads that last only while there is work.
class Background {
 public:
  /// Their threads may outlive static destructors.
  static Background& for_needed() {
    static auto* const background = new Background(usable_cores());
    return *background;
  }

  static Background& for_speculative() {
    static auto* const background = new Background(std::min(usable_cores(), kMaxThreads) / 2);
    return *background;
  }

  bool is_busy() {
    const std::lock_guard lock(mutex_);
    return threads_ > 0;
  }

  void add(const std::shared_ptr<Compilation>& compilation) {
    const std::lock_guard lock(mutex_);
    waiting_.emplace_back(compilation);
    if (threads_ == max_threads_) return;
    try {
      std::thread thread([this] { drain(); });
      pthread_setname_np(thread.native_handle(), "mx compiler");
      thread.detach();
      ++threads_;
    } catch (const std::system_error&) {
      waiting_.pop_back();  // Whoever needs the cubin compiles it.
    }
  }

 private:
  explicit Background(int threads) : max_threads_(std::clamp(threads, 1, kMaxThreads)) {}

  void drain() {
    while (const std::shared_ptr<Compilation> compilation = next()) {
      const BackendCall call;  // At exit, NVRTC must not be torn down under this thread.
      if (is_shutting_down()) continue;
      try {
        compilation->cubin();
      } catch (const std::exception&) {
        continue;  // Whoever needs the cubin meets the same error, and can report it.
      }
    }
  }

  std::shared_ptr<Compilation> next() {
    const std::lock_guard lock(mutex_);
    while (!waiting_.empty()) {
      std::shared_ptr<Compilation> compilation = waiting_.front().lock();
      waiting_.pop_front();
      if (compilation) return compilation;
    }
    --threads_;
    return nullptr;
  }

  const int max_threads_;
  std::mutex mutex_;
  std::deque<std::weak_ptr<Compilation>> waiting_;
  int threads_ = 0;
};

}  // namespace

Compilation::Compilation(std::string source, int compute_capability, DiskCache cache, Author author)
    : source_(std::move(source)),
      compute_capability_(compute_capability),
      cache_(std::move(cache)),
      author_(author) {}

Compilation::Compilation(std::string image) : cubin_(std::move(image)) {}

void Compilation::start_in_background(const std::shared_ptr<Compilation>& compilation) {
  compilation->is_speculative_ = false;
  Background::for_needed().add(compilation);
}

void Compilation::start_speculatively(const std::shared_ptr<Compilation>& compilation) {
  compilation->is_speculative_ = true;
  Background::for_speculative().add(compilation);
}

bool Compilation::is_background_busy() { return Background::for_needed().is_busy(); }

const std::string& Compilation::cubin() {
  const std::lock_guard lock(mutex_);
  if (!cubin_.empty()) return cubin_;
  const Nvrtc& nvrtc = Nvrtc::get();
  const auto own_headers = [&] {
    return author_ == Author::user ? stamp_of_own_headers(source_) : std::string();
  };
  const std::string headers = own_headers();
  const std::string key = nvrtc.fingerprint(compute_capability_, author_) + headers + source_;
  if (std::optional<std::string> found = cache_.find(key)) {
    cubin_ = std::move(*found);
  } else {
    const CompilationObserver observer;
    cubin_ = nvrtc.compile(source_, compute_capability_, author_);
    count(is_speculative_ ? Counter::speculations : Counter::compilations);
    // The compiler has read the files for itself, perhaps after an edit.
    if (own_headers() == headers) cache_.store(key, cubin_);
  }
  return cubin_;
}

}  // namespace mlx_like::cuda
