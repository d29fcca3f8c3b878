// Product steps built by hand. They have no buffers, so they can be compiled but not run.
#pragma once

#include <utility>

#include "mlx_like/runtime/step.h"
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
    ProductStep step = builder.product(c);
    if (c.is_gated) {
      step.weights.push_back(builder.weights(c, kSecond));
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

  Access access(uint32_t buffer, const Strides& strides = {}) {
    Access result{buffer, bound_.param(0), {}};
    for (const int64_t stride : strides) result.strides.push_back(bound_.param(stride));
    return result;
  }

  ProductStep::Weights weights(const ProductCase& c, uint32_t out) {
    const Strides dense = c.experts > 0 ? Strides{c.n * c.k, 1, c.k} : Strides{1, c.k};
    ProductStep::Weights result{.n = bound_.param(c.n),
                                .matrices = bound_.param(c.experts > 0 ? c.experts : 1),
                                .values = access(kOther, c.format.is_dense() ? dense : Strides{}),
                                .out = access(out, {c.n, 1})};
    if (!c.format.is_dense()) result.scales = access(kOther);
    if (c.format.has_biases()) result.biases = access(kOther);
    return result;
  }

  ProductStep product(const ProductCase& c) {
    const bool is_gathered = c.experts > 0;
    ProductStep step{
        .options = {.format = c.format,
                    .along_k = c.along_k,
                    .selection = is_gathered ? WeightSelection::gathered : WeightSelection::shared,
                    .has_many_rows = !is_gathered && c.rows > ProductStep::kFewRows},
        .dtype = c.dtype,
        .m = bound_.param(is_gathered ? 1 : c.rows),
        .k = bound_.param(c.k),
        .x = access(kX, {c.k, 1}),
        .weights = {weights(c, kFirst)}};
    if (is_gathered) {
      step.batch = {bound_.param(c.rows)};
      step.selector = ProductStep::Selector{access(kOther), bound_.param(c.rows)};
    }
    return step;
  }

  BoundStep bound_;
};

}  // namespace mlx_like::testing
