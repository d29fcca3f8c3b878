// Work for a queue, with buffers of its own and a known result.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "mlx_like/base/numeric_types.h"
#include "tests/cpp/cuda/support/memory.h"
#include "tests/cpp/cuda/support/products.h"
#include "tests/cpp/cuda/support/step_builder.h"

namespace mlx_like::cuda {

/// Steps that each combine an input into totals. Both are in pinned memory.
class Accumulation {
 public:
  static constexpr int64_t kOneBlock = 256;
  static constexpr int64_t kManyBlocks = 20000;
  static constexpr int kReplayedSteps = 5;
  static constexpr int kRunsToReplay = 5;

  explicit Accumulation(Queue& queue, int64_t count = kOneBlock, int steps = 1, Op op = Op::add)
      : queue_(queue),
        count_(count),
        bound_(step_of(count, op)),
        steps_(steps, bound_.step),
        input_(kPinned, count * sizeof(int32_t)),
        totals_(kPinned, input_.bytes()),
        executable_(backend().prepare(queue, steps_)) {
    set(1, 0);
  }

  void set(int32_t input, int32_t total) {
    std::fill_n(input_.data<int32_t>(), count_, input);
    std::fill_n(totals_.data<int32_t>(), count_, total);
  }

  void run(const Sync& sync = {}) { run_on(input_.data(), sync); }

  void run_on(std::byte* input, const Sync& sync = {}) {
    const std::array buffers{input, totals_.data(), totals_.data()};
    queue_.run(*executable_,
               {bound_.params.data(), bound_.params.size(), buffers.data(), buffers.size()}, sync);
  }

  /// Runs until nothing is left to load or build, and waits.
  void warm() {
    for (int i = 0; i < kRunsToReplay; ++i) run();
    queue_.mark()->wait();
    set(1, 0);
  }

  /// What all totals are, or -1 if they differ.
  int32_t total() const {
    const int32_t* totals = totals_.data<int32_t>();
    return std::count(totals, totals + count_, totals[0]) == count_ ? totals[0] : -1;
  }

 private:
  static testing::BoundStep step_of(int64_t count, Op op) {
    testing::FusedBuilder b({count});
    const auto input = b.load(int32);
    b.store(b.apply(op, {input, b.load(int32)}));
    return b.finish();
  }

  Queue& queue_;
  int64_t count_;
  testing::BoundStep bound_;
  std::vector<Step> steps_;
  Memory input_, totals_;
  std::unique_ptr<Executable> executable_;
};

/// The square of a bfloat16 matrix in pinned memory, whose elements are all the same.
class Squaring {
 public:
  Squaring(Queue& queue, int64_t side)
      : queue_(queue),
        count_(side * side),
        bound_(bfloat16, {}, side, side, side, {{side, 1}}, {{side, 1}}),
        step_(bound_.step),
        input_(kPinned, count_ * sizeof(bfloat16_t)),
        output_(kPinned, input_.bytes()),
        executable_(backend().prepare(queue, {&step_, 1})),
        scratch_(kDevice, std::max<size_t>(1, executable_->scratch_bytes(bound_.arguments()))) {
    set(1);
  }

  void set(float element) {
    std::fill_n(input_.data<bfloat16_t>(), count_, bfloat16_t(element));
    std::fill_n(output_.data<bfloat16_t>(), count_, bfloat16_t(0.0F));
  }

  void run(const Sync& sync = {}) {
    const std::array buffers{input_.data(), input_.data(), output_.data()};
    Arguments arguments = bound_.arguments();
    arguments.buffers = buffers.data();
    arguments.buffer_count = buffers.size();
    arguments.scratch = scratch_.data();
    queue_.run(*executable_, arguments, sync);
  }

  /// What all of the square's elements are, or -1 if they differ.
  float element() const {
    const auto* bits = output_.data<uint16_t>();
    if (std::count(bits, bits + count_, bits[0]) != count_) return -1;
    return static_cast<float>(*output_.data<bfloat16_t>());
  }

 private:
  Queue& queue_;
  int64_t count_;
  BoundMatmul bound_;
  Step step_;
  Memory input_, output_;
  std::unique_ptr<Executable> executable_;
  Memory scratch_;
};

}  // namespace mlx_like::cuda
