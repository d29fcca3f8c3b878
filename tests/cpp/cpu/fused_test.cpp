#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/cpu/loops/loops.h"
#include "tests/cpp/cpu/harness.h"

namespace mlx_like::test {
namespace {

/// A seeded program over operands that are transposed, reversed, strided and broadcast at random.
class RandomProgram {
 public:
  explicit RandomProgram(uint32_t seed)
      : random_(seed),
        extents_(pick_extents()),
        reduced_rank_(static_cast<int>(below(extents_.size()))),
        builder_(memory, extents_, reduced_rank_) {
    for (size_t count = 2 + below(10); count > 0; --count) values_.push_back(add_value());
    for (size_t count = 1 + below(3); count > 0; --count) add_store(values_.end()[-1 - below(2)]);
  }

  FusedStep step() const { return builder_.step(); }

  Memory memory;
  std::vector<std::pair<uint32_t, Dtype>> outputs;

 private:
  int64_t below(size_t end) { return static_cast<int64_t>(random_() % end); }
  Dtype pick_dtype() { return below(3) == 0 ? float32 : static_cast<Dtype>(below(kDtypeCount)); }

  Shape pick_extents() {
    constexpr int64_t kExtents[] = {1, 2, 3, 5, 17, 32, 45, 130, 300, 1100, 4200};
    Shape extents(1 + below(4));
    do {
      for (int64_t& extent : extents) extent = kExtents[below(std::size(kExtents))];
    } while (element_count(extents) > 10000);
    return extents;
  }

