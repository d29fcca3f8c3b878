// Fused steps that reach every variant of the generated kernels, and the edges of each.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "mlx_like/base/error.h"
#include "tests/cpp/cuda/support/step_builder.h"

namespace mlx_like::testing {

/// How a result must match the CPU's. Inputs are small integers unless a case says otherwise, so
/// sums are exact in any order.
enum class Match : uint8_t {
  exact,
  close,      ///< within a few roundings of its own size
  close_to_1  ///< the same, but no closer than for a value of 1
};

struct StepCase {
  std::string name;
  /// What an H100 runs it with.
  std::string variant;
  BoundStep step;
  Match match = Match::exact;
};

/// The fewest elements that get vectors.
inline constexpr int64_t kLarge = (1 << 20) + 1;
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline BoundStep sum_of(const Shape& shape, Dtype dtype, const std::vector<View>& inputs,
                        const View& output = {}) {
  FusedBuilder b(shape);
  auto sum = b.scalar(dtype, 1);
  for (const View& view : inputs) sum = b.apply(Op::add, {sum, b.load(dtype, view)});
  b.store(sum, output);
  return b.finish();
}

inline BoundStep positions(const Shape& shape, Dtype dtype, const Strides& strides, int64_t start) {
  FusedBuilder b(shape);
  b.store(b.iota(dtype, strides, start));
  return b.finish();
}

inline BoundStep sum_of_positions(const Shape& shape, const Strides& strides) {
  FusedBuilder b(shape, 1);
  b.store(b.reduce(Reduction::sum, b.iota(int64, strides, -5)));
  return b.finish();
}

inline BoundStep mixed_sizes(int64_t count) {
  FusedBuilder b({count});
  const auto x = b.load(bfloat16);
  const auto y = b.cast(b.load(int8), bfloat16);
  b.store(b.apply(Op::less, {x, y}));
  b.store(b.cast(b.apply(Op::multiply, {x, y}), float32));
  return b.finish();
}

/// Each element has an index of its own.
inline BoundStep take_elements(int64_t count, const std::vector<double>& indices) {
  FusedBuilder b({count});
  b.store(b.gather(float32, {{1}}, b.index(b.load(int16, {}, indices), 10), 9));
  return b.finish();
}

/// Sweeps each row three times, stores per row between the sweeps, and gathers per row.
inline BoundStep centred(const Shape& shape, const View& view) {
  FusedBuilder b(shape, 1);
  const auto x = b.load(float32, view);
  const auto top = b.reduce(Reduction::max, x);
  b.store(top);
  const auto shifted = b.apply(Op::subtract, {x, top});
  const auto squares = b.reduce(Reduction::sum, b.apply(Op::multiply, {shifted, shifted}));
  const auto label = b.index(b.load_per_row(int32), 9);
  const auto picked = b.gather(float32, {Strides(shape.size(), 0)}, label, 8);
  b.store(b.apply(Op::add, {shifted, b.apply(Op::add, {squares, picked})}), view);
  b.store(b.reduce(Reduction::sum, top));
  return b.finish();
}

/// The weighted sum of a few rows of a table for each row of the result, with a residual.
inline BoundStep mixed_rows(int64_t count, int64_t width, int64_t terms) {
  FusedBuilder b({count, width, terms}, 1);
  const auto row = b.index(b.load(int32, {{terms, 0, 1}}, {3, 0, 9, 4, 4, 1, 7}), 10);
  const auto shift = b.apply(Op::multiply, {row, b.scalar(int64, static_cast<double>(width))});
  const auto term = b.apply(Op::multiply, {b.gather(bfloat16, {{0, 1, 0}}, shift, 9 * width),
                                           b.load(bfloat16, {{terms, 0, 1}})});
  const auto sum = b.reduce(Reduction::sum, b.cast(term, float32));
  b.store(b.apply(Op::add, {sum, b.load_per_row(float32)}));
  return b.finish();
}

/// Zeros, but for the value in the middle, a little later, and at the end.
inline std::vector<double> planted(size_t count, double value) {
  std::vector<double> values(count);
  values[count / 2] = values[count / 2 + 1] = values[count / 3 * 2] = values.back() = value;
  return values;
}

inline std::vector<StepCase> elementwise_cases() {
  const std::vector<double> rows = {3, -1, 0, 9, -10, 4, 4};
  return {
      {"one element", "general, one block", sum_of({1}, float32, {{}})},
      {"a block's first trip", "general, one block", sum_of({1001}, float32, {{}})},
      {"a block's second trip", "general, one block", sum_of({4096}, float32, {{{1}, 3}})},
      {"several blocks", "general", sum_of({4097}, float32, {{{-2}}})},
      {"six axes", "general",
       sum_of({3, 7, 2, 5, 11, 4}, int16, {{{1, 3, 21, 42, 210, 2310}}, {{0, -5, 0, 1, 0, 35}}})},
      {"thirty operands", "general", sum_of({5000}, float64, std::vector<View>(30))},
      {"a tail", "4 along", sum_of({kLarge + 2}, float32, {{}})},
      {"a tail of halves", "8 along", sum_of({kLarge + 6}, float16, {{}, {{1}, 8}})},
      {"a tail of bytes", "16 along", sum_of({kLarge + 14}, uint8, {{}})},
      {"a tail of complex numbers", "2 along", sum_of({kLarge}, complex64, {{}})},
      {"misaligned, reversed and repeated inputs", "8 along",
       sum_of({kLarge + 2}, bfloat16, {{{1}, 1}, {{-1}}, {{0}}})},
      {"a misaligned output", "4 along", sum_of({kLarge}, float32, {{}}, {{1}, 1})},
      {"a row, a column and a transpose", "general, transposed",
       sum_of({1031, 1020}, float32, {{{0, 1}}, {{1, 0}}, {{1, 1031}}, {{-1024, 1}}})},
      {"a transpose", "4 along, transposed",
       sum_of({1028, 1100}, float32, {{{1, 1028}}, {{0, 1}}, {}})},
      {"a batch of transposed halves", "8 along, transposed",
       sum_of({3, 520, 5, 136}, bfloat16, {{{353600, 1, 70720, 520}}})},
      {"a misaligned transpose", "2 along, transposed",
       sum_of({1030, 1100}, float32, {{{1, 1031}}})},
      {"rows that vectors do not divide", "4 along", sum_of({1031, 1021}, float32, {{{0, 1}}})},
      {"an output with gaps", "2 along",
       sum_of({3, 600, 600}, int64, {{{601, 1803, 1}}}, {{400000, 602, 1}})},
      {"mixed sizes", "4 along", mixed_sizes(kLarge + 1)},
      {"positions", "4 along", positions({kLarge + 1}, int32, {-3}, 7)},
      {"positions past 2^31", "general, wide, one block",
       positions({5, 7}, int64, {int64_t{1} << 33, -3}, int64_t{1} << 40)},
      {"many positions past 2^31", "2 along, wide",
       positions({1031, 1020}, int64, {int64_t{1} << 33, 1}, 0)},
      {"a few rows of a table", "general, one block", take_rows(7, 10, 33, 33, float32, rows)},
      {"a row out of range", "general, one block", take_rows(3, 10, 33, 33, float32, {1, 10, 2})},
      {"aligned rows of a table", "8 along", take_rows(1400, 10, 768, 768, bfloat16, rows)},
      {"misaligned rows of a table", "8 along", take_rows(1400, 10, 768, 769, bfloat16, rows)},
      {"an index for each element", "4 along", take_elements(kLarge, {4, 4, 4, 4, 4, -11, 0})},
      {"a short GELU", "general, one block", gelu({3072}, float32), Match::close_to_1},
      {"a long GELU", "8 along", gelu({kLarge}, bfloat16), Match::close_to_1},
  };
}

inline std::vector<StepCase> reduction_cases() {
  using enum Reduction;
  const auto all = [](const Shape& shape, int reduced_rank, Dtype dtype, const View& view = {},
                      const std::vector<double>& values = {}) {
    return reductions(shape, reduced_rank, dtype, {sum, min, argmax}, view, values);
  };
  const auto extremes = [](int64_t length, const std::vector<double>& values) {
    return reductions({1, length}, 1, float32, {max, min, argmax, argmin}, {}, values);
  };
  return {
      {"rows of one", "general, one block", all({5, 1}, 1, float32)},
      {"rows of three", "general", all({1001, 3}, 1, float32)},
      {"rows of seven", "general", all({1001, 7}, 1, float32)},
      {"a warp to a row", "general, one block", all({11, 100}, 1, float32)},
      {"two warps to a row", "general", all({11, 200}, 1, float32)},
      {"a block to a row", "general", all({3, 5001}, 1, float32, {{-5003, -1}})},
      {"a split row", "general, split", all({3, 80003}, 1, float32)},
      {"split rows that are misaligned", "4 along, split", all({3, 100003}, 1, float32)},
      {"a few columns", "general, one block", all({3, 100}, 1, float32, {{1, 3}})},
      {"short columns", "general", all({5001, 3}, 1, float32, {{1, 5001}})},
      {"columns", "general", all({777, 300}, 1, float32, {{1, 777}})},
      {"split columns", "general, split", all({5, 50001}, 1, float32, {{1, 5}})},
      {"five axes", "general", all({7, 9, 3, 5, 11}, 3, int32, {{55, 1, -4000, 400, 9}})},
      {"long rows with tails", "4 along, held", all({300, 4003}, 1, float32, {{4004, 1}})},
      {"many short rows", "4 along, held", all({20001, 64}, 1, float32)},
      {"a warp to each of many rows", "4 along, held", all({9001, 768}, 1, float32)},
      {"more rows than are held", "4 along", all({40001, 64}, 1, float32)},
      {"misaligned rows", "4 along, held", all({300, 4003}, 1, float32)},
      {"a row of two axes", "8 along", all({50, 41, 520}, 2, float16, {{520, 26000, 1}})},
      {"everything", "4 along, split", all({1, kLarge + 2}, 1, float32)},
      {"everything in bytes", "16 along, split", all({1, 2 * kLarge + 3}, 1, int8)},
      {"wide columns", "4 across", all({1204, 1001}, 1, float32, {{1, 1204}})},
      {"many short columns", "4 across", all({600004, 2}, 1, float32, {{1, 600004}})},
      {"long columns", "8 across, split", all({24, 50001}, 1, bfloat16, {{1, 24}})},
      {"columns of bytes", "8 across", all({3, 1024, 400}, 1, uint8, {{409600, 1, 1024}})},
      {"columns of doubles", "2 across", all({1202, 1001}, 1, float64, {{1, 1202}})},
      {"columns that vectors do not divide", "general", all({1203, 1001}, 1, float32, {{1, 1204}})},
      {"complex rows", "general", all({11, 200}, 1, complex64)},
      {"boolean rows", "general", reductions({11, 200}, 1, bool_, {max, min}, {}, planted(700, 1))},
      {"products", "general", reductions({11, 200}, 1, int64, {prod}, {}, {1, -1, 3, 1, 1, 5, 1})},
      {"ties", "general, one block", extremes(3000, planted(3000, 2))},
      {"ties across blocks", "4 along, split", extremes(kLarge, planted(kLarge, -2))},
      {"NaNs", "general, one block", extremes(3000, planted(3000, kNan))},
      {"NaNs across blocks", "4 along, split", extremes(kLarge, planted(kLarge, kNan))},
      {"nothing but the identity", "general, one block", extremes(300, {-kInfinity})},
      {"a sum of positions past 2^31", "general, wide, split",
       sum_of_positions({2, 100003}, {1, int64_t{1} << 20})},
      {"a vector times a matrix", "4 across", dot({2304, 768}, float32, {{1, 2304}}, {{0, 1}})},
      {"a vector times a tall matrix", "8 across",
       dot({768, 3072}, bfloat16, {{1, 768}}, {{0, 1}})},
      {"a matrix times a vector", "4 along, held", dot({5003, 768}, float32, {}, {{0, 1}})},
      {"attention's scores", "general", dot({12, 333, 64}, float32, {}, {{64, 0, 1}})},
      {"attention's output", "general",
       dot({12, 64, 333}, float32, {{65536, 1, 64}}, {{333, 0, 1}})},
      {"a short softmax", "general, one block", softmax({12, 5}, float32), Match::close},
      {"a longer softmax", "general", softmax({12, 1023}, float32), Match::close},
      {"a large softmax", "8 along, held", softmax({300, 4096}, bfloat16), Match::close},
      {"three sweeps", "general", centred({37, 301}, {})},
      {"three sweeps in registers", "4 along, held", centred({1001, 772}, {})},
      {"three sweeps of one vector", "4 along, held", centred({270001, 4}, {})},
      {"three sweeps of long rows", "4 along", centred({9, 50304}, {})},
      {"three sweeps with tails", "4 along", centred({70, 16383}, {{16384, 1}})},
      {"three sweeps of misaligned rows", "4 along, held", centred({1001, 773}, {})},
      {"three sweeps of long, misaligned rows", "4 along", centred({9, 50257}, {})},
      {"a softmax of odd width", "8 along, held", softmax({300, 4097}, bfloat16), Match::close},
      {"a weighted sum of gathered rows", "8 across", mixed_rows(300, 1024, 7)},
      {"three sweeps of columns", "4 across", centred({1204, 1001}, {{1, 1204}})},
  };
}

/// Two steps for each dtype, which between them hold every op and conversion.
inline std::vector<StepCase> op_cases() {
  std::vector<StepCase> cases;
  for (const Dtype dtype : all_dtypes()) {
    std::vector<double> left = {0.25, -0.75, 3, 1.5, -2.5, 7, 0.625};
    const std::vector<double> right = {2, 3, -1, 0.5, 5};
    cases.push_back({concat("costly ops on ", dtype), "general, one block",
                     every_op(77, dtype, OpInfo::Cost::costly, left, right),
                     is_inexact(dtype) ? Match::close_to_1 : Match::exact});
    if (!is_complex(dtype)) left.insert(left.end(), {0, 300.7, kInfinity, -1e10});
    cases.push_back({concat("cheap ops on ", dtype), "general, one block",
                     every_op(77, dtype, OpInfo::Cost::cheap, left, right),
                     is_complex(dtype) ? Match::close : Match::exact});
  }
  return cases;
}

}  // namespace mlx_like::testing
