// Which kernels a projection gets. None of this needs a GPU.
#include <catch2/catch.hpp>

#include "backend/cuda/routines/projection/families.h"
#include "tests/cpp/cuda/support/product_steps.h"
#include "tests/cpp/cuda/support/products.h"

namespace mlx_like::cuda::projection {
namespace {

using testing::ProductBuilder;
using testing::ProductCase;

constexpr Machine kHopper{{90, 227 << 10, 228 << 10, 2048}, 132};
constexpr Machine kAmpere{{86, 99 << 10, 100 << 10, 1536}, 82};

Choice choice_for(const ProductCase& c, const Machine& machine = kHopper) {
  const testing::BoundStep bound = ProductBuilder::build(c);
  const std::array<std::byte*, ProductBuilder::kBufferCount> buffers{};
  Arguments arguments = bound.unplaced_arguments();
  arguments.buffers = buffers.data();
  return choose(Job(std::get<ProductStep>(bound.step), arguments), machine);
}

std::vector<WeightFormat> all_formats() {
  std::vector<WeightFormat> formats = {
      {}, {Encoding::mxfp4, 4, 32}, {Encoding::mxfp8, 8, 32}, {Encoding::nvfp4, 4, 16}};
  for (const uint8_t bits : {1, 2, 3, 4, 5, 6, 8}) {
    for (const uint8_t group : {32, 64, 128}) formats.push_back({Encoding::affine, bits, group});
  }
  return formats;
}

TEST_CASE("the family of a projection goes by its rows, its dtype and the card") {
  CHECK(choice_for({.rows = 8}).kind.family == Family::strips);
  CHECK(choice_for({.rows = 9}).kind.family == Family::tiles);
  CHECK(choice_for({.rows = 512}).kind.uses_warpgroups);
  CHECK(choice_for({.rows = 4096}).kind.family == Family::library);
  CHECK(choice_for({.rows = 512}, kAmpere).kind.family == Family::library);
  CHECK(choice_for({.dtype = float32}).kind.family == Family::dots);
  CHECK(choice_for({.format = {}, .k = 4095}).kind.family == Family::any_layout);
}

TEST_CASE("a strided product goes to the library, even if our own kernels could run it") {
  const BoundMatmul matmul(bfloat16, {}, 8, 4096, 4096, {{4096, 1}}, {{1, 4096}});
  ProductStep step = matmul.step;
  CHECK(choose(Job(step, matmul.arguments()), kHopper).kind.family == Family::matmul);
  step.options.selection = Selection::shared;
  CHECK(choose(Job(step, matmul.arguments()), kHopper).kind.family == Family::strips);
}

TEST_CASE("many rows that choose among experts are grouped, and a few are not") {
  CHECK(choice_for({.rows = 8, .experts = 128}).kind.family == Family::strips);
  for (const Machine& machine : {kHopper, kAmpere}) {
    const Choice choice = choice_for({.rows = 16384, .experts = 128}, machine);
    CHECK(choice.kind.family == Family::tiles);
    CHECK(choice.kind.uses_warpgroups == machine.has_warpgroups());
    CHECK(choice.groups == 256);
  }
}

TEST_CASE("strips have a block for each multiprocessor, beside which the next kernel's fits") {
  for (const WeightFormat format : all_formats()) {
    for (const int64_t n : {600, 2880, 12289}) {
      CAPTURE(format.bits, format.group_size, n);
      const Grid grid = choice_for({.format = format, .n = n, .is_gated = true}).grid;
      CHECK(grid.is_spread);
      CHECK(grid.blocks_x == 132);
      CHECK(2 * (grid.shared_bytes + 1024) < kHopper.card.shared_bytes_per_multiprocessor);
    }
  }
  CHECK_FALSE(choice_for({.n = 128}).grid.is_spread);
  CHECK_FALSE(choice_for({}, kAmpere).grid.is_spread);
}

TEST_CASE("packed weights that lie along n have tiles too") {
  CHECK(choice_for({.along_k = false}).kind.family == Family::tiles);
  CHECK(choice_for({.along_k = false, .rows = 2048}).kind.family == Family::library);
  CHECK(choice_for({.along_k = false, .dtype = float32}).kind.family == Family::library);
  for (const Machine& machine : {kHopper, kAmpere}) {
    for (const WeightFormat format : all_formats()) {
      if (format.is_dense()) continue;
      for (const int64_t rows : {8, 600, 1200, 20000}) {
        CAPTURE(machine.card.compute_capability, rows, format.bits, format.group_size);
        const Choice choice =
            choice_for({.format = format, .along_k = false, .rows = rows, .experts = 64}, machine);
        CHECK(choice.kind.family == Family::tiles);
        CHECK(choice.grid.shared_bytes <= machine.card.shared_bytes_per_block);
      }
    }
  }
}

TEST_CASE("tiles share out k only where they would leave multiprocessors idle") {
  CHECK(choice_for({.rows = 32, .n = 2048}).grid.blocks_y > 1);
  CHECK(choice_for({.rows = 32, .n = 150000}).grid.blocks_y == 1);
  CHECK(choice_for({.rows = 1024}).grid.blocks_y == 1);
}

TEST_CASE("every format has a kernel with its neighbours that fits each card, at any row count") {
  const Machine machine = GENERATE(kHopper, kAmpere);
  const int64_t rows = GENERATE(1, 2, 8, 9, 32, 33, 64, 96, 128, 1000, 20000);
  const int64_t experts = GENERATE(0, 64);
  const int64_t k = GENERATE(128, 2944, 53248);
  for (const WeightFormat format : all_formats()) {
    CAPTURE(machine.card.compute_capability, rows, experts, k, format.bits, format.group_size);
    const Choice choice = choice_for(
        {.format = format, .rows = rows, .k = k, .experts = experts, .is_gated = true}, machine);
    if (choice.kind.family == Family::library) continue;
    CHECK(choice.fuses());
    CHECK(choice.grid.shared_bytes <= machine.card.shared_bytes_per_block);
  }
}

}  // namespace
}  // namespace mlx_like::cuda::projection
