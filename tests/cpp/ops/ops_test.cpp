#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using Catch::Contains;
using Catch::StartsWith;

TEST_CASE("ranges and matrices are created with the requested values") {
  CHECK(type(arange(3)) == "int32(3,)");
  CHECK(values(arange(5, 0, -2)) == Values{5, 3, 1});
  CHECK(values(arange(0.0, 1.0, 0.25)) == Values{0, 0.25, 0.5, 0.75});
  CHECK(values(arange(2.0, 3.0, kInf)) == Values{2});
  CHECK(type(arange(3, 3)) == "int32(0,)");
  CHECK(arange_exact(INT64_MAX - 2, INT64_MAX, 1, int64).to_vector<int64_t>() ==
        std::vector<int64_t>{INT64_MAX - 2, INT64_MAX - 1});
  CHECK(values(linspace(0, 10, 4, int32)) == Values{0, 3, 6, 10});
  CHECK(values(linspace(0, 1, 2, /*endpoint=*/false)) == Values{0, 0.5});
  CHECK(values(linspace(4, 9, 1)) == Values{4});
  CHECK(values(eye(2, 3, 1)) == Values{0, 1, 0, 0, 0, 1});
  CHECK(values(tril(ones({2, 2}), INT64_MIN)) == Values{0, 0, 0, 0});
  CHECK(values(triu(counting({2, 3}), 1)) == Values{0, 1, 2, 0, 0, 5});
  const auto grids = meshgrid({arange(3), arange(2)});
  CHECK(values(grids[0]) == Values{0, 1, 2, 0, 1, 2});
  CHECK(values(grids[1]) == Values{0, 0, 0, 1, 1, 1});
}

TEST_CASE("a C++ number takes the dtype of the array beside it") {
  CHECK(type(ones({2}, float16) * 0.5) == "float16(2,)");
  CHECK(type(ones({2}, uint8) + 1) == "uint8(2,)");
  CHECK(type(ones({2}, int64) * 0.5) == "float32(2,)");
  CHECK(type(ones({2}, bool_) + 1) == "int32(2,)");
  CHECK(type(ones({2}, bool_) + (int64_t{1} << 40)) == "int64(2,)");
  CHECK(values(ones({1}, float64) * 0.1) == Values{0.1});
  CHECK_THROWS_WITH(ones({2}, uint8) + 256,
                    StartsWith("[add] The integer 256 does not fit in uint8."));
  CHECK_THROWS_WITH(ones({2}, uint64) < -1, StartsWith("[less] The integer -1 does not fit"));
}

TEST_CASE("result dtypes follow MLX") {
  CHECK(exp(ones({}, int8)).dtype() == float32);
  CHECK(floor(ones({}, int8)).dtype() == int8);
  CHECK(abs(ones({}, complex64)).dtype() == float32);
  CHECK(left_shift(array(true), array(true)).dtype() == uint8);
  CHECK(sum(ones({2}, bool_)).dtype() == int32);
  CHECK(prod(ones({2}, uint8)).dtype() == uint32);
  CHECK(mean(ones({2}, int64)).dtype() == float32);
  CHECK(var(ones({2}, complex64)).dtype() == float32);
  CHECK(softmax(ones({2}, bfloat16)).dtype() == bfloat16);
  CHECK(argmax(ones({2})).dtype() == uint32);
  CHECK(matmul(ones({2}, float16), ones({2}, int32)).dtype() == float16);
  CHECK(concatenate({ones({0}), ones({1}, int8)}).dtype() == float32);
}

TEST_CASE("an op that changes nothing adds no node") {
  const array x = ones({2, 3});
  for (const array& same : {astype(x, float32), reshape(x, {2, -1}), transpose(x, {0, 1}),
                            slice(x, {0, 0}, {9, 9}), broadcast_to(x, {2, 3})}) {
    CHECK(same.node().get() == x.node().get());
  }
  CHECK(astype(array(2), float16).node()->is_literal());
}

