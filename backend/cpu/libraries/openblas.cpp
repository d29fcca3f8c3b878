#include "backend/cpu/libraries/openblas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/cpu/loops/loops.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/python_packages.h"

namespace mlx_like::cpu {
namespace {

// Uses share this lock; opening the library, forking and exiting own it.
constexpr pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = kUnlocked;
std::atomic<const OpenBlas*> opened = nullptr;
bool is_exiting = false;

void close_gate() { pthread_rwlock_wrlock(&gate); }
void open_gate() { pthread_rwlock_unlock(&gate); }

// Not on first use: a fork that is under way by then skips the handlers, and inherits a closed
// gate.
[[gnu::constructor]] void watch_for_forks() {
  pthread_atfork(close_gate, open_gate, [] { gate = kUnlocked; });
}

struct ClosedGate {
  ClosedGate() { close_gate(); }
  ClosedGate(const ClosedGate&) = delete;
  ClosedGate& operator=(const ClosedGate&) = delete;
  ~ClosedGate() { open_gate(); }
};

/// Shows OpenBLAS the settings that it reads only as it loads. `setenv` could free the list under
/// another thread's `getenv`, so this swaps in a longer list, which is never freed.
class LoadSettings {
 public:
  LoadSettings() : original_(environ) {
    auto* const list = new std::vector<const char*>{"OPENBLAS_NUM_THREADS=1"};
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      list->push_back(*entry);
    }
    // Left to itself, an OpenBLAS that is older than the CPU falls back to its SSE3 kernels. The
    // first entry of a name counts, so the user's choice overrides this one.
    const InstructionSet set = best_instruction_set();
    if (set == InstructionSet::avx2) list->push_back("OPENBLAS_CORETYPE=Haswell");
    if (set == InstructionSet::avx512) list->push_back("OPENBLAS_CORETYPE=SkylakeX");
    list->push_back(nullptr);
    kept_ = list;
    environ = const_cast<char**>(list->data());
  }
  LoadSettings(const LoadSettings&) = delete;
  LoadSettings& operator=(const LoadSettings&) = delete;
  ~LoadSettings() {
    if (environ == const_cast<char**>(kept_->data())) environ = original_;
  }

 private:
  static inline const std::vector<const char*>* kept_ = nullptr;
  char** original_;
};

std::string path_of_library_with(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

/// The system's library, the one that the build found, and PyPI's.
std::vector<std::string> candidates() {
  std::vector<std::string> paths = {"libopenblas.so.0", MLX_LIKE_OPENBLAS_PATH};
  for (const std::string& packages : package_folders()) {
    paths.push_back(packages + "/scipy_openblas32/lib/libscipy_openblas.so");
  }
  std::erase(paths, "");
  return paths;
}

std::unique_ptr<OpenBlas> bound_to(void* handle) {
  auto library = std::make_unique<OpenBlas>();
  library->handle = handle;
  library->prefix = dlsym(library->handle, "scipy_cblas_sgemm") != nullptr ? "scipy_" : "";
  const auto bind = [&]<class Function>(Function*& function, std::string_view name) {
    function = reinterpret_cast<Function*>(library->find(name));
  };
  bind(library->float32.gemm, "cblas_sgemm");
  bind(library->float32.gemv, "cblas_sgemv");
  bind(library->float64.gemm, "cblas_dgemm");
  bind(library->float64.gemv, "cblas_dgemv");
  bind(library->complex64.gemm, "cblas_cgemm");
  bind(library->complex64.gemv, "cblas_cgemv");
  bind(library->thread_count, "openblas_get_num_threads");
  int (*threading)() = nullptr;
  bind(threading, "openblas_get_parallel");
  library->is_thread_safe = threading() != 0;

  const char* (*configuration)() = nullptr;
  const char* (*core_name)() = nullptr;
  bind(configuration, "openblas_get_config");
  bind(core_name, "openblas_get_corename");
  const std::string_view words = configuration();  // "OpenBLAS 0.3.21 DYNAMIC_ARCH ..."
  const size_t start = words.find(' ') + 1;
  library->description =
      concat(words.substr(start, words.find(' ', start) - start), " (", core_name(), " kernels), ",
             path_of_library_with(reinterpret_cast<const void*>(core_name)));
  return library;
}

/// The first candidate that is thread-safe, or else the first that there is.
std::unique_ptr<OpenBlas> load() {
  const LoadSettings settings;
  std::unique_ptr<OpenBlas> first;
  for (const std::string& path : candidates()) {
    void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) continue;
    std::unique_ptr<OpenBlas> library = bound_to(handle);
    if (library->is_thread_safe) return library;
    if (!first) first = std::move(library);
  }
  if (first) return first;
  fail<DeviceError>("matmul",
                    "OpenBLAS (libopenblas.so.0) was not found. Install the system's "
                    "package of it, or run: pip install scipy-openblas32");
}

const OpenBlas* library() {
  if (const OpenBlas* const existing = opened) return existing;
  const ClosedGate closed;
  if (opened == nullptr) {
    opened = load().release();
    std::atexit([] {
      const ClosedGate closed_at_exit;
      is_exiting = true;
    });
  }
  return opened;
}

}  // namespace

void* OpenBlas::find(std::string_view name) const {
  void* const function = dlsym(handle, concat(prefix, name).c_str());
  if (function == nullptr) {
    fail<DeviceError>("cpu", "OpenBLAS lacks ", name,
                      ". Install a build that has CBLAS and LAPACK.");
  }
  return function;
}

OpenBlasUse::OpenBlasUse() : library_(library()) {
  if (library_->is_thread_safe) {
    pthread_rwlock_rdlock(&gate);
  } else {
    close_gate();
  }
  if (is_exiting) {
    open_gate();
    fail<DeviceError>("matmul", "The process is exiting.");
  }
}

OpenBlasUse::~OpenBlasUse() { open_gate(); }

}  // namespace mlx_like::cpu
