// Runs hand-built steps on the GPU and on the CPU, through the backend interface alone.
#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <cstring>
#include <random>

#include "mlx_like/runtime/devices.h"
#include "tests/cpp/cuda/support/step_cases.h"

namespace mlx_like::testing {
namespace {

using Bytes = std::vector<std::byte>;
using Role = BufferPlan::Role;

constexpr size_t kGuardBytes = kBufferAlignment;
constexpr auto kPoison = std::byte{0xA5};
constexpr const char* kNone = "no difference";

/// A backend's memory, until the scope ends.
class Memory {
 public:
  Memory(Backend& backend, Place::Kind kind, size_t size)
      : backend_(backend), place_{kind}, size_(size) {
    data_ = static_cast<std::byte*>(backend.allocate(place_, size));
    REQUIRE(data_ != nullptr);
  }
  ~Memory() { backend_.free(place_, data_, size_); }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  std::byte* data() const { return data_; }

 private:
  Backend& backend_;
  Place place_;
  size_t size_;
  std::byte* data_;
};

/// A step's buffers and its scratch in one block, with guard bytes round each.
class Image {
 public:
  explicit Image(const BoundStep& step) : bytes(kGuardBytes, kPoison) {
    std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): tests repeat.
    for (const BufferPlan& buffer : step.buffers) {
      std::byte* const start = append(buffer.count * size_of(buffer.dtype));
      if (buffer.role == Role::status) std::memset(start, 0, sizeof(StatusWord));
      if (buffer.role == Role::input) fill(buffer, start, random);
    }
  }

  std::byte* append(size_t size) {
    starts.push_back(bytes.size());
    bytes.resize(bytes.size() + (size / kGuardBytes + 2) * kGuardBytes, kPoison);
    return &bytes[starts.back()];
  }

  Bytes bytes;
  std::vector<size_t> starts;

