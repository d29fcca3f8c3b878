// Builds steps by hand, and runs them on the CPU backend or one element at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "mlx_like/base/element.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::test {

/// The parameters and buffers of a run.
struct Memory {
  std::vector<int64_t> params;
  std::vector<std::vector<std::byte>> buffers;

  Param param(int64_t value);
  Access access(uint32_t buffer, const Strides& strides, int64_t offset = 0);
  /// A new buffer that holds the values, converted.
  uint32_t add_buffer(Dtype dtype, const std::vector<double>& values);
  /// A new buffer of NaNs, or of integers with every bit set.
  uint32_t add_output(Dtype dtype, int64_t count);
  /// Of complex numbers, this gives each part.
  std::vector<double> read(uint32_t buffer, Dtype dtype) const;

  template <class T>
  T* data(uint32_t buffer) {
    return reinterpret_cast<T*>(buffers[buffer].data());
  }
};

class ProgramBuilder {
 public:
  ProgramBuilder(Memory& memory, const Shape& extents, int reduced_rank = 0);

  uint16_t load(Dtype dtype, const Access& access);
  uint16_t gather(Dtype dtype, const Access& access, uint16_t shift);
  uint16_t iota(Dtype dtype, const Strides& strides, int64_t offset = 0);
  uint16_t scalar(Dtype dtype, double value);
  uint16_t apply(Op op, Dtype dtype, std::initializer_list<uint16_t> inputs);
  uint16_t index(uint16_t input, int64_t extent, uint32_t status_buffer);
  uint16_t reduce(Reduction reduction, uint16_t input);
  void store(uint16_t input, const Access& access);

  const Instruction& operator[](uint16_t number) const { return program_.instructions[number]; }
  FusedStep step() const;

 private:
  uint16_t add(Instruction instruction, std::initializer_list<uint16_t> inputs = {},
               const Access* access = nullptr);

  Memory& memory_;
  Program program_;
  FusedStep step_;
};

void run(const Step& step, Memory& memory);

/// Evaluates each instruction at each point with the scalar functions, and reduces in order.
void run_naively(const FusedStep& step, Memory& memory);

/// Equality, but that NaN equals NaN.
bool same(const std::vector<double>& a, const std::vector<double>& b);

}  // namespace mlx_like::test
