#include <catch2/catch.hpp>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/libraries/matmul_layout.h"
#include "mlx_like/base/error.h"
#include "mlx_like/interop/partitions.h"
#include "mlx_like/runtime/backend.h"
#include "tests/cpp/cuda/support/products.h"

namespace mlx_like::cuda {
namespace {

using Catch::Contains;

MatmulLayout layout_of(const BoundMatmul& matmul) {
  return cuda::layout_of(matmul.step, matmul.arguments());
}

TEST_CASE("the plugin has the core's interface version") {
  CHECK(mlx_like_interface_version() == kBackendInterfaceVersion);
}

TEST_CASE("the plugin either offers a device or says why it cannot") {
  try {
    const Backend& backend = *mlx_like_open_backend();
    CHECK(backend.device_count() > 0);
  } catch (const DeviceError& error) {
    CHECK_THAT(error.what(), Catch::StartsWith("[cuda] ") &&
                                 (Contains("driver") || Contains("compute capability")));
  }
}

TEST_CASE("a missing library is named, with the way to install it") {
  CHECK_THROWS_WITH(Library::from_toolkit("libabsent.so.13"),
                    "[cuda] libabsent.so.13 was not found. Install it with: "
                    "pip install \"mlx_like[cuda]\"");
}

TEST_CASE("a missing symbol is named, with its library") {
  void (*function)() = nullptr;
  CHECK_THROWS_WITH(Library::from_toolkit("libm.so.6").find("absent", function),
                    Contains("/libm.so.6 lacks absent"));
}

TEST_CASE("a partition's constraint follows the architecture") {
  CHECK(sm_count_constraint(6, 1) == std::pair(1, 1));
  CHECK(sm_count_constraint(7, 5) == std::pair(2, 2));
  CHECK(sm_count_constraint(8, 9) == std::pair(4, 2));
  CHECK(sm_count_constraint(12, 0) == std::pair(8, 8));
  CHECK_THROWS_WITH(sm_count_constraint(5, 2), Contains("5.2 has no SM partitions"));
}

TEST_CASE("a split refuses counts that are not positive") {
  CHECK_THROWS_AS(split_device(0, 0, 16), std::invalid_argument);
  CHECK_THROWS_WITH(split_device(0, 2, -8), Contains("positive, not 2 and -8"));
  CHECK_THROWS_WITH(split_device_by_sm_count(0, {8, 0}), Contains("positive, not 0"));
}

TEST_CASE("a product's operands keep their order and leading dimension") {
  const ProductShape product = layout_of({float32, {}, 3, 5, 4, {{7, 1}}, {{1, 6}}}).product;
  CHECK(product.a == MatrixLayout{false, 7, 0, 256});
  CHECK(product.b == MatrixLayout{true, 6, 0, 256});
  CHECK(product.out == MatrixLayout{false, 5, 0, 256});
}

TEST_CASE("a product's alignment holds for every matrix of its batch") {
  const ProductShape product =
      layout_of({bfloat16, {2}, 8, 8, 8, {{64, 8, 1}, 3}, {{68, 8, 1}, 128}}).product;
  CHECK(product.a.alignment == 2);
  CHECK(product.b.alignment == 8);
  CHECK(product.out.alignment == 128);
}

TEST_CASE("batch axes that follow one another make one call") {
  const MatmulLayout layout =
      layout_of({float32, {2, 1, 3}, 4, 4, 4, {{48, 5, 16, 4, 1}}, {{48, 0, 16, 4, 1}}});
  CHECK(layout.product.batch == 6);
  CHECK(layout.loops.empty());
}

TEST_CASE("a batch that shares its right operand is one taller product") {
  const MatmulLayout layout =
      layout_of({float32, {2, 3}, 4, 5, 6, {{72, 24, 6, 1}}, {{0, 0, 5, 1}}});
  CHECK(layout.product.m == 24);
  CHECK(layout.product.batch == 1);
  CHECK(layout.loops.empty());
}

TEST_CASE("the library gets the longest batch axis that runs forwards") {
  const MatmulLayout layout =
      layout_of({float32, {9, 5, 2}, 4, 4, 4, {{-160, 32, 16, 4, 1}, 1280}, {{0, 16, 80, 4, 1}}});
  CHECK(layout.product.batch == 5);
  CHECK(layout.product.out.batch_stride == 32);
  REQUIRE(layout.loops.size() == 2);
  CHECK(layout.loops[0].a == -160);
  CHECK(layout.loops[1].b == 80);
}

}  // namespace
}  // namespace mlx_like::cuda
