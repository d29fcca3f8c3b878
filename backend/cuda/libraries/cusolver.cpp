#include "backend/cuda/libraries/cusolver.h"

#include <algorithm>
#include <mutex>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/driver/stream.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

[[noreturn]] void throw_status(std::string_view call, std::string_view type, int status,
                               bool is_out_of_memory) {
  if (is_out_of_memory) fail<OutOfMemory>("linalg", call, " ran out of memory. Try clear_cache().");
  fail<DeviceError>("linalg", call, " failed with ", type, ' ', status, ".");
}

/// Destroying a handle waits for the device, so none is. There are as many as were ever busy at
/// once.
class HandlePool {
 public:
  explicit HandlePool(Gpu& /*gpu*/) {}

  template <class Predicate>
  SolverHandles* take(const Predicate& suits) {
    std::unique_lock lock(mutex_);
    SolverHandles* handles = nullptr;
    if (const auto found = std::ranges::find_if(idle_, suits); found != idle_.end()) {
      handles = *found;
      idle_.erase(found);
    }
    lock.unlock();
    if (handles == nullptr) handles = new SolverHandles;
    try {
      complete(*handles);
    } catch (...) {
      give_back(handles);
      throw;
    }
    return handles;
  }

  void give_back(SolverHandles* handles) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(handles);
  }

 private:
  /// Makes what is missing, so that what an earlier failure left is not lost.
  static void complete(SolverHandles& handles) {
    const auto make = []<class Handle>(Handle& handle, auto create, std::string_view call) {
      if (handle != nullptr) return;
      Handle made = nullptr;
      check_solver(create(&made), call);
      handle = made;
    };
    make(handles.blas, cublas().cublasCreate_v2, "cublasCreate");
    make(handles.solver, cusolver().cusolverDnCreate, "cusolverDnCreate");
    make(handles.defaults, cusolver().cusolverDnCreateParams, "cusolverDnCreateParams");
    make(handles.eigen_sweeps, cusolver().cusolverDnCreateSyevjInfo, "cusolverDnCreateSyevjInfo");
    make(handles.singular_sweeps, cusolver().cusolverDnCreateGesvdjInfo,
         "cusolverDnCreateGesvdjInfo");
    if (handles.used == nullptr) {
      check(driver().cuEventCreate(&handles.used, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    }
  }

  std::mutex mutex_;
  std::vector<SolverHandles*> idle_;
};

SolverHandles* take_for(Gpu& gpu, CUstream stream) {
  if (is_capturing(stream)) {
    fail<DeviceError>("linalg",
                      "A factorisation cannot be captured in a CUDA graph. Evaluate it before.");
  }
  const unsigned long long id = id_of(stream);
  SolverHandles* const handles = per_device<HandlePool>(gpu).take([id](const SolverHandles* idle) {
    return idle->used == nullptr || idle->stream == id ||
           driver().cuEventQuery(idle->used) == CUDA_SUCCESS;
  });
  handles->stream = id;
  return handles;
}

}  // namespace

const Cusolver& cusolver() {
  static const Cusolver& api = *new Cusolver;
  return api;
}

const Cublas& cublas() {
  static const Cublas& api = *new Cublas;
  return api;
}

std::string cusolver_description() {
  const auto part = [](libraryPropertyType which) {
    int number = 0;
    check_solver(cusolver().cusolverGetProperty(which, &number), "cusolverGetProperty");
    return number;
  };
  return concat(part(MAJOR_VERSION), '.', part(MINOR_VERSION), '.', part(PATCH_LEVEL), " (",
                cusolver().library.path(), ")");
}

void check_solver(cusolverStatus_t status, std::string_view call) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  throw_status(call, "cusolverStatus_t", status, status == CUSOLVER_STATUS_ALLOC_FAILED);
}

void check_solver(cublasStatus_t status, std::string_view call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_status(call, "cublasStatus_t", status, status == CUBLAS_STATUS_ALLOC_FAILED);
}

SolverLease::SolverLease(Gpu& gpu)
    : gpu_(gpu),
      handles_(per_device<HandlePool>(gpu).take([](const SolverHandles*) { return true; })) {}

SolverLease::SolverLease(Gpu& gpu, CUstream stream)
    : gpu_(gpu), handles_(take_for(gpu, stream)), stream_(stream) {
  try {
    check_solver(cublas().cublasSetStream_v2(handles_->blas, stream), "cublasSetStream");
    check_solver(cusolver().cusolverDnSetStream(handles_->solver, stream), "cusolverDnSetStream");
  } catch (...) {
    per_device<HandlePool>(gpu_).give_back(handles_);
    throw;
  }
}

SolverLease::~SolverLease() {
  if (stream_) {
    // This fails only on a dead device, which the stream's next call reports.
    driver().cuEventRecord(handles_->used, *stream_);
    // The stream may be destroyed before the next lease.
    cusolver().cusolverDnSetStream(handles_->solver, nullptr);
  }
  per_device<HandlePool>(gpu_).give_back(handles_);
}

}  // namespace mlx_like::cuda
