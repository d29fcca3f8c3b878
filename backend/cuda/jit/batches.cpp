#include "backend/cuda/jit/batches.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr uint32_t kBlockThreads = 128;
/// A kernel's parameters have at most 32,764 bytes.
constexpr size_t kMaxStepWords = 120;
/// A larger step hides its own launch.
constexpr int64_t kMaxStepThreads = int64_t{1} << 21;
constexpr size_t kEndWords = kBatchSize * sizeof(uint32_t) / sizeof(uint64_t);

}  // namespace

bool Batches::can_take(size_t words, int64_t threads) {
  return words <= kMaxStepWords && threads <= kMaxStepThreads;
}

void Batches::add(Kernel& kernel, int64_t threads, std::span<const uint64_t> parameters) {
  auto batch = std::ranges::find_if(batches_, [&](const Batch& open) {
    return open.kernel == &kernel && open.ends.size() < kBatchSize;
  });
  if (batch == batches_.end()) batch = batches_.insert(batch, {&kernel, parameters.size()});
  const uint32_t first = batch->ends.empty() ? 0 : batch->ends.back();
  batch->ends.push_back(first + static_cast<uint32_t>(ceil_div(threads, kBlockThreads)));
  batch->steps.insert(batch->steps.end(), parameters.begin(), parameters.end());
}

void Batches::launch(const Launch& launch) {
  for (Batch& batch : std::exchange(batches_, {})) {
    const uint32_t blocks = batch.ends.back();
    batch.ends.resize(kBatchSize, blocks);
    std::vector<uint64_t> words(kEndWords + kBatchSize * batch.step_words);
    std::memcpy(words.data(), batch.ends.data(), kEndWords * sizeof(uint64_t));
    std::ranges::copy(batch.steps, words.begin() + kEndWords);
    batch.kernel->launch(launch, {.blocks_x = blocks, .threads_x = kBlockThreads}, words);
  }
}

}  // namespace mlx_like::cuda
