#include "mlx_like/runtime/backend.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch.hpp>
#include <future>
#include <random>

#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/runtime/product.h"
#include "mlx_like/runtime/step_accesses.h"
#include "tests/cpp/cpu/harness.h"

namespace mlx_like::test {
namespace {

/// Products and sums of these are exact, in whatever order they are taken.
std::vector<double> small_integers(int64_t count, int low = -2, int high = 2) {
  std::mt19937 random(count);
  std::vector<double> values(count);
  for (double& value : values) value = low + static_cast<int>(random() % (high - low + 1));
  return values;
}

struct Product {
  int64_t batch, m, n, k;
  Dtype dtype = float32;
  bool transpose_a = false;
  bool transpose_b = false;
  bool share_b = false;
};

/// The extents are m, n and k.
ProductStep strided(Memory& memory, Dtype dtype, const Shape& extents, const Access& x,
                    const Access& weights, const Access& out) {
  return {.options = {.selection = WeightSelection::strided},
          .dtype = dtype,
          .m = memory.param(extents[0]),
          .k = memory.param(extents[2]),
          .x = x,
          .weights = {{.n = memory.param(extents[1]),
                       .matrices = memory.param(1),
                       .values = weights,
                       .out = out}}};
}

/// Whether the backend gives what three nested loops do. The operands' lines have gaps.
bool is_right(const Product& product) {
  const auto [batch, m, n, k, dtype, transpose_a, transpose_b, share_b] = product;
  const auto strides_of = [](int64_t height, int64_t width, bool transpose) {
    return transpose ? Strides{width * (height + 1), 1, height + 1}
                     : Strides{height * (width + 1), width + 1, 1};
  };
  const Strides a_strides = strides_of(m, k, transpose_a);
  Strides b_strides = strides_of(k, n, transpose_b);
  const std::vector<double> a = small_integers(batch * a_strides[0]);
  const std::vector<double> b = small_integers(batch * b_strides[0] + 1);
  if (share_b) b_strides[0] = 0;

  std::vector<double> expected(batch * m * n);
  for (int64_t at = 0; at < batch * m * n; ++at) {
    const double* left = &a[at / (m * n) * a_strides[0] + at / n % m * a_strides[1]];
    const double* right = &b[1 + at / (m * n) * b_strides[0] + at % n * b_strides[2]];
    const int64_t left_step = a_strides[2];
    const int64_t right_step = b_strides[1];
    double sum = 0;
    for (int64_t i = 0; i < k; ++i) sum += left[i * left_step] * right[i * right_step];
    expected[at] = sum;
  }

  Memory memory;
  const uint32_t out = memory.add_output(dtype, batch * m * n);
  ProductStep step = strided(
      memory, dtype, {m, n, k}, memory.access(memory.add_buffer(dtype, a), a_strides),
      memory.access(memory.add_buffer(dtype, b), b_strides, 1), memory.access(out, {m * n, n, 1}));
  step.batch = {memory.param(batch)};
  run(step, memory);
  return memory.read(out, dtype) == memory.read(memory.add_buffer(dtype, expected), dtype);
}

constexpr Product kThreadedProduct{1, 200, 210, 190};

TEST_CASE("products are right for every dtype, orientation and kind of shape") {
  const Dtype dtype = GENERATE(float16, bfloat16, float32, float64, complex64);
  const Product shapes[] = {{1, 1, 1, 1}, {3, 5, 7, 1},     {3, 1, 9, 300},  {2, 9, 1, 300},
                            {4, 3, 5, 7}, {1, 1, 1, 40000}, {1, 2, 2100, 3}, {2, 2100, 1, 3}};
  for (const Product& shape : shapes) {
    for (const int flags : {0, 1, 2, 3, 4, 5, 6, 7}) {
      CAPTURE(to_string(dtype), shape.batch, shape.m, shape.n, shape.k, flags);
      CHECK(is_right({shape.batch, shape.m, shape.n, shape.k, dtype, (flags & 1) != 0,
                      (flags & 2) != 0, (flags & 4) != 0}));
    }
  }
}

TEST_CASE("several threads may run large products at once") {
  std::vector<std::future<bool>> results;
  for (const Dtype dtype : {float32, float32, float64, bfloat16}) {
    Product product = kThreadedProduct;
    product.dtype = dtype;
    results.push_back(std::async(std::launch::async, is_right, product));
  }
  for (std::future<bool>& result : results) CHECK(result.get());
}

TEST_CASE("a matrix whose rows are too far apart for BLAS is refused") {
  Memory memory;
  const uint32_t buffer = memory.add_output(float32, 4);
  const Access packed = memory.access(buffer, {2, 1});
  const ProductStep step = strided(memory, float32, {2, 2, 2},
                                   memory.access(buffer, {int64_t{1} << 31, 1}), packed, packed);
  CHECK_THROWS_WITH(run(step, memory),
                    Catch::StartsWith("[matmul]") && Catch::Contains("2147483648"));
}

/// (2, 2) by (2, 2), whose first sum, 2049, is no float16 and no bfloat16. The output is buffer 0.
ProductStep biased_product(Memory& memory, Dtype dtype) {
  const Access out = memory.access(memory.add_output(dtype, 4), {2, 1});
  const Access x = memory.access(memory.add_buffer(dtype, {2048, 1, 0, 3}), {2, 1});
  const Access weights = memory.access(memory.add_buffer(dtype, {1, 0, 1, 2}), {2, 1});
  const Access bias = memory.access(memory.add_buffer(dtype, {9, -2048, 5}), {0, 1}, 1);
  ProductStep step = strided(memory, dtype, {2, 2, 2}, x, weights, out);
  step.epilogue = FusedStep{bias_program(dtype), {step.m, step.weights[0].n}, {out, bias, out}, {}};
  return step;
}

TEST_CASE("a bias is added before the sums are rounded, unless the step runs part by part") {
  const Dtype dtype = GENERATE(float16, bfloat16, float32);
  Memory memory;
  const ProductStep step = biased_product(memory, dtype);
  const double lowest = dtype == bfloat16 ? -2048 : -2045;
  run(step, memory);
  CHECK(memory.read(0, dtype) == std::vector<double>{1, 7, lowest, 11});
  for (const Step& part : parts_of(step)) run(part, memory);
  CHECK(memory.read(0, dtype) == std::vector<double>{is_half(dtype) ? 0.0 : 1.0, 7, lowest, 11});
}

TEST_CASE("a product with shared weights gets its bias too") {
  Memory memory;
  ProductStep step = biased_product(memory, float16);
  step.options.selection = WeightSelection::shared;
  step.weights[0].values = memory.access(memory.add_buffer(float16, {1, 1, 0, 2}), {1, 2});
  run(step, memory);
  CHECK(memory.read(0, float16)[3] == 11);
}

TEST_CASE("another epilogue that works in place is not taken for a bias") {
  Memory memory;
  ProductStep step = biased_product(memory, float16);
  Program scaling = *bias_program(float16);
  scaling.instructions[2].op = Op::multiply;
  step.epilogue.value().program = std::make_shared<const Program>(scaling);
  CHECK(bias_of(step) == nullptr);
  run(step, memory);
  CHECK(memory.read(0, float16)[3] == 30);
}

TEST_CASE("an output that takes a bias counts as written once, and is renumbered everywhere") {
  Memory memory;
  ProductStep step = biased_product(memory, float32);
  std::vector<std::pair<uint32_t, Use>> uses;
  for_each_access(step, [&](Access& access, Use use) {
    uses.emplace_back(access.buffer, use);
    access.buffer = 3 - access.buffer;
  });
  CHECK(uses == decltype(uses){{1, Use::read}, {2, Use::read}, {3, Use::read}, {0, Use::write}});
  std::ranges::reverse(memory.buffers);
  run(step, memory);
  CHECK(memory.read(3, float32) == std::vector<double>{1, 7, -2045, 11});
}

TEST_CASE("a forked child can use the pool and BLAS") {
  REQUIRE(is_right(kThreadedProduct));
  const pid_t child = fork();
  if (child == 0) _exit(is_right(kThreadedProduct) ? 0 : 1);
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("a parallel loop visits each item once, and passes on an exception") {
  CHECK_THROWS_WITH(cpu::parallel_for(100, 1,
                                      [](int64_t first, int64_t) {
                                        if (first == 57) throw std::runtime_error("item 57");
                                      }),
                    "item 57");
  std::vector<std::atomic<int>> visits(1000);
  for (int round = 0; round < 200; ++round) {
    cpu::parallel_for(1000, 7, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) ++visits[i];
    });
  }
  CHECK(std::count(visits.begin(), visits.end(), 200) == 1000);
}

std::vector<double> scattered(Combine combine, Dtype dtype, const std::vector<double>& target,
                              const std::vector<double>& rows, const std::vector<double>& updates) {
  const int64_t width = std::ssize(updates) / std::ssize(rows);
  Memory memory;
  const uint32_t out = memory.add_buffer(dtype, target);
  run(ScatterStep{combine, dtype, memory.param(std::ssize(rows)),
                  memory.param(std::ssize(target) / width), memory.param(width),
                  memory.access(out, {}), memory.access(memory.add_buffer(int64, rows), {}),
                  memory.access(memory.add_buffer(dtype, updates), {})},
      memory);
  return memory.read(out, dtype);
}

TEST_CASE("a scatter applies duplicates in order") {
  const Dtype dtype = GENERATE(int8, int64, float16, float32);
  const auto with = [dtype](Combine combine) {
    return scattered(combine, dtype, {1, 2, 3, 4, 5, 6}, {2, 0, 2}, {7, -1, 2, 3, -2, 4});
  };
  CHECK(with(Combine::replace) == std::vector<double>{2, 3, 3, 4, -2, 4});
  CHECK(with(Combine::add) == std::vector<double>{3, 5, 3, 4, 10, 9});
  CHECK(with(Combine::multiply) == std::vector<double>{2, 6, 3, 4, -70, -24});
  CHECK(with(Combine::maximum) == std::vector<double>{2, 3, 3, 4, 7, 6});
  CHECK(with(Combine::minimum) == std::vector<double>{1, 2, 3, 4, -2, -1});
}

TEST_CASE("a scatter that threads share loses no update") {
  constexpr int64_t kCount = 3000;
  constexpr int64_t kWidth = 100;
  const std::vector<double> rows = small_integers(kCount, 0, 10);
  const std::vector<double> updates = small_integers(kCount * kWidth);
  const std::vector<double> zeros(11 * kWidth);
  std::vector<double> expected = zeros;
  for (int64_t i = 0; i < kCount * kWidth; ++i) {
    expected[static_cast<int64_t>(rows[i / kWidth]) * kWidth + i % kWidth] += updates[i];
  }
  CHECK(scattered(Combine::add, GENERATE(float32, float16), zeros, rows, updates) == expected);
}

TEST_CASE("a scatter of bfloat16 accumulates in float32") {
  CHECK(scattered(Combine::add, bfloat16, {0}, std::vector(1024, 0.0), std::vector(1024, 1.0)) ==
        std::vector<double>{1024});
}

TEST_CASE("host memory is aligned, and null when there is too little") {
  for (const size_t bytes : {size_t{1}, size_t{8} << 20}) {
    void* const memory = cpu_backend().allocate({}, bytes);
    REQUIRE(memory != nullptr);
    CHECK(reinterpret_cast<uintptr_t>(memory) % kBufferAlignment == 0);
    cpu_backend().free({}, memory, bytes);
  }
  CHECK(cpu_backend().allocate({}, size_t{1} << 60) == nullptr);
}

TEST_CASE("the backend names the OpenBLAS that it uses") {
  CHECK_THAT(cpu_backend().libraries().at("OpenBLAS"),
             Catch::StartsWith("0.") && Catch::Contains("kernels") && Catch::Contains(".so"));
}

}  // namespace
}  // namespace mlx_like::test
