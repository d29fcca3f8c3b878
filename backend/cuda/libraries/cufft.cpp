#include "backend/cuda/libraries/cufft.h"

#include <cufft.h>

#include <algorithm>
#include <list>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/driver/stream.h"
#include "backend/cuda/libraries/entry_point.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

constexpr size_t kKeptPlans = 64;

#define MLX_LIKE_CUFFT_FUNCTIONS(X) \
  X(cufftCreate)                    \
  X(cufftDestroy)                   \
  X(cufftExecC2C)                   \
  X(cufftExecC2R)                   \
  X(cufftExecR2C)                   \
  X(cufftGetVersion)                \
  X(cufftMakePlanMany64)            \
  X(cufftSetAutoAllocation)         \
  X(cufftSetStream)                 \
  X(cufftSetWorkArea)

struct Cufft {
  Library library = Library::from_toolkit("libcufft.so.12");
  MLX_LIKE_CUFFT_FUNCTIONS(MLX_LIKE_ENTRY_POINT)
};

const Cufft& cufft() {
  static const Cufft& api = *new Cufft;
  return api;
}

void check(cufftResult status, std::string_view call) {
  if (status == CUFFT_SUCCESS) return;
  if (status == CUFFT_ALLOC_FAILED) {
    fail<OutOfMemory>("fft", call, " ran out of memory. Try clear_cache().");
  }
  fail<DeviceError>("fft", call, " failed with cufftResult ", static_cast<int>(status), ".");
}

cufftType type_of(FourierShape::Signals signals) {
  if (signals == FourierShape::Signals::complex) return CUFFT_C2C;
  return signals == FourierShape::Signals::from_real ? CUFFT_R2C : CUFFT_C2R;
}

/// The plans that were used last. None is made or destroyed under the lock.
class PlanCache {
 public:
  explicit PlanCache(Gpu& /*gpu*/) {}

  std::shared_ptr<FourierPlan> get(const FourierShape& shape) {
    Plans dropped;
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(plans_, shape, &FourierPlan::shape);
    if (found != plans_.end()) {
      plans_.splice(plans_.begin(), plans_, found);
      return plans_.front();
    }
    lock.unlock();
    auto plan = std::make_shared<FourierPlan>(shape);
    lock.lock();
    plans_.push_front(plan);
    if (plans_.size() > kKeptPlans) dropped.splice(dropped.end(), plans_, std::prev(plans_.end()));
    return plan;
  }

 private:
  using Plans = std::list<std::shared_ptr<FourierPlan>>;

  std::mutex mutex_;
  Plans plans_;
};

}  // namespace

std::string cufft_description() {
  int version = 0;
  check(cufft().cufftGetVersion(&version), "cufftGetVersion");
  return concat(version / 1000, '.', version / 100 % 10, '.', version % 100, " (",
                cufft().library.path(), ")");
}

FourierShape::FourierShape(const RoutineRun& run) {
  const auto options = run.options<FourierOptions>();
  const Shape& shape = options.signal(run).shape;
  signals = !options.real     ? Signals::complex
            : options.inverse ? Signals::to_real
                              : Signals::from_real;
  rank = options.rank;
  std::copy(shape.end() - rank, shape.end(), lengths.begin());
  batch = element_count(Shape(shape.begin(), shape.end() - rank));
}

std::shared_ptr<FourierPlan> FourierPlan::of(Gpu& gpu, const FourierShape& shape) {
  return per_device<PlanCache>(gpu).get(shape);
}

FourierPlan::FourierPlan(const FourierShape& shape) : shape_(shape) {
  check(cufft().cufftCreate(&handle_), "cufftCreate");
  try {
    check(cufft().cufftSetAutoAllocation(handle_, 0), "cufftSetAutoAllocation");
    auto lengths = shape.lengths;
    // Without embeddings the signals are dense, and the strides and distances are not read.
    check(cufft().cufftMakePlanMany64(handle_, shape.rank, lengths.data(), nullptr, 1, 1, nullptr,
                                      1, 1, type_of(shape.signals), shape.batch, &work_bytes_),
          concat("cufftMakePlanMany64 for ", shape.batch, " signals of shape ",
                 Shape(lengths.begin(), lengths.begin() + shape.rank)));
  } catch (...) {
    cufft().cufftDestroy(handle_);
    throw;
  }
}

FourierPlan::~FourierPlan() {
  if (!was_captured_) cufft().cufftDestroy(handle_);
}

void FourierPlan::launch(CUstream stream, bool inverse, std::byte* from, std::byte* to,
                         std::byte* work) {
  const auto complex = [](std::byte* data) { return reinterpret_cast<cufftComplex*>(data); };
  const auto real = [](std::byte* data) { return reinterpret_cast<cufftReal*>(data); };
  const Cufft& api = cufft();
  const std::lock_guard lock(launching_);
  was_captured_ |= is_capturing(stream);
  check(api.cufftSetStream(handle_, stream), "cufftSetStream");
  if (work_bytes_ > 0) check(api.cufftSetWorkArea(handle_, work), "cufftSetWorkArea");
  switch (shape_.signals) {
    case FourierShape::Signals::complex:
      return check(api.cufftExecC2C(handle_, complex(from), complex(to),
                                    inverse ? CUFFT_INVERSE : CUFFT_FORWARD),
                   "cufftExecC2C");
    case FourierShape::Signals::from_real:
      return check(api.cufftExecR2C(handle_, real(from), complex(to)), "cufftExecR2C");
    case FourierShape::Signals::to_real:
      return check(api.cufftExecC2R(handle_, complex(from), real(to)), "cufftExecC2R");
  }
}

}  // namespace mlx_like::cuda
