#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <complex>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "mlx_like/base/numeric_types.h"
#include "mlx_like/runtime/backend.h"
#include "tests/cpp/cuda/support/memory.h"
#include "tests/cpp/cuda/support/products.h"
#include "tests/cpp/cuda/support/waiting.h"

namespace mlx_like::cuda {
namespace {

TEST_CASE("the backend describes its device and libraries") {
  const Properties info = backend().device_info(0);
  CHECK_FALSE(std::get<std::string>(info.at("device_name")).empty());
  CHECK(std::get<int64_t>(info.at("total_memory")) > 0);
  CHECK_THAT(backend().libraries().at("cuBLASLt"), Catch::StartsWith("13."));
}

TEST_CASE("an allocation that does not fit is null, and the next one is aligned") {
  CHECK(backend().allocate(kDevice, size_t{1} << 50) == nullptr);
  for (const Place place : {kDevice, kPinned}) {
    const Memory memory(place, 1);
    CHECK(reinterpret_cast<uintptr_t>(memory.data()) % kBufferAlignment == 0);
  }
}

TEST_CASE("a queue that waits for another's marker sees its copy, and then raises its counter") {
  constexpr size_t kCount = 1 << 16;
  const Memory source(kPinned, kCount * sizeof(int));
  const Memory middle(kDevice, source.bytes());
  const Memory target(kPinned, source.bytes());
  std::iota(source.data<int>(), source.data<int>() + kCount, 1);
  const auto up = backend().make_queue(0, {});
  const auto down = backend().make_queue(0, {});
  const auto queue_copies = [&](uint64_t signal) {
    up->copy(middle.data(), source.data(), source.bytes());
    down->wait(*up->mark());
    down->copy(target.data(), middle.data(), source.bytes());
    down->signal(signal);
    return down->mark();
  };
  // The first copies may load something in the driver, which a parked stream would block.
  queue_copies(1)->wait();
  std::reverse(source.data<int>(), source.data<int>() + kCount);

  const Gate gate;
  gate.wait(1, static_cast<CUstream>(up->native_handle()));
  const std::shared_ptr<Marker> end = queue_copies(2);
  CHECK(down->reached() == 1);
  CHECK_FALSE(end->completed());
  gate.signal(1);
  REQUIRE(eventually([&] { return down->reached() == 2; }));
  CHECK(std::memcmp(target.data(), source.data(), source.bytes()) == 0);
  end->wait();
  CHECK(end->completed());
}

struct Case {
  const char* name;
  Shape batch;
  int64_t m, n, k;
  View a, b;
};

/// Small whole numbers, so that every product and sum is exact in float32.
std::vector<float> values_under(const View& view, Shape shape, int64_t height, int64_t width) {
  shape.push_back(height);
  shape.push_back(width);
  int64_t last = view.offset;
  for (size_t i = 0; i < shape.size(); ++i) {
    last += std::max<int64_t>(0, view.strides[i] * (shape[i] - 1));
  }
  std::mt19937 random(static_cast<uint32_t>(last + 31 * height));
  std::vector<float> values(last + 1);
  for (float& value : values) value = static_cast<float>(random() % 7) - 3;
  return values;
}

std::vector<float> expected_product(const Case& c, const std::vector<float>& a,
                                    const std::vector<float>& b) {
  const size_t down = c.batch.size();
  const size_t across = down + 1;
  std::vector<float> out;
  for (int64_t matrix = 0; matrix < element_count(c.batch); ++matrix) {
    int64_t a_first = c.a.offset;
    int64_t b_first = c.b.offset;
    int64_t rest = matrix;
    for (size_t axis = c.batch.size(); axis-- > 0; rest /= c.batch[axis]) {
      a_first += rest % c.batch[axis] * c.a.strides[axis];
      b_first += rest % c.batch[axis] * c.b.strides[axis];
    }
    for (int64_t at = 0; at < c.m * c.n; ++at) {
      float sum = 0;
      for (int64_t i = 0; i < c.k; ++i) {
        sum += a[a_first + at / c.n * c.a.strides[down] + i * c.a.strides[across]] *
               b[b_first + i * c.b.strides[down] + at % c.n * c.b.strides[across]];
      }
      out.push_back(sum);
    }
  }
  return out;
}

template <class T, class Out = T>
std::vector<float> product_on_gpu(Dtype dtype, const Case& c, const std::vector<float>& a,
                                  const std::vector<float>& b) {
  BoundMatmul matmul(dtype, c.batch, c.m, c.n, c.k, c.a, c.b);
  matmul.step.widens = !std::is_same_v<T, Out>;
  const Step step = matmul.step;
  const auto queue = backend().make_queue(0, {});
  const auto executable = backend().prepare(*queue, {&step, 1});
  const auto count = static_cast<size_t>(element_count(matmul.shape));
  const Memory staging(kPinned, std::max({a.size(), b.size(), count}) * sizeof(Out));
  const Memory a_memory(kDevice, a.size() * sizeof(T));
  const Memory b_memory(kDevice, b.size() * sizeof(T));
  const Memory out_memory(kDevice, count * sizeof(Out));
  const Memory scratch(kDevice, std::max<size_t>(1, executable->scratch_bytes(matmul.arguments())));

  const auto upload = [&]<class U>(std::type_identity<U>, const Memory& memory,
                                   const std::vector<float>& values) {
    std::ranges::transform(values, staging.data<U>(), [](float value) { return U(value); });
    queue->copy(memory.data(), staging.data(), memory.bytes());
    queue->mark()->wait();
  };
  upload(std::type_identity<T>(), a_memory, a);
  upload(std::type_identity<T>(), b_memory, b);
  upload(std::type_identity<Out>(), out_memory,
         std::vector<float>(count, std::numeric_limits<float>::quiet_NaN()));

  const std::array buffers{a_memory.data(), b_memory.data(), out_memory.data()};
  Arguments arguments = matmul.arguments();
  arguments.buffers = buffers.data();
  arguments.buffer_count = buffers.size();
  arguments.scratch = scratch.data();
  queue->run(*executable, arguments, {.signal = 1});
  queue->copy(staging.data(), out_memory.data(), out_memory.bytes());
  queue->mark()->wait();
  CHECK(queue->reached() == 1);

  std::vector<float> out(count);
  std::transform(staging.data<Out>(), staging.data<Out>() + count, out.begin(), [](Out value) {
    if constexpr (std::is_same_v<T, std::complex<float>>) {
      return value.real() + value.imag();
    } else {
      return static_cast<float>(value);
    }
  });
  return out;
}

template <class T, class Out = T>
void check_product(Dtype dtype, const Case& c) {
  INFO(c.name << " in " << to_string(dtype) << ", to " << sizeof(Out) << " bytes");
  const std::vector<float> a = values_under(c.a, c.batch, c.m, c.k);
  const std::vector<float> b = values_under(c.b, c.batch, c.k, c.n);
  std::vector<float> expected = expected_product(c, a, b);
  if constexpr (sizeof(Out) == 2) {
    for (float& value : expected) value = static_cast<float>(T(value));
  }
  const std::vector<float> out = product_on_gpu<T, Out>(dtype, c, a, b);
  const auto first_wrong = std::ranges::mismatch(out, expected).in1 - out.begin();
  CHECK(first_wrong == std::ssize(out));
}

TEST_CASE("a product is rounded once, in every dtype and layout") {
  const Case c = GENERATE(values<Case>({
      {"row-major", {}, 64, 48, 32, {{32, 1}}, {{48, 1}}},
      {"left transposed", {}, 64, 48, 32, {{1, 64}}, {{48, 1}}},
      {"right transposed", {}, 64, 48, 32, {{32, 1}}, {{1, 32}}},
      {"odd offsets", {}, 64, 48, 32, {{32, 1}, 1}, {{48, 1}, 3}},
      {"odd leading dimensions", {}, 17, 9, 13, {{1, 19}, 5}, {{1, 15}, 2}},
      {"vector by matrix", {}, 1, 33, 40, {{40, 1}}, {{1, 40}}},
      {"matrix by vector", {}, 33, 1, 40, {{40, 1}}, {{1, 1}}},
      {"outer product", {}, 5, 7, 1, {{1, 1}}, {{7, 1}}},
      {"long sums", {}, 8, 8, 16384, {{16384, 1}}, {{8, 1}}},
      {"odd batch strides", {3}, 16, 16, 16, {{257, 16, 1}}, {{259, 16, 1}}},
      {"shared left", {3}, 8, 8, 8, {{0, 8, 1}}, {{64, 8, 1}}},
      {"shared right", {2, 3}, 4, 5, 6, {{72, 24, 6, 1}}, {{0, 0, 5, 1}}},
      {"heads inside rows", {3, 2}, 5, 5, 8, {{80, 8, 16, 1}}, {{80, 8, 1, 16}}},
      {"reversed batch", {4, 2}, 3, 3, 3, {{-18, 9, 3, 1}, 54}, {{9, 0, 3, 1}}},
      {"huge batch", {70001}, 1, 2, 2, {{2, 2, 1}}, {{4, 2, 1}}},
  }));
  check_product<float16_t>(float16, c);
  check_product<bfloat16_t>(bfloat16, c);
  check_product<float16_t, float>(float16, c);
  check_product<bfloat16_t, float>(bfloat16, c);
  check_product<float>(float32, c);
  check_product<double>(float64, c);
  check_product<std::complex<float>>(complex64, c);
}

TEST_CASE("a float32 product keeps all 24 bits") {
  constexpr int64_t kSide = 256;
  const Case c{"identity", {}, kSide, kSide, kSide, {{kSide, 1}}, {{kSide, 1}}};
  const std::vector<float> a(kSide * kSide, 1 + std::numeric_limits<float>::epsilon());
  std::vector<float> identity(kSide * kSide);
  for (int64_t i = 0; i < kSide; ++i) identity[i * (kSide + 1)] = 1;
  CHECK(std::ranges::equal(product_on_gpu<float>(float32, c, a, identity), a));
}

}  // namespace
}  // namespace mlx_like::cuda
