#include <thread>

#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using Catch::StartsWith;

namespace {

auto near(const Values& expected) { return Catch::Approx(expected).margin(2e-6); }

}  // namespace

// The expected numbers are what MLX 0.32 draws.

TEST_CASE("a key gives MLX's numbers") {
  const array key = random::key(7);
  CHECK(values(random::split(key, 3)) ==
        Values{276534068, 861967409, 1905761346, 1641862660, 2900896126, 1402713516});
  CHECK_THAT(values(random::uniform(-1, 3, {5}, float32, key)),
             near({-0.742457569, -0.197230279, 1.60183692, 0.529103756, 1.70166993}));
  CHECK(values(random::uniform(-1, 3, {3}, bfloat16, key)) == Values{-0.1015625, 0.703125, 0.8125});
  CHECK_THAT(values(random::normal({2, 2}, float32, 1, 2, key)),
             near({-0.510932446, -0.475474715, 0.766905308, -0.371329427}));
  CHECK_THAT(values(random::normal({3}, float16, key)),
             near({-0.755371094, -0.186035156, -0.116516113}));
  CHECK(values(random::randint(-5, 10, {6}, int32, key)) == Values{-5, -2, 1, 0, 5, -1});
  CHECK(values(random::bernoulli(array(0.5), {6}, key)) == Values{1, 1, 1, 1, 0, 1});
  CHECK_THAT(values(random::truncated_normal(array(-1), array(2), {3}, float32, key)),
             near({-0.404761285, 0.0188206751, 0.0752132237}));
  CHECK_THAT(values(random::gumbel({3}, float32, key)),
             near({-0.399931937, 0.159066752, 0.235065669}));
  CHECK_THAT(values(random::laplace({3}, float32, 1, 2, key)),
             near({2.59715176, 1.31958437, 1.19474339}));
}

TEST_CASE("categorical gives MLX's numbers for one distribution and for several") {
  const array key = random::key(7);
  const array logits = sin(arange(5000.0));
  CHECK(values(random::categorical(logits, -1, key)) == Values{4136});
  CHECK(values(random::categorical(expand_dims(logits, 0), -1, key)) == Values{4219});
  CHECK(values(random::categorical(logits, -1, 4, key)) == Values{1125, 1151, 2268, 1232});
  CHECK(values(random::categorical(reshape(logits, {4, -1}), -1, key)) ==
        Values{121, 178, 1216, 386});
  CHECK(values(random::categorical(reshape(logits, {-1, 2}), 0, 2, key)) ==
        Values{2404, 1484, 1615, 824});
}

TEST_CASE("categorical never draws a category without weight") {
  const array draws =
      random::categorical(array({-kInf, 0.0, -kInf, 0.0, -kInf}), 0, 1000, random::key(1));
  CHECK(all(draws == 1 || draws == 3).item<bool>());
  CHECK(values(random::categorical(array({0.0, kInf, 0.0}), 0, 2)) == Values{1, 1});
}

TEST_CASE("a seed gives MLX's sequence, whatever other threads draw") {
  random::seed((uint64_t{1} << 32) + 5);
  CHECK_THAT(values(random::uniform({2})), near({0.921532035, 0.4892914}));
  std::thread([] {
    random::seed(1);
    random::uniform({2});
  }).join();
  CHECK_THAT(values(random::uniform({})), near({0.897865415}));
  CHECK(values(random::state()) == Values{1530431919, 3993312406});
}

TEST_CASE("an implicit draw is one kernel, however many came before") {
  for (int i = 0; i < 5000; ++i) random::normal({4});
  synchronize();
  const uint64_t before = counters().at("kernels");
  random::normal({3, 5}).eval();
  CHECK(counters().at("kernels") - before == 1);
}

TEST_CASE("randint reaches every integer of a range that float32 cannot resolve") {
  const array key = random::key(3);
  const int64_t low = int64_t{1} << 60;
  const array offsets = random::randint(low, low + 3, {200}, int64, key) - low;
  CHECK(values(stack({min(offsets), max(offsets)})) == Values{0, 2});
  const array wide = random::randint(0, INT32_MAX, {2000}, int32, key);
  CHECK(mean(wide & 1).item<float>() == Approx(0.5).margin(0.05));
  CHECK(mean(wide).item<float>() == Approx(0x1p30).epsilon(0.05));
  CHECK(values(random::randint(array({-5}), array({10}), {6}, int32, key)) ==
        values(random::randint(-5, 10, {6}, int32, key)));
}

TEST_CASE("narrow bits are the bytes of the words") {
  const array key = random::key(3);
  const array bytes = view(random::bits({2}, 4, key), uint8);
  CHECK(values(random::bits({2, 3}, 1, key)) == values(slice(bytes, {0}, {6})));
}

TEST_CASE("a draw refuses a bad key, dtype or shape") {
  CHECK_THROWS_WITH(random::normal({2}, float32, arange(2)),
                    "[normal] A key is uint32 of shape (2,), but this is int32 of shape (2,).");
  CHECK_THROWS_WITH(random::uniform({2}, int32),
                    StartsWith("[uniform] This op needs a real floating"));
  CHECK_THROWS_WITH(random::bernoulli(ones({3}), Shape{2}),
                    "[bernoulli] Shape (3,) cannot be broadcast to (2,).");
  CHECK_THROWS_WITH(random::gumbel({-1}), "[gumbel] Shape (-1,) has a negative extent.");
  CHECK_THROWS_WITH(random::categorical(zeros({0})), StartsWith("[categorical]"));
}