  /// The strides, offset and buffer size of a layout that repeats along the given axes.
  std::tuple<Strides, int64_t, int64_t> pick_layout(AxisMask repeated) {
    std::vector<size_t> order(extents_.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (below(3) == 0) std::shuffle(order.begin(), order.end(), random_);
    Strides strides(extents_.size());
    int64_t offset = below(3);
    int64_t size = 1;
    for (const size_t axis : order) {
      if (has_axis(repeated, axis)) continue;
      if (below(8) == 0) size *= 2;
      strides[axis] = below(8) == 0 ? -size : size;
      if (strides[axis] < 0) offset += size * (extents_[axis] - 1);
      size *= extents_[axis];
    }
    return {strides, offset, size + 2};
  }

  Access pick_input(Dtype dtype, int64_t slack = 0) {
    const auto [strides, offset, size] = pick_layout(below(2) == 0 ? 0 : random_());
    std::vector<double> values(size + slack);
    for (double& value : values) value = static_cast<double>(below(2000) - 1000) / 64;
    if (below(4) == 0) values[below(size)] = NAN;
    return memory.access(memory.add_buffer(dtype, values), strides, offset);
  }

  uint16_t pick_value(Dtype dtype) {
    if (values_.empty() || below(4) == 0) return builder_.load(dtype, pick_input(dtype));
    if (below(6) == 0) return builder_.scalar(dtype, static_cast<double>(below(9)) - 2.5);
    const uint16_t value = values_[values_.size() - 1 - below(std::min<size_t>(values_.size(), 4))];
    return builder_[value].dtype == dtype ? value : builder_.apply(Op::cast, dtype, {value});
  }

  uint16_t add_value() {
    if (reduced_rank_ > 0 && below(3) == 0) return add_reduction();
    const Dtype dtype = pick_dtype();
    switch (below(12)) {
      case 0:
        return builder_.iota(below(2) == 0 ? int64 : uint32, std::get<0>(pick_layout(random_())),
                             7);
      case 1: {
        const uint32_t status = memory.add_buffer(int64, {0, 0});
        const uint16_t shift = builder_.index(pick_value(int16), 12, status);
        return builder_.gather(dtype, pick_input(dtype, 12), shift);
      }
      case 2:
        return builder_.apply(Op::select, dtype,
                              {pick_value(bool_), pick_value(dtype), pick_value(dtype)});
      case 3:
        return builder_.apply(Op::bitcast, bfloat16, {pick_value(int16)});
      default:
        return add_op(dtype);
    }
  }

  uint16_t add_op(Dtype dtype) {
    Op op{};
    do op = static_cast<Op>(below(static_cast<size_t>(Op::cast)));
    while (!info(op).accepts(dtype));
    const Dtype result = info(op).result_dtype(dtype);
    if (info(op).arity == 1) return builder_.apply(op, result, {pick_value(dtype)});
    return builder_.apply(op, result, {pick_value(dtype), pick_value(dtype)});
  }

  /// Only reductions whose result is the same in any order.
  uint16_t add_reduction() {
    const auto reduction = static_cast<Reduction>(below(6));
    Dtype dtype = pick_dtype();
    if (is_half(dtype) || (is_inexact(dtype) && reduction <= Reduction::prod)) dtype = int32;
    if (is_complex(dtype) && reduction <= Reduction::min) dtype = float64;
    const uint16_t result = builder_.reduce(reduction, pick_value(dtype));
    if (!is_floating(builder_[result].dtype)) return result;
    return builder_.apply(Op::add, dtype, {result, builder_.scalar(dtype, 0)});  // −0 becomes 0
  }

  void add_store(uint16_t value) {
    const bool once_a_row = builder_[value].per_row && below(3) != 0;
    const auto [strides, offset, size] =
        pick_layout(once_a_row ? ~AxisMask{0} << (extents_.size() - reduced_rank_) : 0);
    const Dtype dtype = builder_[value].dtype;
    outputs.emplace_back(memory.add_output(dtype, size), dtype);
    builder_.store(value, memory.access(outputs.back().first, strides, offset));
  }

  std::mt19937 random_;
  Shape extents_;
  int reduced_rank_;
  ProgramBuilder builder_;
  std::vector<uint16_t> values_;
};

std::vector<double> random_values(int64_t count, double low, double high) {
  std::mt19937 random(count);
  std::uniform_real_distribution<double> uniform(low, high);
  std::vector<double> values(count);
  for (double& value : values) value = uniform(random);
  return values;
}

/// Reduces the last axis of a float32 matrix.
std::vector<double> reduced(Reduction reduction, const std::vector<double>& values,
                            const Shape& shape, const Strides& strides) {
  Memory memory;
  ProgramBuilder builder(memory, shape, 1);
  const uint16_t x =
      builder.load(float32, memory.access(memory.add_buffer(float32, values), strides));
  const uint16_t result = builder.reduce(reduction, x);
  const uint32_t out = memory.add_output(builder[result].dtype, shape[0]);
  builder.store(result, memory.access(out, {1, 0}));
  run(builder.step(), memory);
  return memory.read(out, builder[result].dtype);
}

TEST_CASE("random programs give exactly what their scalar functions do") {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    CAPTURE(seed);
    RandomProgram program(seed);
    Memory expected = program.memory;
    run_naively(program.step(), expected);
    run(program.step(), program.memory);
    for (const auto& [buffer, dtype] : program.outputs) {
      REQUIRE(same(program.memory.read(buffer, dtype), expected.read(buffer, dtype)));
    }
  }
}

TEST_CASE("every instruction set of this machine gives the baseline's values") {
  constexpr int64_t kCount = 203;
  std::vector<double> values = random_values(kCount + 1, -3, 3);
  std::ranges::copy(
      std::vector<double>{0, -0.0, 1, -1, NAN, INFINITY, -INFINITY, 1e-40, 1e30, 90, -200},
      values.begin());
  const cpu::Loops baseline = cpu::make_loops(cpu::InstructionSet::baseline);
  const auto set = GENERATE(cpu::InstructionSet::avx2, cpu::InstructionSet::avx512);
  const cpu::Loops wider = cpu::make_loops(std::min(set, cpu::best_instruction_set()));
  const auto result_of = [&](cpu::Loop loop, Dtype from, Dtype to) {
    Memory memory;
    const uint32_t out = memory.add_output(to, kCount);
    const std::byte* const in = memory.data<std::byte>(memory.add_buffer(from, values));
    if (loop != nullptr) loop(memory.data<void>(out), in, in + size_of(from), nullptr, kCount);
    return memory.read(out, to);
  };
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto from = static_cast<Dtype>(i);
    for (int j = 0; j < static_cast<int>(Op::cast); ++j) {
      const auto op = static_cast<Op>(j);
      const Dtype to = info(op).result_dtype(from);
      CAPTURE(to_string(from), info(op).name);
      CHECK(same(result_of(wider.op(op, from).general, from, to),
                 result_of(baseline.op(op, from).general, from, to)));
    }
    for (int j = 0; j < kDtypeCount; ++j) {
      const auto to = static_cast<Dtype>(j);
      CAPTURE(to_string(from), to_string(to));
      CHECK(same(result_of(wider.cast(from, to), from, to),
                 result_of(baseline.cast(from, to), from, to)));
    }
  }
}

TEST_CASE("a long float sum stays accurate in any layout") {
  constexpr int64_t kCount = 3 << 20;
  const std::vector<double> tenths(kCount, 0.1);
  const int64_t rows = GENERATE(1, 3, 512);
  const int64_t length = kCount / rows;
  for (const Strides& strides : {Strides{length, 1}, Strides{1, rows}}) {
    const std::vector<double> sums = reduced(Reduction::sum, tenths, {rows, length}, strides);
    const auto [low, high] = std::ranges::minmax(sums);
    CHECK(low == Approx(0.1 * static_cast<double>(length)).epsilon(1e-6));
    CHECK(high == low);
  }
}

TEST_CASE("a row that threads share sums to the same bits as a row that one thread has") {
  constexpr int64_t kLength = 700'001;
  const std::vector<double> values = random_values(kLength, -1, 1);
  const double shared = reduced(Reduction::sum, values, {1, kLength}, {0, 1})[0];
  CHECK(reduced(Reduction::sum, values, {600, kLength}, {0, 1}) == std::vector(600, shared));
}

TEST_CASE("argmax of a long row finds the first maximum, or the first NaN") {
  std::vector<double> values(1 << 21, -INFINITY);
  const auto argmax = [&] { return reduced(Reduction::argmax, values, {1, 1 << 21}, {0, 1})[0]; };
  CHECK(argmax() == 0);
  values[1'500'001] = values[600'001] = values[600'002] = 5;
  CHECK(argmax() == 600'001);
  values[2'000'000] = values[1'000'003] = NAN;
  CHECK(argmax() == 1'000'003);
}

TEST_CASE("softmax in one program matches a plain evaluation") {
  const int64_t length = GENERATE(3, 100, 16384, kMaxRevisitedRow);
  const int64_t rows = 100'000 / length;
  const Strides strides = GENERATE(true, false) ? Strides{length, 1} : Strides{1, rows};
  Memory memory;
  ProgramBuilder builder(memory, {rows, length}, 1);
  const uint32_t in = memory.add_buffer(float32, random_values(rows * length, -5, 5));
  const uint32_t out = memory.add_output(float32, rows * length);
  const uint16_t x = builder.load(float32, memory.access(in, strides));
  const uint16_t shifted =
      builder.apply(Op::subtract, float32, {x, builder.reduce(Reduction::max, x)});
  const uint16_t e = builder.apply(Op::exp, float32, {shifted});
  builder.store(builder.apply(Op::divide, float32, {e, builder.reduce(Reduction::sum, e)}),
                memory.access(out, strides));
  Memory expected = memory;
  run_naively(builder.step(), expected);
  run(builder.step(), memory);
  CHECK(std::ranges::equal(memory.read(out, float32), expected.read(out, float32),
                           [](double a, double b) { return std::abs(a / b - 1) < 2e-5; }));
}

TEST_CASE("an index out of range reads element 0 and fills the status word") {
  Memory memory;
  ProgramBuilder builder(memory, {3});
  const bool is_bad = GENERATE(false, true);
  const uint32_t status = memory.add_buffer(int64, {0, 0});
  const uint32_t indices = memory.add_buffer(int32, {1, is_bad ? -4.0 : -3.0, -1});
  const uint32_t source = memory.add_buffer(float32, {10, 11, 12});
  const uint32_t out = memory.add_output(float32, 3);
  const uint16_t position =
      builder.index(builder.load(int32, memory.access(indices, {1})), 3, status);
  builder.store(builder.gather(float32, memory.access(source, {0}), position),
                memory.access(out, {1}));
  run(builder.step(), memory);
  CHECK(memory.read(out, float32) == std::vector<double>{11, 10, 12});
  CHECK(memory.read(status, int64) ==
        (is_bad ? std::vector<double>{1, -4} : std::vector<double>{0, 0}));
}

TEST_CASE("a row may have more than 2^31 elements") {
  constexpr int64_t kLength = (int64_t{1} << 31) + 5;
  Memory memory;
  ProgramBuilder builder(memory, {1, kLength}, 1);
  const uint32_t out = memory.add_output(int64, 1);
  builder.store(builder.reduce(Reduction::sum, builder.iota(int64, {0, 1})),
                memory.access(out, {1, 0}));
  run(builder.step(), memory);
  CHECK(*memory.data<int64_t>(out) == kLength * (kLength - 1) / 2);
}

}  // namespace
}  // namespace mlx_like::test
