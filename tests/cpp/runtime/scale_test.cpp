#include <malloc.h>

#include <catch2/catch.hpp>
#include <thread>

#include "tests/cpp/support/helpers.h"
#include "tests/cpp/support/watchdog.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

/// MLX_LIKE_TEST_CHAIN chooses another length, since a sanitizer takes many minutes over this one.
int chain_length() { return static_cast<int>(setting("MLX_LIKE_TEST_CHAIN", 1'000'000)); }

array chain(array x, int length) {
  const array one(1.0f);
  for (int i = 0; i < length; ++i) x = add(x, one, Device::cpu);
  return x;
}

size_t heap_in_use() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

// MLX_LIKE_TEST_HOPS chooses another number, up to 2²⁴.
TEST_CASE("every wait wakes over 100,000 hops between two streams, in flat memory", "[hops]") {
  const auto total = static_cast<int>(setting("MLX_LIKE_TEST_HOPS", 100'000));
  const Stream streams[] = {default_stream(default_device()), new_stream(Device::cpu)};
  array x = zeros({256});
  const auto hop = [&](int count) {
    for (int i = 1; i <= count; ++i) {
      x = add(x, array(1.0f), streams[i % 2]);
      if (i % 500 != 0) continue;
      async_eval(x);
      watch(concat("hop ", i));
    }
    x.eval();
  };
  hop(total / 5);
  const size_t active = get_active_memory();
  const size_t heap = heap_in_use();
  hop(total - total / 5);
  CHECK(get_active_memory() <= active + 4096);
  CHECK(heap_in_use() <= heap + (4 << 20));
  CHECK(floats(x) == Floats(256, total));
}

TEST_CASE("a chain of a million ops is evaluated") {
  CHECK(chain(array(0.0f), chain_length()).item<float>() == chain_length());
}

TEST_CASE("a chain of a million ops is differentiated") {
  const auto function = [](const array& x) { return chain(x * 3.0f, chain_length()); };
  CHECK(grad(function)(array(1.0f)).item<float>() == 3.0f);
}

TEST_CASE("a chain of a million ops is dropped, also by another thread") {
  const array first = counting({2});
  std::optional<array> x = chain(first, chain_length());
  const Counted counted;
  std::jthread([&] { x.reset(); }).join();
  CHECK(counted["kernels"] == 0);
  CHECK(floats(first) == Floats{0, 1});
}

TEST_CASE("memory stays bounded over 10,000 distinct graphs") {
  const StreamContext context(Device::cpu);
  const array x = counting({2});
  const auto evaluate = [&](int first, int end) {
    for (int number = first; number < end; ++number) {
      array y = x;
      for (int bit = 0; bit < 14; ++bit) y = (number >> bit & 1) != 0 ? abs(y) : negative(y);
      y.eval();
    }
    return heap_in_use();
  };
  const Counted counted;
  const size_t with_full_caches = evaluate(0, 3'000);
  CHECK(evaluate(3'000, 10'000) < with_full_caches + (2 << 20));
  CHECK(counted["plan_misses"] == 10'000);
}
