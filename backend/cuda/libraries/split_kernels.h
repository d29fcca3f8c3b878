// The two kernels of a float32 product on tensor cores (kernels/split/parameters.h), and when they
// are worth it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/kernels/split/parameters.h"

namespace mlx_like::cuda::split {

inline constexpr int64_t kMaxWorkspaceBytes = int64_t{512} << 20;

enum class Form : uint8_t { matrices, convolution };

/// What one launch of each kernel does.
struct Work {
  /// Whether it takes less time than so many multiplications do in plain float32.
  bool beats(double multiplications, int multiprocessors) const;

  int64_t panels, tiles;
  /// Those of one tile.
  int64_t steps;
};

/// Whether the card and the settings suit the method, and sums of so many terms do.
bool is_suitable(const Gpu& gpu, int64_t terms);

/// Whether each of a factor's lines along k starts on a vector. `strides` has the bits of them all.
bool starts_on_vectors(const float* first, int64_t strides);

std::string splitting_source(Form form);
std::string product_source(Form form, int compute_capability);

class Kernels {
 public:
  Kernels(Gpu& gpu, int multiprocessors, Form form);

  template <class Parameters>
  void launch(const Launch& launch, const Work& work, const Parameters& parameters) const {
    splitting_->launch_with(
        launch, {.blocks_x = checked_blocks(work.panels), .threads_x = kSplittingThreads},
        parameters);
    multiplying_->launch_with(launch,
                              {.blocks_x = checked_blocks(std::min(work.tiles, multiprocessors_)),
                               .threads_x = kProductThreads,
                               .shared_bytes = shared_bytes_},
                              parameters);
  }

 private:
  int64_t multiprocessors_;
  uint32_t shared_bytes_;
  std::shared_ptr<Kernel> splitting_, multiplying_;
};

}  // namespace mlx_like::cuda::split