TEST_CASE("a library composition is one call node") {
  const array x = ones({1, 2, 3, 4});
  for (const array& y : {softmax(x, -1), logsumexp(x, -1), var(x, 1), mean(x),
                         fast::layer_norm(x, ones({4}), {}, 1e-5f), fast::rms_norm(x, {}, 1e-5f),
                         fast::scaled_dot_product_attention(x, x, x, 1, "causal")}) {
    CHECK(y.node()->primitive->kind == Primitive::Kind::call);
    CHECK(y.node()->inputs[0].get() == x.node().get());
  }
}

TEST_CASE("errors name the op that was called, and the values") {
  const array x = ones({2, 3});
  const array q = ones({1, 3, 2, 4});
  const array k = ones({1, 2, 2, 4});
  CHECK_THROWS_WITH(greater(x, ones({4})),
                    "[greater] Shapes (2, 3) and (4,) cannot be broadcast: 3 != 4.");
  CHECK_THROWS_WITH(matmul(ones({3, 4}), ones({5, 2})),
                    "[matmul] Shapes (3, 4) and (5, 2) do not align: 4 != 5.");
  CHECK_THROWS_WITH(matmul(ones({2, 1, 1}), ones({3, 1, 1})), Contains("(2, 1, 1) and (3, 1, 1)"));
  CHECK_THROWS_WITH(inner(arange(2), arange(2)), StartsWith("[inner] Operands of int32 and int32"));
  CHECK_THROWS_WITH(addmm(ones({5}), x, transpose(x)),
                    "[addmm] Shape (5,) cannot be broadcast to (2, 2).");
  CHECK_THROWS_WITH(erf(ones({}, complex64)), "[erf] This op is not defined for complex64.");
  CHECK_THROWS_WITH(bitwise_and(x, x), StartsWith("[bitwise_and] Operands of float32"));
  CHECK_THROWS_WITH(clip(x, ones({5}), {}), StartsWith("[clip] Shapes (2, 3) and (5,)"));
  CHECK_THROWS_WITH(zeros({2, -1}), "[zeros] Shape (2, -1) has a negative extent.");
  CHECK_THROWS_WITH(arange(0.0, 1e30), StartsWith("[arange]") && Contains("2^56"));
  CHECK_THROWS_WITH(reshape(x, {4, -1}),
                    "[reshape] Shape (2, 3), with 6 elements, cannot become (4, -1).");
  CHECK_THROWS_WITH(reshape(x, {-1, -1}),
                    StartsWith("[reshape] Shape (-1, -1) may have a single -1"));
  CHECK_THROWS_WITH(squeeze(x, 1), "[squeeze] Axis 1 of shape (2, 3) does not have extent 1.");
  CHECK_THROWS_WITH(transpose(x, {0, -2}),
                    "[transpose] Axes (0, -2) repeat an axis of shape (2, 3).");
  CHECK_THROWS_WITH(expand_dims(ones(Shape(32, 1)), 0),
                    StartsWith("[expand_dims] An array has at most 32"));
  CHECK_THROWS_WITH(slice_update(x, ones({2}), {0, 0}, {1, 3}),
                    "[slice_update] Shape (2,) cannot be broadcast to (1, 3).");
  CHECK_THROWS_WITH(split(x, 2, 1), StartsWith("[split] Axis 1 of shape (2, 3)"));
  CHECK_THROWS_WITH(stack({x, ones({3})}), "[stack] Shapes (2, 3) and (3,) must be equal.");
  CHECK_THROWS_WITH(concatenate({x, ones({2, 4})}, 0),
                    StartsWith("[concatenate] Shapes (2, 3) and (2, 4)"));
  CHECK_THROWS_WITH(repeat(x, INT64_MAX, 0), StartsWith("[repeat]") && Contains("2^56"));
  CHECK_THROWS_WITH(take(x, x), "[take] Indices must be integers, but are float32.");
  CHECK_THROWS_WITH(take_along_axis(x, arange(2), 1),
                    StartsWith("[take_along_axis] Indices of shape (2,)"));
  CHECK_THROWS_WITH(view(ones({3}, uint8), int16), StartsWith("[view] Shape (3,) of uint8"));
  CHECK_THROWS_WITH(fast::layer_norm(x, ones({2}), {}, 1e-5f),
                    StartsWith("[layer_norm] The weight has shape (2,)"));
  CHECK_THROWS_WITH(fast::scaled_dot_product_attention(q, k, k, 1),
                    StartsWith("[scaled_dot_product_attention] Queries (1, 3, 2, 4)"));
  CHECK_THROWS_AS(softmax(x, 2), AxisError);
  CHECK_THROWS_AS(take(x, 3, 1), IndexError);
  CHECK_THROWS_AS(take(x, array({0, 3}), 1).eval(), IndexError);
}

