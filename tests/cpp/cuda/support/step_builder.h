// Steps built by hand, with no planner.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "mlx_like/base/element.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::testing {

/// A buffer that a step uses, and what a test must put in it.
struct BufferPlan {
  enum class Role : uint8_t { input, output, status };

  Role role = Role::input;
  Dtype dtype = float32;
  int64_t count = 0;
  /// An input's elements, repeated as often as needed. If empty, any will do.
  std::vector<double> values = {};
};

struct BoundStep {
  Step step;
  std::vector<int64_t> params;
  std::vector<BufferPlan> buffers;

  Param param(int64_t value) {
    params.push_back(value);
    return params.size() - 1;
  }
  Arguments unplaced_arguments() const { return {params.data(), params.size()}; }
};

/// Where an operand's elements are. With no strides it is row-major. `skip` elements lie before the
/// first that it touches.
struct View {
  Strides strides = {};
  int64_t skip = 0;
};

/// Builds a FusedStep in which each operand has a buffer of its own, no larger than it needs.
class FusedBuilder {
 public:
  using Value = uint16_t;
  using Code = Instruction::Code;
  using Role = BufferPlan::Role;

  explicit FusedBuilder(const Shape& shape, int reduced_rank = 0) : shape_(shape) {
    program_.rank = static_cast<int>(shape.size());
    program_.reduced_rank = reduced_rank;
    for (const int64_t extent : shape) step_.extents.push_back(bound_.param(extent));
  }

  Dtype dtype(Value value) const { return program_.instructions[value].dtype; }

  Value load(Dtype dtype, const View& view = {}, std::vector<double> values = {}) {
    const uint16_t slot = operand({Role::input, dtype, 0, std::move(values)}, view, false);
    return add({.code = Code::load, .dtype = dtype, .slot = slot});
  }

  Value load_per_row(Dtype dtype, const View& view = {}) {
    const uint16_t slot = operand({Role::input, dtype}, view, true);
    return add({.code = Code::load, .dtype = dtype, .per_row = true, .slot = slot});
  }

  /// No shift exceeds `reach`.
  Value gather(Dtype dtype, const View& view, Value shift, int64_t reach) {
    const uint16_t slot = operand({Role::input, dtype, reach}, view, is_per_row(shift));
    return add({.code = Code::gather, .dtype = dtype, .slot = slot}, {shift});
  }

  Value iota(Dtype dtype, const Strides& strides, int64_t start = 0) {
    return add({.code = Code::iota, .dtype = dtype, .slot = add_access(0, start, strides)});
  }

  Value scalar(Dtype dtype, double value, bool per_row = false) {
    int64_t bits = 0;
    convert(&value, float64, &bits, dtype);
    step_.scalars.push_back(bound_.param(bits));
    const auto slot = static_cast<uint16_t>(program_.scalar_count++);
    return add({.code = Code::scalar, .dtype = dtype, .per_row = per_row, .slot = slot});
  }

  Value apply(Op op, const std::vector<Value>& inputs) {
    const Dtype result = info(op).result_dtype(dtype(inputs.back()));
    return add({.code = Code::apply, .dtype = result, .op = op}, inputs);
  }

  Value cast(Value value, Dtype to, Op op = Op::cast) {
    return add({.code = Code::apply, .dtype = to, .op = op}, {value});
  }

  Value index(Value value, int64_t extent) {
    const Value bound = scalar(int64, static_cast<double>(extent), is_per_row(value));
    const uint16_t slot = add_access(bound_.buffers.size(), 0, Strides(shape_.size(), 0));
    bound_.buffers.push_back({Role::status, int64, 2});
    return add({.code = Code::index, .dtype = int64, .slot = slot}, {value, bound});
  }

  Value reduce(Reduction reduction, Value value) {
    const Dtype result = reduction >= Reduction::argmax ? uint32 : dtype(value);
    return add({.code = Code::reduce, .dtype = result, .reduction = reduction, .per_row = true},
               {value});
  }

  void store(Value value, const View& view = {}) {
    const uint16_t slot = operand({Role::output, dtype(value)}, view, is_per_row(value));
    add({.code = Code::store, .dtype = dtype(value), .slot = slot}, {value});
  }

  BoundStep finish() const {
    BoundStep bound = bound_;
    FusedStep step = step_;
    step.program = std::make_shared<const Program>(program_);
    bound.step = std::move(step);
    return bound;
  }

 private:
  bool is_per_row(Value value) const { return program_.instructions[value].per_row; }

  Value add(Instruction instruction, const std::vector<Value>& inputs = {}) {
    bool all_per_row = !inputs.empty();
    for (const Value input : inputs) {
      instruction.inputs[instruction.input_count++] = input;
      all_per_row &= is_per_row(input);
    }
    instruction.per_row |= all_per_row;
    program_.instructions.push_back(instruction);
    return program_.instructions.size() - 1;
  }

  uint16_t operand(BufferPlan buffer, const View& view, bool per_row) {
    const Shape shape(shape_.begin(), shape_.end() - (per_row ? program_.reduced_rank : 0));
    Strides strides = view.strides.empty() ? row_major_strides(shape) : view.strides;
    strides.resize(shape_.size(), 0);
    int64_t offset = view.skip;
    buffer.count += view.skip + 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t reach = strides[axis] * (shape[axis] - 1);
      buffer.count += reach < 0 ? -reach : reach;
      offset += reach < 0 ? -reach : 0;
    }
    bound_.buffers.push_back(std::move(buffer));
    return add_access(bound_.buffers.size() - 1, offset, strides);
  }

  uint16_t add_access(size_t buffer, int64_t offset, const Strides& strides) {
    Access access{static_cast<uint32_t>(buffer), bound_.param(offset), {}};
    for (const int64_t stride : strides) access.strides.push_back(bound_.param(stride));
    step_.operands.push_back(access);
    return program_.operand_count++;
  }

  Shape shape_;
  Program program_;
  FusedStep step_;
  BoundStep bound_;
};

