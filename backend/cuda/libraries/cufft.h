// cuFFT, opened by the first transform, and its plans.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "mlx_like/runtime/routines/fourier.h"

namespace mlx_like::cuda {

class Gpu;

/// Its version and path. Throws DeviceError if it cannot be had.
std::string cufft_description();

/// Transforms of dense signals. One plan serves both directions of a complex transform.
struct FourierShape {
  explicit FourierShape(const RoutineRun& run);
  bool operator==(const FourierShape&) const = default;

  enum class Signals : uint8_t { complex, from_real, to_real };

  Signals signals;
  int rank;
  std::array<long long, FourierOptions::kMaxRank> lengths{};
  long long batch;
};

/// Any thread may use it, with its device's context current.
class FourierPlan {
 public:
  /// From the device's cache. Making a plan allocates, and destroying one waits for the device, so
  /// hold it only for a call on a queue's thread.
  static std::shared_ptr<FourierPlan> of(Gpu& gpu, const FourierShape& shape);

  explicit FourierPlan(const FourierShape& shape);
  ~FourierPlan();
  FourierPlan(const FourierPlan&) = delete;
  FourierPlan& operator=(const FourierPlan&) = delete;

  const FourierShape& shape() const { return shape_; }
  size_t work_bytes() const { return work_bytes_; }

  /// A transform to real signals overwrites `from`.
  void launch(CUstream stream, bool inverse, std::byte* from, std::byte* to, std::byte* work);

 private:
  const FourierShape shape_;
  int handle_ = 0;
  size_t work_bytes_ = 0;
  /// The stream and the work area are set in the plan.
  std::mutex launching_;
  /// Another framework's graph may replay it at any time, so it is never destroyed.
  bool was_captured_ = false;
};

}  // namespace mlx_like::cuda