TEST_CASE("empty inputs give NumPy's result or an exception") {
  const array none = zeros({2, 0});
  CHECK(values(sum(none, 1)) == Values{0, 0});
  CHECK(values(prod(none, 1)) == Values{1, 1});
  CHECK(values(all(none, 1)) == Values{1, 1});
  CHECK(values(any(none, 1)) == Values{0, 0});
  CHECK(values(logsumexp(none, 1)) == Values{-kInf, -kInf});
  CHECK(std::isnan(mean(none).item<float>()));
  CHECK(values(matmul(none, transpose(none))) == Values{0, 0, 0, 0});
  CHECK(values(pad(zeros({0}), 1, array(7))) == Values{7, 7});
  CHECK(values(softmax(none, 1)).empty());
  CHECK(values(max(none, 0)).empty());
  CHECK(values(take(none, zeros({0}, int32), 1)).empty());
  CHECK(values(fast::layer_norm(none, {}, {}, 1e-5f)).empty());
  CHECK_THROWS_WITH(max(none, 1), "[max] Axis 1 of shape (2, 0) is empty, so it has no extreme.");
  CHECK_THROWS_WITH(argmin(none), StartsWith("[argmin] Axis 1 of shape (2, 0)"));
  CHECK_THROWS_AS(take(none, array({0}), 1), IndexError);
}

TEST_CASE("special values are classified, compared and replaced") {
  const array x({1.0, kNan, kInf, -kInf}, float16);
  CHECK(values(isnan(x)) == Values{0, 1, 0, 0});
  CHECK(values(isinf(x)) == Values{0, 0, 1, 1});
  CHECK(values(isfinite(x)) == Values{1, 0, 0, 0});
  CHECK(values(nan_to_num(x, 2)) == Values{1, 2, 65504, -65504});
  CHECK(values(isclose(x, x)) == Values{1, 0, 1, 1});
  CHECK(values(isclose(x, array(kInf))) == Values{0, 0, 1, 0});
  CHECK(array_equal(x, x, /*equal_nan=*/true).item<bool>());
  CHECK(values(round(array({1.25, 3e38}), 1)) == values(array({1.2, 3e38})));
  CHECK(values(round(array({15, 25}), -1)) == Values{20, 20});
}

TEST_CASE("view regroups bytes in little-endian order") {
  const array words({0x04030201U, 0xFF000000U});
  CHECK(values(view(words, uint8)) == Values{1, 2, 3, 4, 0, 0, 0, 255});
  CHECK(values(view(view(words, int8), uint32)) == values(words));
  CHECK(values(view(array({1.0f}), bfloat16)) == Values{0, 1});
  CHECK(values(view(view(array({0, 2}, uint8), bool_), uint8)) == Values{0, 2});
}

