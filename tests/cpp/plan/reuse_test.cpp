#include <catch2/catch.hpp>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

array with_row(const array& x, int64_t row, const array& values, StreamOrDevice s = {}) {
  return slice_update(x, values, {row, 0}, {row + 1, x.shape(1)}, s);
}

}  // namespace

TEST_CASE("new extents, offsets and scalars reuse the plan") {
  const auto run = [](const array& x, int64_t start, float factor) {
    return sum(slice(x, {start}, {x.size()}) * factor).item<float>();
  };
  const array small = counting({6});
  const array large = counting({11});
  CHECK(run(small, 2, 1.0f) == 14.0f);
  const Counted counted;
  CHECK(run(large, 7, 0.5f) == 17.0f);
  CHECK(counted["plan_hits"] == 1);
  CHECK(counted["plan_misses"] == 0);
}

TEST_CASE("a failed guard selects another variant, and both stay") {
  const array x = counting({2, 3});
  const array full_size = counting({2, 3});
  const array column = counting({2, 1});
  const auto run = [&](const array& y) { return maximum(x * 0.0f, y).to_vector<float>(); };
  CHECK(run(full_size) == Floats{0, 1, 2, 3, 4, 5});
  CHECK(run(column) == Floats{0, 0, 0, 1, 1, 1});
  const Counted counted;
  CHECK(run(full_size) == Floats{0, 1, 2, 3, 4, 5});
  CHECK(run(column) == Floats{0, 0, 0, 1, 1, 1});
  CHECK(counted["plan_misses"] == 0);
}

TEST_CASE("a plan follows parameters that begin to change only after many runs") {
  const auto run = [](int64_t rows, int64_t columns, int64_t start, float factor) {
    const array x = counting({rows, columns});
    const float total = sum(slice(x, {start, 0}, {rows, columns}) * factor).item<float>();
    const int64_t first = start * columns;
    const int64_t end = rows * columns;
    CHECK(total == factor * static_cast<float>((end - first) * (first + end - 1)) / 2);
  };
  for (int round = 0; round < 2; ++round) {
    for (const float factor : {2.0f, 2.0f, 3.0f, 4.0f}) run(6, 3, 1, factor);
    for (const int64_t start : {2, 3, 5, 2}) run(6, 3, start, 4);
    for (const int64_t columns : {5, 1, 4, 1, 3}) run(6, columns, 2, 4);
    for (const int64_t rows : {9, 3, 7}) run(rows, 3, 2, 2);
  }
}

TEST_CASE("a call's body is built only when a plan is made") {
  static int expansions = 0;
  static constexpr Primitive kScaledSum{
      "scaled_sum", Primitive::Kind::call, [](const Node& call) {
        ++expansions;
        const array scaled = multiply(array(call.inputs[0]), array(call.inputs[1]), call.stream);
        return sum(scaled, 0, false, call.stream).node();
      }};
  const auto scaled_sum = [](const array& x, float factor) {
    return array(
        make_node(kScaledSum, {}, float32, to_stream({}), {x.node(), array(factor).node()}));
  };
  CHECK(scaled_sum(counting({4}), 2.0f).item<float>() == 12.0f);
  CHECK(scaled_sum(counting({5}), 3.0f).item<float>() == 30.0f);
  CHECK(expansions == 1);
}

TEST_CASE("a call's body that fixes an extent is refused") {
  static constexpr Primitive kFlat{"flat", Primitive::Kind::call, [](const Node& call) {
                                     return reshape(array(call.inputs[0]), {4}, call.stream).node();
                                   }};
  const array call(make_node(kFlat, {4}, float32, to_stream({}), {counting({2, 2}).node()}));
  CHECK_THROWS_WITH(call.eval(), Catch::Contains("[flat]") && Catch::Contains("reshape"));
}

