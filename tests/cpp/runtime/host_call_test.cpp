#include "mlx_like/ops/host_call.h"

#include <catch2/catch.hpp>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

using Arrays = std::vector<array>;

/// A host call of no inputs that gives two floats.
array pair_from(const std::function<array()>& function, StreamOrDevice s = {}) {
  return host_call([function](const Arrays&) { return Arrays{function()}; }, {}, {{2}}, {float32},
                   s)[0];
}

}  // namespace

TEST_CASE("a host call runs once, when it is needed, between work on any devices") {
  const Device before = GENERATE(from_range(all_devices()));
  const Device after = GENERATE(from_range(all_devices()));
  const int64_t count = GENERATE(4, 100'000);
  const auto calls = std::make_shared<std::atomic<int>>();
  const auto ends = [calls](const Arrays& inputs) {
    ++*calls;
    const auto* x = inputs[0].data<float>();
    return Arrays{array({x[0], x[inputs[0].size() - 1]}), array(inputs[1].item<int>() + 1)};
  };
  const array input = flip(negative(counting({count}), before), before);
  const Arrays outputs = host_call(ends, {input, array(6)}, {{2}, {}}, {float32, int32});
  synchronize(Device::cpu);
  CHECK(*calls == 0);
  CHECK(floats(negative(outputs[0], after)) == Floats{count - 1.0f, 0});
  CHECK(outputs[1].item<int>() == 7);
  CHECK(*calls == 1);
}

TEST_CASE("async_eval returns while a host call runs, and other streams go on") {
  const Gate finish;
  const array x = pair_from(
      [event = finish.event()] {
        event.synchronize();
        return array({1.0f, 2.0f});
      },
      new_stream(Device::cpu));
  const array y = negative(x, new_stream(default_device()));
  async_eval(y);
  CHECK(floats(ones({2})) == Floats{1, 1});
  CHECK_FALSE(y.is_ready());
  finish.open();
  CHECK(floats(y) == Floats{-1, -2});
}

TEST_CASE("a host call's exception reaches its readers, and the stream goes on") {
  const Device reader = GENERATE(from_range(all_devices()));
  const Stream stream = new_stream(Device::cpu);
  const array bad = pair_from([]() -> array { throw std::domain_error("on purpose"); }, stream);
  const array dependent = negative(bad, reader);
  const array good = pair_from([] { return array({1.0f, 2.0f}); }, stream);
  CHECK_NOTHROW(async_eval(dependent, good));
  CHECK_THROWS_AS(dependent.eval(), std::domain_error);
  CHECK_THROWS_WITH(bad.eval(), "on purpose");
  CHECK(floats(good) == Floats{1, 2});
  CHECK_NOTHROW(synchronize(stream));
}

TEST_CASE("a host call passes on the failure of its input") {
  const Device device = GENERATE(from_range(all_devices()));
  const auto calls = std::make_shared<std::atomic<int>>();
  const auto same = [calls](const Arrays& inputs) {
    ++*calls;
    return inputs;
  };
  const array thrown = pair_from([]() -> array { throw std::domain_error("on purpose"); });
  const array bad_index = take(counting({4}), array({1, 9}), device);
  CHECK_THROWS_AS(eval(host_call(same, {negative(thrown, device)}, {{2}}, {float32})),
                  std::domain_error);
  CHECK(*calls == 0);
  CHECK_THROWS_AS(eval(host_call(same, {bad_index}, {{2}}, {float32})), IndexError);
}

TEST_CASE("a host call's results are converted, but their number and shapes must be right") {
  CHECK(floats(pair_from([] { return array({1, 2}); })) == Floats{1, 2});
  CHECK(floats(pair_from([] { return flip(array({1.0f, 2.0f})); })) == Floats{2, 1});
  CHECK_THROWS_WITH(pair_from([] {
                      return array({1, 2, 3});
                    }).eval(),
                    Catch::Contains("(3,)") && Catch::Contains("(2,)"));
  const auto nothing = [](const Arrays&) { return Arrays{}; };
  CHECK_THROWS_AS(eval(host_call(nothing, {}, {{2}}, {float32})), std::invalid_argument);
  CHECK_THROWS_AS(host_call(nothing, {}, {{2}}, {}), std::invalid_argument);
  CHECK_THROWS_AS(host_call(nothing, {}, {{-2}}, {float32}), std::invalid_argument);
}

TEST_CASE("a host call takes and gives empty arrays") {
  const auto size = [](const Arrays& inputs) { return Arrays{inputs[0], array(inputs[0].size())}; };
  const Arrays outputs = host_call(size, {zeros({0, 3})}, {{0, 3}, {}}, {float32, int32});
  eval(outputs);
  CHECK(outputs[1].item<int>() == 0);
}

TEST_CASE("a host call may keep its input") {
  const auto kept = std::make_shared<Arrays>();
  const auto keep = [kept](const Arrays& inputs) { return *kept = inputs; };
  eval(host_call(keep, {counting({4}) + 1.0f}, {{4}}, {float32}));
  for (int i = 0; i < 20; ++i) negative(full({4}, 9.0f), Device::cpu).eval();
  CHECK(floats(kept->at(0)) == Floats{1, 2, 3, 4});
  kept->clear();
}

TEST_CASE("a host call is refused on a GPU stream", "[gpu]") {
  CHECK_THROWS_AS(pair_from([] { return ones({2}); }, new_stream(Device::gpu)),
                  std::invalid_argument);
}

TEST_CASE("a host call has no gradient") {
  const auto through = [](const array& x) {
    return sum(host_call([](const Arrays& inputs) { return inputs; }, {x}, {{2}}, {float32})[0]);
  };
  CHECK_THROWS_WITH(grad(through)(ones({2})), Catch::Contains("host_call"));
}

TEST_CASE("a host call may evaluate other arrays, and other host calls") {
  const Device device = GENERATE(from_range(all_devices()));
  const array x = pair_from([device] {
    const array inner = pair_from([device] { return full({2}, 3.0f, device); });
    return full({2}, sum(inner, device).item<float>(), device);
  });
  CHECK(floats(x) == Floats{6, 6});
}

TEST_CASE("a wait inside a host call that could only deadlock throws") {
  const Stream own = new_stream(Device::cpu);
  const Stream other = new_stream(GENERATE(from_range(all_devices())));
  const int64_t count = GENERATE(2, 100'000);
  std::function<void()> wait;
  SECTION("for work on its own stream") {
    wait = [=] { ones({count}, own).eval(); };
  }
  SECTION("for its own stream") {
    wait = [=] { synchronize(own); };
  }
  SECTION("for another stream that needs its own") {
    wait = [=] { negative(ones({count}, own), other).eval(); };
  }
  SECTION("for another stream that is queued behind such work") {
    wait = [=] {
      async_eval(negative(ones({count}, own), other));
      ones({2}, other).eval();
    };
  }
  const array x = pair_from(
      [wait] {
        wait();
        return array({1, 2});
      },
      own);
  CHECK_THROWS_WITH(x.eval(), Catch::Contains("would deadlock"));
  CHECK(floats(negative(ones({2}, own), other)) == Floats{-1, -1});
}

TEST_CASE("of two host calls that wait for each other's streams, at least one throws") {
  const Stream streams[] = {new_stream(Device::cpu), new_stream(Device::cpu)};
  const Event started[2];
  Arrays results;
  for (int i = 0; i < 2; ++i) {
    results.push_back(pair_from(
        [mine = started[i], theirs = started[1 - i], other = streams[1 - i]] {
          mine.signal();
          theirs.synchronize();
          return ones({2}, other);
        },
        streams[i]));
  }
  CHECK_THROWS_WITH(eval(results), Catch::Contains("would deadlock"));
}