TEST_CASE("slices follow Python's rules") {
  const array x = arange(6);
  CHECK(values(slice(x, {-4}, {99}, {2})) == Values{2, 4});
  CHECK(values(slice(x, {99}, {-99}, {-2})) == Values{5, 3, 1});
  CHECK(values(slice(x, {4}, {1}, {INT64_MIN})) == Values{4});
  CHECK(values(slice(x, {4}, {1})).empty());
  CHECK(values(slice_update(x, array({7, 8}), {-1}, {1}, {-3})) == Values{0, 1, 8, 3, 4, 7});
  CHECK(values(flip(counting({2, 2}), 1)) == Values{1, 0, 3, 2});
  const auto parts = split(x, {4, 2, -1});
  CHECK(values(parts[1]).empty());
  CHECK(values(parts[2]) == Values{2, 3, 4});
  CHECK(values(split(x, {2})[0]) == Values{0, 1});
}

TEST_CASE("arrays are joined, repeated, padded and rolled") {
  const array x = arange(3);
  CHECK(values(stack({x, x + 3}, -1)) == Values{0, 3, 1, 4, 2, 5});
  CHECK(values(repeat(x, 2)) == Values{0, 0, 1, 1, 2, 2});
  CHECK(type(tile(x, {2, 2})) == "int32(2, 6)");
  CHECK(values(tile(x, {2})) == Values{0, 1, 2, 0, 1, 2});
  CHECK(values(roll(x, -4)) == Values{1, 2, 0});
  CHECK(values(pad(x, {{2, 1}}, array(0), "edge")) == Values{0, 0, 0, 1, 2, 2});
  CHECK(values(pad(x, {{4, 1}}, array(0), "reflect")) == Values{0, 1, 2, 1, 0, 1, 2, 1});
  CHECK(values(pad(x, {{4, 1}}, array(0), "symmetric")) == Values{2, 2, 1, 0, 0, 1, 2, 2});
}

TEST_CASE("index arrays read and write any axes") {
  const array x = counting({2, 3});
  CHECK(type(take(counting({2, 3, 4}), zeros({5, 6}, uint8), 1)) == "float32(2, 5, 6, 4)");
  CHECK(values(take(x, array({-1, 0}), 1)) == Values{2, 0, 5, 3});
  CHECK(values(gather(x, {array({2, 0}), array(1)}, {1, 0})) == Values{5, 3});
  CHECK(values(take_along_axis(x, array({2, 0}, {2, 1}), 1)) == Values{2, 3});
  CHECK(values(put_along_axis(x, array({2, 0}, {2, 1}), array(9), 1)) == Values{0, 1, 9, 9, 4, 5});
  CHECK(values(scatter(x, {array({1, 1})}, array({7, 8}, {2, 1}), {1})) ==
        Values{0, 8, 2, 3, 8, 5});
  CHECK(values(scatter_add(x, {array({1, 1})}, array(10), {1})) == Values{0, 21, 2, 3, 24, 5});
  CHECK(values(scatter_max(x, {}, array(2), {})) == Values{2, 2, 2, 3, 4, 5});
  CHECK(values(slice(x, array({1}), {1}, {2, 2})) == Values{1, 2, 4, 5});
  CHECK(values(slice_update(x, array({8, 9}), array({1, 1}), {0, 1})) == Values{0, 1, 2, 3, 8, 9});
  CHECK(values(diagonal(x, 1)) == Values{1, 5});
  CHECK(values(diag(array({1, 2}), -1)) == Values{0, 0, 0, 1, 0, 0, 0, 2, 0});
  CHECK(values(trace(x)) == Values{4});
}