TEST_CASE("a growing cache is updated in place, with one plan, while earlier steps are queued") {
  const Stream stream = new_stream(default_device());
  const StreamContext context(stream);
  array cache = counting({64, 128}) * 0.0f;
  const array token = counting({1, 128}) * 0.0f + 1.0f;
  eval(cache, token);
  std::vector<array> totals;
  const auto step = [&](int64_t position) {
    cache = with_row(cache, position, token * 2.0f);
    totals.push_back(sum(slice(cache, {0, 0}, {position + 1, 128})));
    async_eval(totals.back());
  };
  const Gate gate(stream);
  step(0);
  step(1);
  const Counted counted;
  for (int64_t position = 2; position < 60; ++position) step(position);
  gate.open();
  eval(totals);
  CHECK(counted["plan_misses"] == 0);
  CHECK(counted["in_place_updates"] == 58);
  CHECK(counted["bytes_copied"] == 0);
  for (size_t i = 0; i < totals.size(); ++i) CHECK(totals[i].item<float>() == 256.0f * (i + 1));
}

TEST_CASE("an update leaves alone what anyone else can still see") {
  array x = counting({2, 2});
  const Stream other = new_stream(default_device());
  const Gate gate(other);
  array witness = x;
  float sign = 1;
  SECTION("a handle") {}
  SECTION("an evaluated view") {
    witness = reshape(x, {4});
    witness.eval();
  }
  SECTION("a node that is not evaluated") { witness = abs(x); }
  SECTION("a reader that is queued on another stream") {
    witness = negative(x, other);
    sign = -1;
    async_eval(witness);
  }
  x = with_row(x, 0, array(9.0f));
  CHECK(floats(x) == Floats{9, 9, 2, 3});
  gate.open();
  CHECK(floats(witness * sign) == Floats{0, 1, 2, 3});
}

TEST_CASE("an update leaves alone what the same plan reads afterwards") {
  const array y = [] {
    const array x = counting({2, 2});
    return with_row(x, 0, array(9.0f)) + x;
  }();
  CHECK(floats(y) == Floats{9, 10, 4, 6});
}

TEST_CASE("an update that reads its own target is still in place") {
  array x = counting({1000});
  x = slice_update(x, slice(x, {0}, {999}), {1}, {1000});
  const Counted counted;
  x.eval();
  CHECK(counted["in_place_updates"] == 1);
  CHECK(floats(slice(x, {997}, {1000})) == Floats{996, 997, 998});
}

TEST_CASE("an update drops the copies of the old value") {
  array x = counting({100, 100});
  CHECK(x.data<float>()[0] == 0.0f);
  x = with_row(x, 0, array(9.0f));
  CHECK(x.data<float>()[0] == 9.0f);
  x = with_row(x, 0, array(7.0f), Device::cpu);
  CHECK(sum(take(x, 0, 0)).item<float>() == 700.0f);
}

TEST_CASE("a plan that keeps running follows its extents, addresses and kernel variants") {
  std::vector<array> totals;
  const std::vector<int64_t> lengths{4, 8, 12, 16, 20, 70'001, 70'004, 5, 3'000'000, 9, 9};
  for (const int64_t length : lengths) {
    const array total = [&] {
      array x = concatenate({ones({length}, int32), zeros({3}, int32), full({2}, 2)});
      x = scatter_add(x, {zeros({length}, int32)}, array(1), {0});
      return sum(x * 3);
    }();
    async_eval(total);
    totals.push_back(total);
  }
  for (size_t i = 0; i < lengths.size(); ++i)
    CHECK(totals[i].item<int64_t>() == 6 * lengths[i] + 12);
}

TEST_CASE("the plan cache forgets old plans") {
  const array x = counting({2}, Device::cpu);
  const auto distinct = [&](int number) {
    array y = x;
    for (int bit = 0; bit < 11; ++bit) {
      y = (number >> bit & 1) != 0 ? abs(y, Device::cpu) : negative(y, Device::cpu);
    }
    return y;
  };
  for (int number = 0; number < 2000; ++number) distinct(number).eval();
  const Counted counted;
  distinct(1999).eval();
  CHECK(counted["plan_misses"] == 0);
  distinct(0).eval();
  CHECK(counted["plan_misses"] == 1);
}
