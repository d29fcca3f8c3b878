// Seeded random graphs, fused and spread over streams, against the same graphs run one op at a time
// on the CPU. The values are integers, so every order of summation gives the same bits.
#include <catch2/catch.hpp>
#include <cstdlib>
#include <cstring>
#include <random>

#include "mlx_like/runtime/memory.h"
#include "tests/cpp/support/helpers.h"
#include "tests/cpp/support/refusals.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

/// One seed fixes the graph's structure. Another fixes its extents, offsets and scalars, so that a
/// second graph tries the guards of the first one's plan.
class GraphBuilder {
 public:
  GraphBuilder(unsigned structure, unsigned numbers, std::vector<Stream> streams, bool stepwise)
      : structure_(structure),
        numbers_(numbers),
        streams_(std::move(streams)),
        stepwise_(stepwise) {}

  std::vector<array> build(int least_extent = 1) {
    for (int i = 0; i < 3; ++i) sizes_.push_back(least_extent + number(5));
    for (int i = 0; i < 3; ++i) live_.push_back(input());
    for (int i = 5 + choice(25); i > 0; --i) {
      if (choice(4) == 0) stream_ = choice(1000);
      const StreamContext context(streams_[stream_ % streams_.size()]);
      const size_t place = choice(2) == 0 ? live_.size() - 1 : choice(live_.size());
      const array result = apply(live_[place]);
      if (choice(4) != 0 && live_.size() > 2) live_.erase(live_.begin() + place);
      live_.push_back(result);
      const bool queue_now = choice(12) == 0;
      if (stepwise_) result.eval();
      if (queue_now) async_eval(result);
    }
    return std::move(live_);
  }

 private:
  int choice(size_t count) { return static_cast<int>(structure_() % count); }
  int64_t number(int64_t count) { return static_cast<int64_t>(numbers_() % count); }

  array integers(const Shape& shape, int64_t low, int64_t count) {
    std::vector<int32_t> values(element_count(shape));
    for (int32_t& value : values) value = static_cast<int32_t>(low + number(count));
    return {values.data(), shape};
  }

  array input() {
    return integers({sizes_[choice(3)], sizes_[choice(3)], sizes_[choice(3)]}, -9, 19);
  }

  array indices_into(int64_t extent) { return integers({1 + number(4)}, -extent, 2 * extent); }

  /// Some live value, cut or broadcast until it combines with `shape`.
  array partner(const Shape& shape) {
    const array& other = live_[choice(live_.size())];
    Shape stop;
    for (int axis = 0; axis < 3; ++axis) {
      stop.push_back(other.shape(axis) >= shape[axis] ? shape[axis] : 1);
    }
    return choice(2) == 0 && stop == other.shape() ? other : slice(other, {0, 0, 0}, stop);
  }

  struct Window {
    Shape start, stop, steps;
  };

  Window window(const Shape& shape, int axis) {
    Window w{{0, 0, 0}, shape, {1, 1, 1}};
    w.start[axis] = number(shape[axis]);
    w.steps[axis] = std::array{1, 1, 2, -1}[number(4)];
    if (w.steps[axis] < 0) w.stop[axis] = -shape[axis] - 1;
    return w;
  }

  /// Every value has three axes.
  array apply(const array& x) {
    const int axis = choice(3);
    const Shape& shape = x.shape();
    switch (choice(18)) {
      case 0:
        return x * static_cast<int>(number(7) - 3);
      case 1:
        return x + partner(shape);
      case 2:
        return x * partner(shape) - x;
      case 3:
        return remainder(x, array(static_cast<int>(2 + number(9))));
      case 4:
        return where(x > 0, partner(shape), x);
      case 5:
        return swapaxes(x, axis, (axis + 1) % 3);
      case 6:
        return choice(2) == 0 ? reshape(x, {shape[0] * shape[1], shape[2], 1})
                              : reshape(x, {shape[2], shape[0], shape[1]});
      case 7: {
        const Window w = window(shape, axis);
        return slice(x, w.start, w.stop, w.steps);
      }
      case 8:
      case 9: {
        const Window w = window(shape, axis);
        const Shape counts = slice(x, w.start, w.stop, w.steps).shape();
        return slice_update(x, partner(counts), w.start, w.stop, w.steps);
      }
      case 10:
        return choice(2) == 0 ? sum(x, axis, true) : max(x, {axis, (axis + 1) % 3}, true);
      case 11:
        return x - (choice(2) == 0 ? min(x, 2, true) : sum(x, axis, true));
      case 12:
        return astype(argmax(x, axis, true), int32);
      case 13:
        return take(x, indices_into(shape[axis]), axis);
      case 14:
        return scatter_add(x, {indices_into(shape[axis])}, max(partner(shape)), {axis});
      case 15:
        return concatenate({x, broadcast_to(partner(shape), shape)}, axis);
      case 16: {
        const array other = broadcast_to(partner({shape[0], shape[2], 1}), {shape[0], shape[2], 3});
        const auto small = [](const array& v) { return astype(bitwise_and(v, array(7)), float32); };
        return astype(matmul(small(x), small(other)), int32);
      }
      default:
        return x + reshape(arange(static_cast<int>(shape[2])), {1, 1, shape[2]});
    }
  }

