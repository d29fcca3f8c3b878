#include "mlx_like/interop/partitions.h"

#include <bit>
#include <catch2/catch.hpp>
#include <set>

#include "backend/cuda/driver/stream.h"
#include "backend/cuda/jit/replay.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/queue.h"
#include "mlx_like/base/error.h"
#include "tests/cpp/cuda/support/workloads.h"

namespace mlx_like::cuda {
namespace {

using Counts = std::vector<int>;
using Ids = std::set<uint32_t>;

std::unique_ptr<Queue> queue_in(const std::shared_ptr<Partition>& partition) {
  QueueOptions options;
  options.partition = partition;
  return backend().make_queue(0, options);
}

/// Finds the multiprocessors that a queue's kernels run on.
class Survey {
 public:
  Ids launched(Queue& queue) { return run(queue, nullptr, 0); }

  /// The second run has another parameter, and so patches the graph.
  Ids replayed(Queue& queue) {
    Replay replay(static_cast<CudaQueue&>(queue).target());
    Ids ids = run(queue, &replay, 0);
    ids.merge(run(queue, &replay, 1));
    return ids;
  }

 private:
  static constexpr uint32_t kBlocks = 4096;

  Ids run(Queue& queue, Replay* replay, size_t half) {
    uint32_t* const ids = ids_.data<uint32_t>() + half * kBlocks;
    std::fill_n(ids, kBlocks, ~0U);
    const Arguments arguments{};
    const Launch launch{static_cast<CudaQueue&>(queue).stream(), arguments, {}, replay};
    if (replay != nullptr) replay->begin_run();
    kernel_->launch_with(launch, {.blocks_x = kBlocks, .threads_x = 1024}, ids);
    if (replay != nullptr) replay->launch(launch.stream);
    queue.mark()->wait();
    CHECK(std::count(ids, ids + kBlocks, ~0U) == 0);
    return {ids, ids + kBlocks};
  }

  const Memory ids_{kPinned, sizeof(uint32_t) * 2 * kBlocks};
  const std::shared_ptr<Kernel> kernel_ = Kernel::find(
      Gpu::at(0), concat(R"(extern "C" __global__ void )", kKernelName, R"((unsigned* ids) {
        unsigned id;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
        __nanosleep(2000);
        if (threadIdx.x == 0) ids[blockIdx.x] = id;
      })"));
};

TEST_CASE("partitions are aligned, disjoint, cover the device, and multiply") {
  const Counts counts = GENERATE(values<Counts>({{},
                                                 {16},
                                                 {16, 16},
                                                 {16, 16, 16},
                                                 {32},
                                                 {32, 32},
                                                 {32, 32, 32},
                                                 {8, 16, 24},
                                                 {8, 8, 8, 8},
                                                 {1, 2, 3, 4},
                                                 {7, 8, 9, 10},
                                                 {15, 16, 17, 18}}));
  CAPTURE(counts);
  const Gpu& gpu = Gpu::at(0);
  const auto [minimum, alignment] =
      sm_count_constraint(gpu.real_compute_capability() / 10, gpu.real_compute_capability() % 10);
  Survey survey;
  const auto partitions = backend().split(0, counts);
  REQUIRE(partitions.size() == counts.size() + 1);
  Ids all;
  int total = 0;
  for (size_t i = 0; i < partitions.size(); ++i) {
    const int granted = partitions[i]->multiprocessor_count();
    CAPTURE(i, granted);
    if (i < counts.size()) {
      CHECK(granted >= std::max(counts[i], minimum));
      CHECK(granted < counts[i] + minimum);
      CHECK(granted % alignment == 0);
    }
    const auto queue = queue_in(partitions[i]);
    Ids ids = survey.launched(*queue);
    CHECK(std::ssize(ids) == granted);
    all.merge(ids);
    total += granted;

    Squaring product(*queue, 512);
    product.run({.signal = 1});
    queue->mark()->wait();
    CHECK(product.element() == 512);
    CHECK(queue->reached() == 1);
  }
  CHECK(total == gpu.multiprocessor_count());
  CHECK(std::ssize(all) == total);
}

TEST_CASE("a replayed graph stays in its partition, also once it is patched") {
  Survey survey;
  for (const auto& partition : backend().split(0, Counts{8, 16})) {
    const auto queue = queue_in(partition);
    CHECK(survey.replayed(*queue) == survey.launched(*queue));
    queue->close();
  }
}

TEST_CASE("a partition's replayed steps park, signal, and follow another partition's marker") {
  const auto partitions = backend().split(0, Counts{16});
  const auto queue = queue_in(partitions[0]);
  const auto other = queue_in(partitions[1]);
  const auto counter = backend().make_counter(0);
  counter->raise(1);
  for (const int64_t count : {Accumulation::kOneBlock, Accumulation::kManyBlocks}) {
    Accumulation work(*queue, count, Accumulation::kReplayedSteps);
    work.warm();
    queue->wait(*other->mark());
    const auto signal = static_cast<uint64_t>(count);
    work.run({.signal = signal, .wait = counter.get(), .wait_value = 1});
    other->wait(*queue->mark());
    other->mark()->wait();
    CHECK(queue->reached() == signal);
    CHECK(work.total() == Accumulation::kReplayedSteps);
  }
}

TEST_CASE("a foreign stream in a green context is sized to it, and stays in it") {
  Survey survey;
  const auto partitions = backend().split(0, Counts{16});
  const auto owner = queue_in(partitions[0]);
  QueueOptions options;
  options.foreign_handle = std::bit_cast<uintptr_t>(owner->native_handle());
  const auto queue = backend().make_queue(0, options);
  const Ids expected = survey.launched(*owner);
  CHECK_FALSE(queue->enter());
  CHECK(static_cast<CudaQueue&>(*queue).target().multiprocessors == 16);
  CHECK(survey.launched(*queue) == expected);
  queue->signal(1);
  queue->mark()->wait();
  queue->leave();
  CHECK(queue->reached() == 1);
}

TEST_CASE("a device is split again only once the earlier streams are dropped") {
  DeviceSplit first = split_device(0, 2, 16);
  REQUIRE(first.streams.size() == 3);
  CHECK(first.resources[1].sm_count == 16);
  CHECK(first.resources[2].sm_count == Gpu::at(0).multiprocessor_count() - 32);
  first.streams.resize(1);
  CHECK_THROWS_WITH(split_device(0, 1, 8), Catch::Contains("already split, with 1 of"));
  first.streams.clear();
  CHECK(split_device_by_sm_count(0, {24}).resources[0].sm_count == 24);
}

TEST_CASE("a split that wants too many multiprocessors says how many there are") {
  const int all = Gpu::at(0).multiprocessor_count();
  const auto says_so = Catch::Contains(concat("has ", all, " SMs"));
  CHECK_THROWS_WITH(split_device(0, 1, all + 1), says_so);
  CHECK_THROWS_WITH(split_device(0, all, 8), says_so);
  CHECK_THROWS_WITH(split_device_by_sm_count(0, {8, std::numeric_limits<int>::max()}), says_so);
}

}  // namespace
}  // namespace mlx_like::cuda