inline std::vector<Dtype> all_dtypes() {
  std::vector<Dtype> dtypes(kDtypeCount);
  for (int i = 0; i < kDtypeCount; ++i) dtypes[i] = static_cast<Dtype>(i);
  return dtypes;
}

// Programs that several tests use.

inline BoundStep gelu(const Shape& shape, Dtype dtype, const View& view = {}) {
  FusedBuilder b(shape);
  const auto x = b.load(dtype, view);
  const auto times = [&](auto left, auto right) { return b.apply(Op::multiply, {left, right}); };
  const auto cubic = times(times(times(b.scalar(dtype, 0.044715), x), x), x);
  const auto inner = times(b.scalar(dtype, 0.7978845608), b.apply(Op::add, {x, cubic}));
  const auto gate = b.apply(Op::add, {b.scalar(dtype, 1), b.apply(Op::tanh, {inner})});
  b.store(times(times(b.scalar(dtype, 0.5), x), gate));
  return b.finish();
}

inline BoundStep softmax(const Shape& shape, Dtype dtype, const View& view = {}) {
  FusedBuilder b(shape, 1);
  const auto x = b.cast(b.load(dtype, view), float32);
  const auto e = b.apply(Op::exp, {b.apply(Op::subtract, {x, b.reduce(Reduction::max, x)})});
  b.store(b.cast(b.apply(Op::divide, {e, b.reduce(Reduction::sum, e)}), dtype), view);
  return b.finish();
}

/// The sum of products along the last axis, plus a bias.
inline BoundStep dot(const Shape& shape, Dtype dtype, const View& matrix, const View& vector) {
  FusedBuilder b(shape, 1);
  const auto left = b.cast(b.load(dtype, matrix), float32);
  const auto right = b.cast(b.load(dtype, vector), float32);
  const auto sum = b.reduce(Reduction::sum, b.apply(Op::multiply, {left, right}));
  b.store(b.apply(Op::add, {b.cast(sum, dtype), b.load_per_row(dtype)}));
  return b.finish();
}

/// Stores each of these reductions of one input.
inline BoundStep reductions(const Shape& shape, int reduced_rank, Dtype dtype,
                            const std::vector<Reduction>& kinds, const View& view = {},
                            const std::vector<double>& values = {}) {
  FusedBuilder b(shape, reduced_rank);
  const auto x = b.cast(b.load(dtype, view, values), is_half(dtype) ? float32 : dtype);
  for (const Reduction kind : kinds) b.store(b.reduce(kind, x));
  return b.finish();
}

/// Takes the rows that `indices` name from a table.
inline BoundStep take_rows(int64_t count, int64_t height, int64_t width, int64_t pitch, Dtype dtype,
                           const std::vector<double>& indices) {
  FusedBuilder b({count, width});
  const auto row = b.index(b.load(int32, {{1, 0}}, indices), height);
  const auto shift = b.apply(Op::multiply, {row, b.scalar(int64, static_cast<double>(pitch))});
  b.store(b.gather(dtype, {{0, 1}}, shift, (height - 1) * pitch));
  return b.finish();
}

/// Stores every op of that cost on the dtype, and with the cheap ones every conversion.
inline BoundStep every_op(int64_t count, Dtype dtype, OpInfo::Cost cost,
                          const std::vector<double>& left = {},
                          const std::vector<double>& right = {}) {
  FusedBuilder b({count});
  const auto x = b.load(dtype, {}, left);
  const auto y = b.load(dtype, {}, right);
  for (int i = 0; i < static_cast<int>(Op::cast); ++i) {
    const auto op = static_cast<Op>(i);
    if (info(op).cost != cost || !info(op).accepts(dtype)) continue;
    b.store(info(op).arity == 1 ? b.apply(op, {x}) : b.apply(op, {x, y}));
  }
  if (cost == OpInfo::Cost::costly) return b.finish();
  b.store(b.apply(Op::select, {b.apply(Op::less, {x, y}), x, b.scalar(dtype, 1)}));
  for (const Dtype to : all_dtypes()) {
    b.store(b.cast(x, to));
    if (size_of(to) == size_of(dtype)) b.store(b.cast(x, to, Op::bitcast));
  }
  return b.finish();
}

/// `rows` repeats until it has `count` elements.
inline BoundStep scatter(Combine combine, Dtype dtype, int64_t count, int64_t height, int64_t width,
                         const std::vector<double>& rows, const std::vector<double>& updates = {}) {
  constexpr int64_t kSkip = 1;
  BoundStep bound;
  const auto access = [&](Dtype type, int64_t size, const std::vector<double>& values) {
    bound.buffers.push_back({BufferPlan::Role::input, type, kSkip + size, values});
    return Access{static_cast<uint32_t>(bound.buffers.size() - 1), bound.param(kSkip), {}};
  };
  bound.step = ScatterStep{combine,
                           dtype,
                           bound.param(count),
                           bound.param(height),
                           bound.param(width),
                           access(dtype, height * width, {}),
                           access(int64, count, rows),
                           access(dtype, count * width, updates)};
  return bound;
}

}  // namespace mlx_like::testing
