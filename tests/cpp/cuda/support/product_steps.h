// Product steps built by hand. They have no buffers, so they can be compiled but not run.
#pragma once

#include <utility>

#include "mlx_like/runtime/routines/projection.h"
#include "tests/cpp/cuda/support/step_builder.h"

namespace mlx_like::testing {

struct ProductCase {
  WeightFormat format = {Encoding::affine, 4, 64};
  /// Only packed weights may lie along n.
  bool along_k = true;
  Dtype dtype = bfloat16;
  int64_t rows = 1, n = 4096, k = 4096;
  /// If not zero, each row chooses one of so many matrices.
  int64_t experts = 0;
  /// Whether a norm makes x, and a gate joins two products.
  bool is_gated = false;
};

class ProductBuilder {
 public:
  static BoundStep build(const ProductCase& c) {
    ProductBuilder builder;
    ProductStep step{{}, {builder.projection(c, kFirst)}, {}};
    if (c.is_gated) {
      step.projections.push_back(builder.projection(c, kSecond));
      step.prologue = builder.adopt(norm(c), {kOther, kOther, kX});
      step.epilogue = builder.adopt(gate(c), {kFirst, kSecond, kOther});
      step.keeps_x = step.keeps_outputs = false;
    }
    builder.bound_.step = std::move(step);
    return builder.bound_;
  }

  static constexpr uint32_t kX = 0, kFirst = 1, kSecond = 2, kOther = 3, kBufferCount = 4;

 private:
  static BoundStep norm(const ProductCase& c) {
    FusedBuilder b({c.rows, c.k}, 1);
    const auto x = b.cast(b.load(c.dtype), float32);
    const auto squares = b.reduce(Reduction::sum, b.apply(Op::multiply, {x, x}));
    const auto normed = b.apply(Op::multiply, {x, b.apply(Op::rsqrt, {squares})});
    b.store(b.apply(Op::multiply, {b.cast(normed, c.dtype), b.load(c.dtype, {{0, 1}})}));
    return b.finish();
  }

  static BoundStep gate(const ProductCase& c) {
    FusedBuilder b({c.rows * c.n});
    const auto first = b.load(c.dtype);
    const auto second = b.load(c.dtype);
    b.store(b.apply(Op::multiply, {b.apply(Op::tanh, {first}), second}));
    return b.finish();
  }

  /// Takes over a kernel's parameters, and gives its operands these buffers.
  FusedStep adopt(const BoundStep& other, const std::vector<uint32_t>& buffers) {
    FusedStep step = std::get<FusedStep>(other.step);
    const auto move = [&](Param& param) { param = bound_.param(other.params[param]); };
    for (Param& extent : step.extents) move(extent);
    for (size_t slot = 0; slot < step.operands.size(); ++slot) {
      step.operands[slot].buffer = buffers[slot];
      move(step.operands[slot].offset);
      for (Param& stride : step.operands[slot].strides) move(stride);
    }
    return step;
  }

  RoutineStep::Operand operand(Dtype dtype, const Shape& shape, uint32_t buffer = kOther) {
    RoutineStep::Operand result{dtype, {}, {buffer, bound_.param(0), {}}};
    for (const int64_t extent : shape) result.shape.push_back(bound_.param(extent));
    for (const int64_t stride : row_major_strides(shape))
      result.access.strides.push_back(bound_.param(stride));
    return result;
  }

  RoutineStep projection(const ProductCase& c, uint32_t out) {
    using projection::Selection;
    const bool is_gathered = c.experts > 0;
    const auto rows_of = [&](int64_t width) {
      return is_gathered ? Shape{c.rows, 1, width} : Shape{c.rows, width};
    };
    const auto lines_of = [&](int64_t width) {
      const int64_t lines = c.along_k ? c.n : c.k;
      return is_gathered ? Shape{c.experts, lines, width} : Shape{lines, width};
    };
    const projection::Options options{
        .format = c.format,
        .along_k = c.along_k,
        .selection = is_gathered ? Selection::gathered : Selection::shared,
        .has_many_rows = !is_gathered && c.rows > projection::kFewRows};
    RoutineStep step{Routine::projection,
                     words_of(options),
                     {},
                     {operand(c.dtype, rows_of(c.k), kX)},
                     {operand(c.dtype, rows_of(c.n), out)}};
    if (c.format.is_dense()) {
      step.inputs.push_back(operand(c.dtype, lines_of(c.k)));
    } else {
      const int64_t length = c.along_k ? c.k : c.n;
      const Shape groups = lines_of(length / c.format.group_size);
      step.inputs.push_back(operand(uint32, lines_of(length * c.format.bits / 32)));
      step.inputs.push_back(operand(c.format.has_biases() ? c.dtype : uint8, groups));
      if (c.format.has_biases()) step.inputs.push_back(operand(c.dtype, groups));
    }
    if (is_gathered) step.inputs.push_back(operand(int64, {c.rows}));
    return step;
  }

  BoundStep bound_;
};

}  // namespace mlx_like::testing
