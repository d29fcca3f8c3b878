#include "backend/cuda/jit/binding.h"

#include <bit>
#include <cstring>

namespace mlx_like::cuda {
namespace {

template <class T>
constexpr size_t kWordsOf = sizeof(T) / sizeof(uint64_t);

}  // namespace

Axis axis_of(uint64_t extent) {
  if (extent > uint64_t{1} << 31) return {extent, 0, 0};  // Only 64-bit indices meet it.
  const auto shift = static_cast<uint32_t>(std::bit_width(extent - 1));
  const uint64_t multiplier = (((uint64_t{1} << shift) - extent) << 32) / extent + 1;
  return {extent, static_cast<uint32_t>(multiplier), shift};
}

size_t word_count(const Program& program) {
  const auto rank = static_cast<size_t>(program.rank);
  return kWordsOf<Frame> + rank * kWordsOf<Axis> + program.operand_count * (1 + rank) +
         program.scalar_count + 1;
}

void bind_operands(const Problem& problem, std::span<uint64_t> words) {
  const Profile& profile = problem.profile;
  uint64_t* word = words.data() + kWordsOf<Frame>;
  for (int axis = 0; axis < profile.rank; ++axis, word += kWordsOf<Axis>) {
    const auto extent = static_cast<uint64_t>(problem.extent(axis));
    if (*word == extent) continue;  // An Axis starts with its extent, and costs a division.
    const Axis divisor = axis_of(extent);
    std::memcpy(word, &divisor, sizeof(divisor));
  }
  for (size_t slot = 0; slot < profile.operands.size(); ++slot) {
    const Profile::Operand& operand = profile.operands[slot];
    const int64_t offset = problem.offset(slot);
    *word++ = operand.use == Instruction::Code::iota
                  ? offset
                  : reinterpret_cast<int64_t>(problem.buffer(slot) + offset * operand.size);
    for (int axis = 0; axis < profile.rank; ++axis) *word++ = problem.stride(slot, axis);
  }
  for (const Param scalar : problem.step.scalars) *word++ = problem.arguments[scalar];
}

void bind_unsplit(const Problem& problem, std::span<uint64_t> words) {
  bind_operands(problem, words);
  Frame frame{};
  frame.row_count = static_cast<uint64_t>(problem.row_count);
  frame.row_length = static_cast<uint64_t>(problem.row_length);
  std::memcpy(words.data(), &frame, sizeof(frame));
}

}  // namespace mlx_like::cuda