TEST_CASE("statistics survive large values and long half-precision rows") {
  CHECK(values(softmax(array({1000.0, 1000.0, -kInf}))) == Values{0.5, 0.5, 0});
  CHECK(values(logsumexp(array({-kInf, -kInf, kInf, 1.0}, {2, 2}), 1)) == Values{-kInf, kInf});
  CHECK(values(mean(full({70000}, 3, float16))) == Values{3});
  CHECK(values(var(array({1e6 + 1, 1e6 + 3}), /*keepdims=*/false, /*ddof=*/1)) == Values{2});
  CHECK(values(mlx_like::std(array({complex64_t(3, 4), complex64_t(-3, -4)}))) == Values{5});
  CHECK(values(fast::rms_norm(full({2}, 1000, float16), {}, 0)) == Values{1, 1});
  const array x = irregular({2, 3, 4});
  CHECK(distance(softmax(x, {0, 2}), exp(x) / sum(exp(x), {0, 2}, /*keepdims=*/true)) < 1e-12);
}

TEST_CASE("a composition's plan serves other extents") {
  for (const int64_t length : {3, 5, 1, 8}) {
    const array x = irregular({2, length});
    const array bias = irregular({length}, 1);
    const array centred = x - sum(x, 1, /*keepdims=*/true) / length;
    const array variance = sum(centred * centred, 1, /*keepdims=*/true) / length;
    CHECK(distance(var(x, 1, /*keepdims=*/true), variance) < 1e-12);
    CHECK(distance(fast::layer_norm(x, {}, bias, 0.25f), centred / sqrt(variance + 0.25) + bias) <
          1e-12);
  }
}

TEST_CASE("products handle vectors, batches and chosen axes") {
  const array v({1.0, 2.0});
  CHECK(type(matmul(v, v)) == "float32()");
  CHECK(values(matmul(v, counting({2, 2, 2}))) == Values{4, 7, 16, 19});
  CHECK(values(matmul(counting({2, 2, 2}), v)) == Values{2, 8, 14, 20});
  CHECK(type(matmul(ones({5, 1, 2, 3}), ones({4, 3, 6}))) == "float32(5, 4, 2, 6)");
  CHECK(values(addmm(v, eye(2), eye(2), 3, 2)) == Values{5, 4, 2, 7});
  CHECK(values(outer(v, v)) == Values{1, 2, 2, 4});
  CHECK(values(tensordot(counting({2, 3}), counting({3, 2}), {0, 1}, {1, 0})) == Values{50});
}

TEST_CASE("attention equals its definition under every mask") {
  const int64_t key_heads = GENERATE(4, 2, 1);
  const int64_t queries = GENERATE(1, 3);
  const array q = irregular({2, 4, queries, 6});
  const array k = irregular({2, key_heads, 5, 6}, 1);
  const array v = irregular({2, key_heads, 5, 7}, 2);
  const array scores = 0.5 * matmul(q, swapaxes(repeat(k, 4 / key_heads, 1), -1, -2));
  const auto weigh = [&](const array& weights) {
    return matmul(weights, repeat(v, 4 / key_heads, 1));
  };
  const auto attend = [&](auto... rest) {
    return fast::scaled_dot_product_attention(q, k, v, 0.5f, rest...);
  };

  CHECK(distance(attend(), weigh(softmax(scores, -1))) < 1e-12);
  const array visible = tri(queries, 5, 5 - queries, bool_);
  const array causal = weigh(softmax(where(visible, scores, array(-kInf)), -1));
  CHECK(distance(attend("causal"), causal) < 1e-12);
  CHECK(distance(attend("array", visible), causal) < 1e-12);
  for (const array& bias : {irregular({4, 1, 5}, 3), irregular({2, 1, queries, 5}, 3)}) {
    CHECK(distance(attend("", bias), weigh(softmax(scores + bias, -1))) < 1e-12);
  }
  const array sinks = irregular({4}, 4);
  const array total = sum(exp(scores), -1, /*keepdims=*/true) + reshape(exp(sinks), {4, 1, 1});
  CHECK(distance(attend("", std::nullopt, sinks), weigh(exp(scores) / total)) < 1e-12);
}

TEST_CASE("float16 attention does not overflow before it scales") {
  const array x = full({1, 1, 2, 64}, 40, float16);
  CHECK(distance(fast::scaled_dot_product_attention(x, x, x, 0.125f), x) == 0);
}
