#include "mlx_like/base/small_blocks.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <latch>
#include <set>
#include <thread>
#include <vector>

namespace mlx_like {
namespace {

constexpr size_t kBytes = 352;

/// Each is filled with its own number.
std::vector<size_t*> take_numbered(size_t first, size_t count) {
  std::vector<size_t*> blocks;
  for (size_t i = 0; i < count; ++i) {
    blocks.push_back(static_cast<size_t*>(take_block(kBytes)));
    std::fill_n(blocks.back(), kBytes / sizeof(size_t), first + i);
  }
  return blocks;
}

/// Says how many no longer held their number.
size_t give_numbered(size_t first, const std::vector<size_t*>& blocks) {
  size_t spoiled = 0;
  for (size_t* block : blocks) {
    spoiled += block[0] != first || block[kBytes / sizeof(size_t) - 1] != first ? 1 : 0;
    give_block(block, kBytes);
    ++first;
  }
  return spoiled;
}

#ifndef __SANITIZE_ADDRESS__
TEST_CASE("blocks that a living thread frees for another come back, though it needs one itself") {
  constexpr size_t kCount = 1000;
  const std::vector<size_t*> first = take_numbered(0, kCount);
  std::latch freed(1);
  std::latch done(1);
  size_t spoiled = 0;
  const std::jthread worker([&] {
    spoiled = give_numbered(0, first);
    spoiled += give_numbered(0, take_numbered(0, 1));
    freed.count_down();
    done.wait();
  });
  freed.wait();
  const std::vector<size_t*> second = take_numbered(0, kCount);
  done.count_down();
  const std::set<size_t*> known(first.begin(), first.end());
  const auto reused = std::ranges::count_if(second, [&](size_t* b) { return known.contains(b); });
  // The rest of its last slab comes first.
  CHECK(reused > 900);
  CHECK(spoiled + give_numbered(0, second) == 0);
}

TEST_CASE("the blocks of a large graph go out by their addresses, however they came back") {
  constexpr size_t kCount = 10'000;
  std::vector<size_t*> blocks = take_numbered(0, kCount);
  for (size_t i = 0; i < kCount; ++i) give_block(blocks[i * 7919 % kCount], kBytes);
  blocks = take_numbered(0, kCount);
  // The first are those that the thread has kept.
  CHECK(std::is_sorted(blocks.begin() + kCount / 10, blocks.end()));
  CHECK(give_numbered(0, blocks) == 0);
}
#endif

TEST_CASE("no block has two owners, while threads give back each other's and come and go") {
  constexpr size_t kThreads = 4;
  constexpr size_t kCount = 500;
  std::vector<std::vector<size_t*>> held(kThreads);
  std::vector<size_t> spoiled(kThreads);
  for (int round = 0; round < 20; ++round) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (size_t i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        spoiled[i] += give_numbered(i * kCount, held[i]);
        held[i] = take_numbered(i * kCount, kCount);
      });
    }
  }
  for (size_t i = 0; i < kThreads; ++i) CHECK(spoiled[i] + give_numbered(i * kCount, held[i]) == 0);
}

TEST_CASE("blocks go on coming when the slabs are used up") {
  for (int round = 0; round < 2; ++round) CHECK(give_numbered(0, take_numbered(0, 120'000)) == 0);
}

}  // namespace
}  // namespace mlx_like
