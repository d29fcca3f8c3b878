#include "mlx_like/base/shape.h"

#include <catch2/catch.hpp>
#include <memory>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/error.h"

namespace mlx_like {
namespace {

using Catch::Contains;

TEST_CASE("promotion follows MLX") {
  CHECK(promote_types(bool_, int8) == int8);
  CHECK(promote_types(uint8, int8) == int16);
  CHECK(promote_types(uint16, int32) == int32);
  CHECK(promote_types(uint32, int8) == int64);
  CHECK(promote_types(uint64, int8) == float32);
  CHECK(promote_types(int64, float16) == float16);
  CHECK(promote_types(float16, bfloat16) == float32);
  CHECK(promote_types(float64, complex64) == complex64);
}

TEST_CASE("promotion is symmetric, and its result absorbs both operands") {
  for (int i = 0; i < kDtypeCount * kDtypeCount; ++i) {
    const auto a = static_cast<Dtype>(i / kDtypeCount);
    const auto b = static_cast<Dtype>(i % kDtypeCount);
    const Dtype both = promote_types(a, b);
    CHECK(promote_types(b, a) == both);
    CHECK(promote_types(a, both) == both);
  }
}

TEST_CASE("shapes broadcast from the last axis, or the error quotes them") {
  CHECK(broadcast_shapes("add", {3, 1, 0}, {4, 1}) == Shape{3, 4, 0});
  CHECK_THROWS_WITH(broadcast_shapes("add", {3, 4}, {5}),
                    Contains("[add]") && Contains("(3, 4)") && Contains("(5,)"));
}

TEST_CASE("a shape that is negative, too large or too deep is refused") {
  constexpr int64_t kHuge = int64_t{1} << 40;
  CHECK_NOTHROW(check_shape("zeros", {kHuge, 2}));
  CHECK_THROWS_AS(check_shape("zeros", {2, -1}), std::invalid_argument);
  CHECK_THROWS_AS(check_shape("zeros", {kHuge, 0, kHuge}), std::invalid_argument);
  CHECK_THROWS_AS(check_shape("zeros", Shape(kMaxRank + 1, 1)), std::invalid_argument);
}

TEST_CASE("an axis may count from the end") {
  CHECK(checked_axis("sum", -1, {2, 3}) == 1);
  CHECK_THROWS_AS(checked_axis("sum", 2, {2, 3}), AxisError);
  CHECK_THROWS_AS(checked_axis("sum", -3, {2, 3}), AxisError);
}

TEST_CASE("the stride of an axis of extent 1 has no bearing on row-major order") {
  CHECK(row_major_strides({2, 3, 4}) == Strides{12, 4, 1});
  CHECK(is_row_major({2, 1, 4}, {4, 99, 1}));
  CHECK_FALSE(is_row_major({2, 4}, {1, 2}));
}

TEST_CASE("a small vector keeps its order as it outgrows its inline storage") {
  SmallVector<int, 2> values = {1, 3};
  values.insert(values.begin() + 1, 2);
  values.push_back(values.front());
  values.erase(values.begin());
  CHECK(values == SmallVector<int, 2>{2, 3, 1});
}

TEST_CASE("a small vector is copied and moved between inline and outside storage") {
  const Shape given(GENERATE(0, 3, 4, 5, 20), 7);
  Shape source(GENERATE(0, 9), 1);
  Shape target(GENERATE(2, 9), 2);
  source = given;
  target = source;
  CHECK(target == given);
  target = std::move(source);
  CHECK(target == given);
  source = {1, 2, 3, 4, 5};
  CHECK(source == Shape{1, 2, 3, 4, 5});
}

TEST_CASE("a small vector destroys each element once, through copies and moves") {
  const auto tracked = std::make_shared<int>();
  const long count = GENERATE(1, 9);
  {
    SmallVector<std::shared_ptr<int>, 2> original(count, tracked);
    auto copy = original;
    CHECK(tracked.use_count() == 1 + 2 * count);
    copy = std::move(original);
    CHECK(tracked.use_count() == 1 + count);
  }
  CHECK(tracked.use_count() == 1);
}

}  // namespace
}  // namespace mlx_like
