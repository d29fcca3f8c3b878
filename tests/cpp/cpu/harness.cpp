#include "tests/cpp/cpu/harness.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "mlx_like/base/scalar_reductions.h"
#include "mlx_like/runtime/backend.h"

namespace mlx_like::test {
namespace {

using Code = Instruction::Code;
/// An element of any dtype, in the low bytes.
using Bits = uint64_t;

template <class T>
Bits pack(T value) {
  Bits bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T unpack(Bits bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <Op kOp, class Function>
Bits apply_function(Dtype dtype, Bits a, Bits b, Function function) {
  return with_element_type(dtype, [&]<class T>() -> Bits {
    if constexpr (!info(kOp).accepts(dtype_of<T>)) {
      return 0;
    } else if constexpr (info(kOp).arity == 1) {
      return pack(function(unpack<T>(a)));
    } else {
      return pack(function(unpack<T>(a), unpack<T>(b)));
    }
  });
}

Bits apply_op(Op op, Dtype from, Dtype to, Bits a, Bits b, Bits c) {
  Bits result = 0;
  switch (op) {
#define MLX_LIKE_OP(name, ...) \
  case Op::name:               \
    return apply_function<Op::name>(from, a, b, [](auto... x) { return scalar::name(x...); });
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_OP
    case Op::cast:
      convert(&a, from, &result, to);
      return result;
    case Op::bitcast:
      return to == bool_ ? Bits{a != 0} : a;
    default:
      return a != 0 ? b : c;
  }
}

Bits reduce_row(Reduction reduction, Dtype dtype, const std::vector<Bits>& row) {
  if (reduction == Reduction::argmax || reduction == Reduction::argmin) {
    return with_element_type(dtype, [&]<class T>() {
      const auto is_better = reduction == Reduction::argmax ? scalar::ArgMax::is_better<T>
                                                            : scalar::ArgMin::is_better<T>;
      uint32_t best = 0;
      for (uint32_t i = 1; i < row.size(); ++i) {
        if (is_better(unpack<T>(row[i]), i, unpack<T>(row[best]), best)) best = i;
      }
      return Bits{best};
    });
  }
  constexpr Op kSteps[] = {Op::add, Op::multiply, Op::maximum, Op::minimum};
  Bits total = row[0];
  for (size_t i = 1; i < row.size(); ++i) {
    total = apply_op(kSteps[static_cast<int>(reduction)], dtype, dtype, total, row[i], 0);
  }
  return total;
}

int64_t position_of(const Access& access, int64_t point, const FusedStep& step, Memory& memory) {
  int64_t position = memory.params[access.offset];
  for (size_t axis = step.extents.size(); axis-- > 0;) {
    const int64_t extent = memory.params[step.extents[axis]];
    position += point % extent * memory.params[access.strides[axis]];
    point /= extent;
  }
  return position;
}

Bits evaluate(const Instruction& instruction, const Bits* in, int64_t point, const FusedStep& step,
              Memory& memory) {
  const Dtype dtype = instruction.dtype;
  const Dtype from = step.program->instructions[instruction.inputs[0]].dtype;
  if (instruction.code == Code::scalar) return memory.params[step.scalars[instruction.slot]];
  if (instruction.code == Code::apply) {
    return apply_op(instruction.op, from, dtype, in[0], in[1], in[2]);
  }
  if (instruction.code == Code::index) {
    const auto index = unpack<int64_t>(apply_op(Op::cast, from, int64, in[0], 0, 0));
    return std::max<int64_t>(scalar::checked_index(index, unpack<int64_t>(in[1])), 0);
  }
  const Access& access = step.operands[instruction.slot];
  int64_t position = position_of(access, point, step, memory);
  if (instruction.code == Code::iota) return apply_op(Op::cast, int64, dtype, position, 0, 0);
  if (instruction.code == Code::gather) position += unpack<int64_t>(in[0]);
  std::byte* const element = &memory.buffers[access.buffer].at(position * size_of(dtype));
  if (instruction.code == Code::store) std::memcpy(element, in, size_of(dtype));
  Bits bits = 0;
  std::memcpy(&bits, element, size_of(dtype));
  return bits;
}

}  // namespace

Param Memory::param(int64_t value) {
  params.push_back(value);
  return params.size() - 1;
}

Access Memory::access(uint32_t buffer, const Strides& strides, int64_t offset) {
  Access result{buffer, param(offset), {}};
  for (const int64_t stride : strides) result.strides.push_back(param(stride));
  return result;
}

uint32_t Memory::add_buffer(Dtype dtype, const std::vector<double>& values) {
  buffers.emplace_back(values.size() * size_of(dtype));
  convert(values.data(), float64, buffers.back().data(), dtype, values.size());
  return buffers.size() - 1;
}

uint32_t Memory::add_output(Dtype dtype, int64_t count) {
  buffers.emplace_back(count * size_of(dtype), std::byte{0xFF});
  return buffers.size() - 1;
}

std::vector<double> Memory::read(uint32_t buffer, Dtype dtype) const {
  if (dtype == complex64) dtype = float32;
  std::vector<double> values(buffers[buffer].size() / size_of(dtype));
  convert(buffers[buffer].data(), dtype, values.data(), float64, values.size());
  return values;
}

ProgramBuilder::ProgramBuilder(Memory& memory, const Shape& extents, int reduced_rank)
    : memory_(memory) {
  program_.rank = static_cast<int>(extents.size());
  program_.reduced_rank = reduced_rank;
  for (const int64_t extent : extents) step_.extents.push_back(memory.param(extent));
}

uint16_t ProgramBuilder::add(Instruction instruction, std::initializer_list<uint16_t> inputs,
                             const Access* access) {
  instruction.per_row = program_.reduced_rank > 0;
  for (const uint16_t input : inputs) {
    instruction.inputs[instruction.input_count++] = input;
    if (instruction.code != Code::reduce) instruction.per_row &= (*this)[input].per_row;
  }
  if (access != nullptr) {
    for (int axis = program_.rank - program_.reduced_rank; axis < program_.rank; ++axis) {
      instruction.per_row &= memory_.params[access->strides[axis]] == 0;
    }
    instruction.slot = program_.operand_count++;
    step_.operands.push_back(*access);
  }
  program_.instructions.push_back(instruction);
  return program_.instructions.size() - 1;
}

uint16_t ProgramBuilder::load(Dtype dtype, const Access& access) {
  return add({Code::load, dtype}, {}, &access);
}

uint16_t ProgramBuilder::gather(Dtype dtype, const Access& access, uint16_t shift) {
  return add({Code::gather, dtype}, {shift}, &access);
}

uint16_t ProgramBuilder::iota(Dtype dtype, const Strides& strides, int64_t offset) {
  const Access access = memory_.access(0, strides, offset);
  return add({Code::iota, dtype}, {}, &access);
}

uint16_t ProgramBuilder::scalar(Dtype dtype, double value) {
  int64_t bits = 0;
  convert(&value, float64, &bits, dtype);
  step_.scalars.push_back(memory_.param(bits));
  return add({.code = Code::scalar,
              .dtype = dtype,
              .slot = static_cast<uint16_t>(program_.scalar_count++)});
}

uint16_t ProgramBuilder::apply(Op op, Dtype dtype, std::initializer_list<uint16_t> inputs) {
  return add({Code::apply, dtype, op}, inputs);
}

uint16_t ProgramBuilder::index(uint16_t input, int64_t extent, uint32_t status_buffer) {
  const Access status = memory_.access(status_buffer, Strides(program_.rank, 0));
  return add({Code::index, int64}, {input, scalar(int64, static_cast<double>(extent))}, &status);
}

uint16_t ProgramBuilder::reduce(Reduction reduction, uint16_t input) {
  const Dtype dtype = reduction >= Reduction::argmax ? uint32 : (*this)[input].dtype;
  return add({.code = Code::reduce, .dtype = dtype, .reduction = reduction}, {input});
}

void ProgramBuilder::store(uint16_t input, const Access& access) {
  add({Code::store, (*this)[input].dtype}, {input}, &access);
}

FusedStep ProgramBuilder::step() const {
  FusedStep step = step_;
  step.program = std::make_shared<Program>(program_);
  return step;
}

void run(const Step& step, Memory& memory) {
  std::vector<std::byte*> buffers;
  buffers.reserve(memory.buffers.size());
  for (std::vector<std::byte>& buffer : memory.buffers) buffers.push_back(buffer.data());
  const Arguments arguments{memory.params.data(), memory.params.size(), buffers.data(),
                            buffers.size()};
  const auto queue = cpu_backend().make_queue(0, {});
  queue->run(*cpu_backend().prepare(*queue, {&step, 1}), arguments, {});
}

void run_naively(const FusedStep& step, Memory& memory) {
  const Program& program = *step.program;
  int64_t rows = 1;
  int64_t length = 1;
  for (int axis = 0; axis < program.rank; ++axis) {
    (axis < program.rank - program.reduced_rank ? rows : length) *=
        memory.params[step.extents[axis]];
  }
  std::vector values(program.instructions.size(), std::vector<Bits>(length));
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t number = 0; number < values.size(); ++number) {
      const Instruction& instruction = program.instructions[number];
      const auto [a, b, c] = instruction.inputs;
      if (instruction.code == Code::reduce) {
        values[number].assign(
            length, reduce_row(instruction.reduction, program.instructions[a].dtype, values[a]));
        continue;
      }
      for (int64_t i = 0; i < length; ++i) {
        const Bits in[] = {values[a][i], values[b][i], values[c][i]};
        values[number][i] = evaluate(instruction, in, row * length + i, step, memory);
      }
    }
  }
}

bool same(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(
      a, b, [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

}  // namespace mlx_like::test