 private:
  static void fill(const BufferPlan& buffer, std::byte* to, std::mt19937& random) {
    constexpr size_t kPrimePeriod = 10007;
    std::vector<double> values = buffer.values;
    while (buffer.values.empty() && values.size() < kPrimePeriod) {
      values.push_back(static_cast<double>(random() % 17) - 8);
    }
    // A complex number takes two of the values.
    const Dtype part = is_complex(buffer.dtype) ? float32 : buffer.dtype;
    const size_t count = buffer.count * size_of(buffer.dtype) / size_of(part);
    for (size_t done = 0; done < count; done += values.size()) {
      convert(values.data(), float64, to + done * size_of(part), part,
              std::min(values.size(), count - done));
    }
  }
};

Backend& gpu() { return backend_of(Device::gpu); }

/// What the step leaves in its buffers and their guards.
Image run(Backend& backend, const BoundStep& step) {
  const std::unique_ptr<Queue> queue = backend.make_queue(0, {});
  const std::unique_ptr<Executable> executable = backend.prepare(*queue, {&step.step, 1});
  Arguments arguments = step.unplaced_arguments();
  Image image(step);
  const size_t scratch_size = executable->scratch_bytes(arguments);
  image.append(scratch_size);
  const size_t size = image.bytes.size();

  const bool on_gpu = &backend != &cpu_backend();
  const Memory host(backend, on_gpu ? Place::Kind::pinned : Place::Kind::host, size);
  const Memory device(backend, on_gpu ? Place::Kind::device : Place::Kind::host, size);
  std::vector<std::byte*> buffers;
  buffers.reserve(image.starts.size());
  for (const size_t start : image.starts)
    buffers.push_back((on_gpu ? device : host).data() + start);
  arguments.buffers = buffers.data();
  arguments.buffer_count = step.buffers.size();
  arguments.scratch = buffers.back();

  std::memcpy(host.data(), image.bytes.data(), size);
  if (on_gpu) queue->copy(device.data(), host.data(), size);
  queue->run(*executable, arguments, {.signal = 1});
  if (on_gpu) queue->copy(host.data(), device.data(), size);
  queue->mark()->wait();
  CHECK(queue->reached() == 1);
  std::memcpy(image.bytes.data(), host.data(), size);

  const auto past_scratch = image.bytes.begin() + (image.starts.back() + scratch_size);
  CHECK(std::count(past_scratch, image.bytes.end(), kPoison) == image.bytes.end() - past_scratch);
  image.bytes.resize(image.starts.back());
  return image;
}

bool matches(double got, double wanted, Dtype dtype, Match match) {
  if (got == wanted || (std::isnan(got) && std::isnan(wanted))) return true;
  if (match == Match::exact || std::isinf(wanted)) return false;
  const double tolerance = is_half(dtype) ? 2e-2 : (dtype == float64 ? 1e-12 : 1e-5);
  const double size = std::max(std::abs(wanted), match == Match::close_to_1 ? 1.0 : 0.0);
  return std::abs(got - wanted) <= tolerance * size;
}

/// The first place at which the images differ, or kNone.
std::string difference(const BoundStep& step, const Image& got, const Image& wanted, Match match) {
  for (size_t b = 0; b < step.buffers.size(); ++b) {
    const BufferPlan& buffer = step.buffers[b];
    const std::byte* const ours = &got.bytes[got.starts[b]];
    const std::byte* const theirs = &wanted.bytes[got.starts[b]];
    const size_t size = buffer.count * size_of(buffer.dtype);
    if (std::memcmp(ours - kGuardBytes, theirs - kGuardBytes, kGuardBytes) != 0 ||
        std::memcmp(ours + size, theirs + size, kGuardBytes) != 0) {
      return concat("a guard of buffer ", b, " is overwritten");
    }
    if (std::memcmp(ours, theirs, size) == 0) continue;
    const Dtype part = is_complex(buffer.dtype) ? float32 : buffer.dtype;
    for (size_t at = 0; at < size; at += size_of(part)) {
      if (std::memcmp(ours + at, theirs + at, size_of(part)) == 0) continue;
      double values[2];
      convert(ours + at, part, &values[0], float64);
      convert(theirs + at, part, &values[1], float64);
      if (is_floating(part) && matches(values[0], values[1], part, match)) continue;
      return concat("buffer ", b, " (", buffer.dtype, ") has ", values[0], " for ", values[1],
                    " at element ", at / size_of(buffer.dtype));
    }
  }
  return kNone;
}

std::string difference_from_cpu(const BoundStep& step, Match match = Match::exact) {
  return difference(step, run(gpu(), step), run(cpu_backend(), step), match);
}

void check_cases(const std::vector<StepCase>& cases) {
  for (const StepCase& c : cases) {
    INFO(c.name << " [" << c.variant << "]");
    CHECK(difference_from_cpu(c.step, c.match) == kNone);
  }
}

std::vector<double> random_values(size_t count, double low, double high) {
  std::mt19937 random(11);  // NOLINT(bugprone-random-generator-seed): tests repeat.
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(count);
  for (double& value : values) value = uniform(random);
  return values;
}

TEST_CASE("elementwise kernels agree with the CPU") { check_cases(elementwise_cases()); }

TEST_CASE("reducing kernels agree with the CPU") { check_cases(reduction_cases()); }

TEST_CASE("every op agrees with the CPU in every dtype") { check_cases(op_cases()); }

TEST_CASE("each op of a chain rounds as it does on the CPU") {
  const Dtype dtype = GENERATE(float16, bfloat16, float32);
  const int64_t count = GENERATE(int64_t{3001}, kLarge);
  INFO(to_string(dtype) << " x " << count);
  FusedBuilder b({count});
  const auto x = b.load(dtype, {}, random_values(1009, -3, 3));
  const auto y = b.load(dtype, {}, random_values(997, -1e-3, 1));
  const auto sum = b.apply(Op::add, {b.apply(Op::multiply, {x, y}), x});
  b.store(b.apply(Op::divide, {b.apply(Op::subtract, {b.apply(Op::multiply, {sum, y}), y}), x}));
  CHECK(difference_from_cpu(b.finish()) == kNone);
}

TEST_CASE("the general and the vector variant give the same bits") {
  const Dtype dtype = GENERATE(float16, bfloat16, float32);
  INFO(to_string(dtype));
  constexpr int64_t kCompared = 50000;
  const auto first_outputs = [&](int64_t count) {
    BoundStep step = gelu({count}, dtype);
    step.buffers[0].values = random_values(kCompared, -6, 6);
    const Image image = run(gpu(), step);
    const std::byte* const output = &image.bytes[image.starts[1]];
    return Bytes(output, output + kCompared * size_of(dtype));
  };
  const bool same = first_outputs(kCompared) == first_outputs(kLarge);
  CHECK(same);
}

TEST_CASE("a split sum of inexact numbers repeats bit for bit") {
  const BoundStep step =
      reductions({1, 4 * kLarge}, 1, float32, {Reduction::sum}, {}, random_values(10007, -1, 2));
  CHECK(difference(step, run(gpu(), step), run(gpu(), step), Match::exact) == kNone);
}

TEST_CASE("a kernel writes more than 2^31 elements") {
  constexpr int64_t kCount = (int64_t{1} << 31) + (1 << 20) + 5;
  constexpr int64_t kWindow = 4096;
  FusedBuilder b({kCount});
  const auto position = b.iota(int64, {1});
  const auto high = b.apply(Op::right_shift, {position, b.scalar(int64, 26)});
  b.store(b.cast(b.apply(Op::add, {position, high}), uint8));
  const BoundStep step = b.finish();

  const std::unique_ptr<Queue> queue = gpu().make_queue(0, {});
  const Memory output(gpu(), Place::Kind::device, kCount);
  const Memory window(gpu(), Place::Kind::pinned, kWindow);
  std::byte* const buffers[] = {output.data()};
  queue->run(*gpu().prepare(*queue, {&step.step, 1}),
             {step.params.data(), step.params.size(), buffers, 1}, {});
  for (const int64_t start : {int64_t{0}, (int64_t{1} << 31) - kWindow / 2, kCount - kWindow}) {
    queue->copy(window.data(), output.data() + start, kWindow);
    queue->mark()->wait();
    int wrong = 0;
    for (int64_t i = start; i < start + kWindow; ++i) {
      wrong += window.data()[i - start] != static_cast<std::byte>(i + (i >> 26));
    }
    INFO("from element " << start);
    CHECK(wrong == 0);
  }
}

TEST_CASE("a kernel's own signal follows its reads and writes of pinned memory") {
  constexpr int kCount = 4000;
  const BoundStep step = sum_of({kCount}, int32, {{}});
  const std::unique_ptr<Queue> queue = gpu().make_queue(0, {});
  const std::unique_ptr<Executable> executable = gpu().prepare(*queue, {&step.step, 1});
  const Memory input(gpu(), Place::Kind::pinned, kCount * sizeof(int32_t));
  const Memory output(gpu(), Place::Kind::pinned, kCount * sizeof(int32_t));
  std::byte* const buffers[] = {input.data(), output.data()};
  const auto* const results = reinterpret_cast<const int32_t*>(output.data());
  int stale = 0;
  for (int round = 1; round <= 500; ++round) {
    std::fill_n(reinterpret_cast<int32_t*>(input.data()), kCount, round);
    queue->run(*executable, {step.params.data(), step.params.size(), buffers, 2},
               {.signal = static_cast<uint64_t>(round)});
    const std::shared_ptr<Marker> done = queue->mark();
    while (queue->reached() < static_cast<uint64_t>(round) && !done->completed()) continue;
    stale += results[kCount - 1] != round + 1;
    stale += std::count(results, results + kCount, round + 1) != kCount;
  }
  queue->mark()->wait();
  CHECK(stale == 0);
  CHECK(queue->reached() == 500);
}

TEST_CASE("a scatter combines duplicates in order, for every dtype") {
  for (const Dtype dtype : all_dtypes()) {
    for (const Combine combine :
         {Combine::replace, Combine::add, Combine::multiply, Combine::maximum, Combine::minimum}) {
      INFO(to_string(dtype) << ", combine " << static_cast<int>(combine));
      const BoundStep step =
          scatter(combine, dtype, 45, 7, 3, {4, 0, 4, 6, 4, 1, 4}, random_values(101, -2, 2));
      CHECK(difference_from_cpu(step) == kNone);
    }
  }
}

TEST_CASE("a scatter sorts any number of updates") {
  const auto [count, height, width] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{1, 1, 1}, {1024, 5000, 2}, {1025, 3, 1}, {3000, 100, 769}, {200001, 70000, 1}}));
  INFO(count << " updates of " << height << " x " << width);
  const std::vector<double> rows = random_values(count + 1, 0, static_cast<double>(height));
  // The devices add in different orders, and sums of these are exact in any.
  std::vector<double> updates = random_values(10007, -1, 1);
  for (double& update : updates) update = std::round(update * 4096) / 4096;
  for (const Combine combine : {Combine::replace, Combine::add}) {
    CHECK(difference_from_cpu(scatter(combine, float32, count, height, width, rows, updates)) ==
          kNone);
  }
}

}  // namespace
}  // namespace mlx_like::testing
