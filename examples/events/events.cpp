// A pipeline with its own threads, stream, memory and kernel, ordered by mlx_like's events:
//
//   producer thread → own stream → partition 0 → partition 1 → consumer thread
//           AtomicEvent      CudaEvent     CudaEvent     AtomicEvent
//
// The main thread queues the GPU's work for every batch before the first one exists.
#include <backend/cuda/sync/atomic_event.h>
#include <backend/cuda/sync/cuda_event.h>
#include <mlx_like/interop/foreign_streams.h>
#include <mlx_like/interop/partitions.h>
#include <mlx_like/runtime/devices.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <numeric>
#include <stdexcept>

#include "kernel.h"

namespace mx = mlx_like;

namespace {

constexpr int kBatches = 16;
constexpr int kCount = 1 << 18;
constexpr size_t kBatchBytes = kCount * sizeof(int);

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

using Buffer = std::unique_ptr<int[], cudaError_t (*)(void*)>;

Buffer pinned_zeros(size_t count) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, count * sizeof(int)));
  std::fill_n(static_cast<int*>(memory), count, 0);
  return {static_cast<int*>(memory), cudaFreeHost};
}

Buffer device_memory(size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(int)));
  return {static_cast<int*>(memory), cudaFree};
}

auto make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>(stream, cudaStreamDestroy);
}

/// One kernel, on multiprocessors that the other stage does not have.
struct Stage {
  Stage(const mx::Stream& partition, int scale, int shift)
      : stream(reinterpret_cast<cudaStream_t>(mx::cuda::export_stream(partition))),
        scale(scale),
        shift(shift) {}

  void launch(const int* in, int* out) const {
    check(launch_affine(in, out, kCount, scale, shift, used_sms.get(), stream));
  }

  cudaStream_t stream;
  int scale, shift;
  Buffer used_sms = pinned_zeros(kMaxSms);
};

/// Makes the later work of `to` wait for the work so far of `from`. Events are pooled, so one for
/// each edge is cheap, and it may be dropped while it is pending.
void order(cudaStream_t from, cudaStream_t to) {
  mx::cuda::CudaEvent event;
  event.record(from);
  event.wait(to);
}

bool run_pipeline() {
  const mx::cuda::DeviceSplit split = mx::cuda::split_device_by_sm_count(0, {8, 16});
  const Stage first(split.streams[0], 2, 0), second(split.streams[1], 1, 1);
  const auto upload = make_stream();
  const Buffer inputs = pinned_zeros(size_t{kBatches} * kCount);
  const Buffer outputs = pinned_zeros(size_t{kBatches} * kCount);
  const Buffer work = device_memory(size_t{kBatches} * kCount);
  const auto batch = [](const Buffer& buffer, int i) { return buffer.get() + i * size_t{kCount}; };

  // While a stream waits for an AtomicEvent, a kernel's first launch blocks. So launch each now.
  for (const Stage* stage : {&first, &second}) {
    stage->launch(inputs.get(), work.get());
    mx::cuda::CudaEvent warm;
    warm.record(stage->stream);
    warm.wait();
  }

  // Each counts batches. A wait may come before its signal, which no CudaEvent allows.
  const mx::cuda::AtomicEvent produced, computed;
  try {
    for (int i = 0; i < kBatches; ++i) {
      produced.wait(i + 1, upload.get());
      check(cudaMemcpyAsync(batch(work, i), batch(inputs, i), kBatchBytes, cudaMemcpyHostToDevice,
                            upload.get()));
      order(upload.get(), first.stream);
      first.launch(batch(work, i), batch(work, i));
      order(first.stream, second.stream);
      second.launch(batch(work, i), batch(outputs, i));
      computed.signal(i + 1, second.stream);
    }
  } catch (...) {
    produced.signal(kBatches);  // Freeing the buffers would otherwise wait for ever.
    throw;
  }

  // Neither thread calls CUDA.
  auto producer = std::async(std::launch::async, [&] {
    for (int i = 0; i < kBatches; ++i) {
      std::iota(batch(inputs, i), batch(inputs, i + 1), i);
      produced.signal(i + 1);
    }
  });
  auto consumer = std::async(std::launch::async, [&] {
    int wrong = 0;
    for (int i = 0; i < kBatches; ++i) {
      computed.wait(i + 1);
      for (int j = 0; j < kCount; ++j) wrong += batch(outputs, i)[j] != 2 * (i + j) + 1;
    }
    return wrong;
  });
  producer.get();
  const int wrong = consumer.get();

  const auto sms_of_both = [](const Stage& a, const Stage& b) {
    return std::inner_product(a.used_sms.get(), a.used_sms.get() + kMaxSms, b.used_sms.get(), 0);
  };
  const int shared = sms_of_both(first, second);
  std::cout << kBatches << " batches came back with " << wrong << " wrong values. The stages used "
            << sms_of_both(first, first) << " of " << split.resources[0].sm_count << " and "
            << sms_of_both(second, second) << " of " << split.resources[1].sm_count
            << " SMs, and shared " << shared << ".\n";
  return wrong == 0 && shared == 0;
}

}  // namespace

int main() try {
  if (!mx::is_available(mx::Device::gpu)) {
    std::cerr << "This example needs a GPU. " << mx::gpu_unavailable_reason() << '\n';
    return 77;
  }
  return run_pipeline() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