  std::mt19937 structure_;
  std::mt19937 numbers_;
  std::vector<Stream> streams_;
  bool stepwise_;
  size_t stream_ = 0;
  std::vector<int64_t> sizes_;
  std::vector<array> live_;
};

/// A real GPU compiles most of these kernels afresh, so it is given fewer graphs.
unsigned graph_count() {
  if (const char* given = std::getenv("MLX_LIKE_TEST_GRAPHS")) return std::stoul(given);
  return is_available(Device::gpu) && backend_of(Device::gpu).name() != "simulated" ? 40 : 500;
}

/// The CPU's come last.
std::vector<Stream> two_streams_on_each_device() {
  std::vector<Stream> streams;
  for (const Device device : all_devices()) {
    streams.insert(streams.begin(), {new_stream(device), new_stream(device)});
  }
  return streams;
}

/// Limits every GPU while it lasts.
struct Limits {
  explicit Limits(size_t bytes) { set(bytes); }
  ~Limits() { set(SIZE_MAX); }

  static void set(size_t bytes) {
    for (int gpu = 0; gpu < device_count(Device::gpu); ++gpu) {
      const StreamContext context(Device(Device::gpu, gpu));
      set_memory_limit(bytes);
    }
  }
};

}  // namespace

TEST_CASE("random graphs over random streams equal their ops run one by one") {
  const std::vector<Stream> streams = two_streams_on_each_device();
  const std::vector<Stream> reference{default_stream(Device::cpu)};

  const Counted counted;
  for (unsigned structure = 0; structure < graph_count(); ++structure) {
    const std::vector<Stream> used(streams.begin(),
                                   structure % 2 == 0 ? streams.begin() + 1 : streams.end());
    for (unsigned numbers = 0; numbers < 4; ++numbers) {
      CAPTURE(structure, numbers);
      const unsigned seed = structure * 4 + numbers;
      const std::vector<array> actual = GraphBuilder(structure, seed, used, false).build();
      async_eval(actual);
      const std::vector<array> expected = GraphBuilder(structure, seed, reference, true).build();
      for (size_t i = 0; i < actual.size(); ++i) {
        REQUIRE(actual[i].to_vector<int32_t>() == expected[i].to_vector<int32_t>());
      }
    }
  }
  CHECK(counted["in_place_updates"] > 0);
}

TEST_CASE("random graphs that spill equal their ops run one by one", "[gpu]") {
  // Three such extents make a value too large for pinned memory.
  constexpr int kLeastExtent = 17;
  const std::vector<Stream> streams = two_streams_on_each_device();
  const std::vector<Stream> reference{default_stream(Device::cpu)};

  const Counted counted;
  unsigned right = 0;
  unsigned refused = 0;
  for (unsigned structure = 0; structure < graph_count() / 2; ++structure) {
    const std::vector<Stream> used(streams.begin(),
                                   structure % 2 == 0 ? streams.begin() + 1 : streams.end());
    for (const size_t limit : {160 << 10, 320 << 10}) {
      CAPTURE(structure, limit);
      const Limits limits(limit);
      const unsigned seed = structure + limit;
      const auto actual = GraphBuilder(structure, seed, used, false).build(kLeastExtent);
      async_eval(actual);
      const auto expected = GraphBuilder(structure, seed, reference, true).build(kLeastExtent);
      for (size_t i = 0; i < actual.size(); ++i) {
        try {
          const bool is_right = actual[i].to_vector<int32_t>() == expected[i].to_vector<int32_t>();
          CHECK(is_right);
          ++right;
        } catch (const OutOfMemory& error) {
          if (bytes_needed(error) <= limit) throw;
          ++refused;
        }
      }
    }
  }
  CHECK(right > 4 * refused);
  CHECK(counted["bytes_restored"] > 0);
}

TEST_CASE("fused elementwise results have the bits of unfused ones") {
  const StreamContext context(GENERATE(from_range(all_devices())));
  const Dtype dtype = GENERATE(float16, bfloat16, float32, float64);
  const array whole = astype(random::normal({9001}, float32, random::key(3)), dtype);
  const auto chain = [&](const array& x, bool stepwise) {
    const auto step = [stepwise](array value) {
      if (stepwise) value.eval();
      return value;
    };
    const array inner = step(step(step(x * x) * 0.044715f) + x);
    return step(step(tanh(inner) + step(exp(x))) / step(step(abs(x)) + 0.3f)) - x;
  };
  for (const array& x : {whole, slice(whole, {3}, {8000}), flip(whole)}) {
    x.eval();
    const array fused = chain(x, false);
    const array unfused = chain(x, true);
    CHECK(std::memcmp(fused.bytes(), unfused.bytes(), x.nbytes()) == 0);
  }
}
