#include <catch2/catch.hpp>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

array gelu(const array& x) {
  return 0.5f * x * (1.0f + tanh(0.7978845608f * (x + 0.044715f * x * x * x)));
}

}  // namespace

TEST_CASE("an elementwise chain is one kernel") {
  const array x = counting({64, 32});
  CHECK(kernels_of(gelu(x)) == 1);
  CHECK(kernels_of(gelu(gelu(astype(x, bfloat16)))) == 1);
}

TEST_CASE("a value that the user holds is stored by the same kernel") {
  const array inner = exp(counting({4}) * 0.0f);
  const array outer = inner + 1.0f;
  CHECK(kernels_of(outer) == 1);
  CHECK(inner.is_ready());
  CHECK(floats(inner) == Floats(4, 1.0f));
}

TEST_CASE("views cost no kernel, before or after arithmetic") {
  const array x = counting({2, 3});
  const array view = slice(transpose(reshape(x, {3, 2})), {0, 2}, {2, -4}, {1, -1});
  CHECK(kernels_of(view) == 0);
  CHECK(floats(view) == Floats{4, 2, 0, 5, 3, 1});
  const array mixed = transpose(reshape(x + 1.0f, {3, 2})) * broadcast_to(take(x, 1, 0), {2, 3});
  CHECK(kernels_of(mixed) == 1);
  CHECK(floats(mixed) == Floats{3, 12, 25, 6, 16, 30});
}

TEST_CASE("a reshape that strides cannot express copies once") {
  const array x = counting({2, 3});
  const array flat = reshape(transpose(x), {6});
  CHECK(kernels_of(flat) == 1);
  CHECK(floats(flat) == Floats{0, 3, 1, 4, 2, 5});
}

TEST_CASE("arithmetic fuses into both ends of a reduction and of a gather") {
  const array x = counting({4, 8});
  const array rows({3, 0});
  CHECK(kernels_of(sqrt(sum(x * x, 0) + 1.0f)) == 1);
  const array picked = take(x, rows - 1, 0) * 2.0f;
  CHECK(kernels_of(picked) == 1);
  CHECK(floats(take(picked, 0, 1)) == Floats{32, 48});
}

TEST_CASE("reductions over one row share a kernel while the row is short") {
  const array x = counting({4, 64});
  const array weight = counting({64});
  CHECK(kernels_of(softmax(x, -1)) == 1);
  CHECK(kernels_of(fast::layer_norm(x, weight, weight, 1e-5f)) == 1);
  CHECK(kernels_of(x / sqrt(sum(square(x - max(x, 1, true)), 1, true))) == 1);
  const array long_rows = counting({2, kMaxRevisitedRow + 1});
  CHECK(kernels_of(long_rows - max(long_rows, 1, true)) == 2);
}

TEST_CASE("a costly value is stored, not computed again for each repetition") {
  const array row = counting({8});
  const array x = counting({8, 8});
  const array cheap = x + row * 2.0f;
  const array costly = x + exp(row);
  CHECK(kernels_of(cheap) == 1);
  CHECK(kernels_of(costly) == 2);
}

TEST_CASE("a sum of 1,000 distinct arrays is cut into kernels of bounded size") {
  std::vector<array> terms;
  terms.reserve(1000);
  for (int i = 0; i < 1000; ++i) terms.push_back(array({1.0f * i, 1.0f}));
  array total = zeros({2});
  for (const array& term : terms) total = total + term;
  const uint64_t kernels = kernels_of(total);
  CHECK(kernels > 10);
  CHECK(kernels < 100);
  CHECK(floats(total) == Floats{499'500, 1000});
}

TEST_CASE("a very long chain is evaluated, or dropped, without recursion") {
  const auto chain = [](int length) {
    array x = zeros({2}, int32);
    for (int i = 0; i < length; ++i) x = x + 1;
    return x;
  };
  chain(1'000'000);
  CHECK(chain(200'000).to_vector<int32_t>() == std::vector{200'000, 200'000});
}

TEST_CASE("an op runs on its own stream, and fuses with none on another") {
  const array x = counting({4});
  CHECK(kernels_of(exp(negative(x, new_stream(default_device())))) == 2);
}
