#include "backend/cuda/routines/projection/neighbour.h"

#include <bit>
#include <cstring>

#include "backend/cuda/jit/binding.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/kernels/projection/parameters.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr int kWidestVector = 8;
/// In all. A block of strips has few registers to spare.
constexpr int64_t kMaxHeldVectors = 1024;

}  // namespace

Neighbour::Neighbour(const ProductStep& step, const FusedStep& own)
    : step_(step), own_(own), profile_(*own.program), words_(word_count(*own.program)) {}

std::optional<Fit> Neighbour::fit_as_prologue(const Arguments& arguments, int threads) const {
  const cuda::Problem problem(profile_, own_, arguments);
  if (problem.row_count > threads) return {};
  const int members = std::min(
      threads & -threads,
      static_cast<int>(std::bit_floor(static_cast<uint64_t>(threads / problem.row_count))));
  // The more threads take part, the less each has to do while the product waits.
  const auto share = std::bit_ceil(static_cast<uint64_t>(ceil_div(problem.row_length, members)));
  Variant variant =
      embedded_variant(problem, static_cast<int>(std::min<uint64_t>(share, kWidestVector)));
  const int64_t vectors = ceil_div(problem.row_length, int64_t{members} * variant.width);
  if (vectors * threads > kMaxHeldVectors) return {};
  variant.unroll = static_cast<int>(vectors);
  return Fit{variant, members};
}

Fit Neighbour::fit_as_epilogue(const Arguments& arguments, int width) const {
  const cuda::Problem problem(profile_, own_, arguments);
  const auto row = static_cast<uint64_t>(std::max<int64_t>(problem.row_length, 2));
  return {embedded_variant(problem, width),
          profile_.reduces() ? static_cast<int>(std::bit_ceil(row)) : 1};
}

std::string Neighbour::prologue_text(const Fit& fit) const {
  const uint32_t x = step_.x.buffer;
  Embedding embedding{.loads = std::vector<std::string>(own_.operands.size()),
                      .stores = {},
                      .starts_with_weights = true};
  for (const Access& operand : own_.operands) {
    std::vector<std::string>& destinations = embedding.stores.emplace_back();
    if (operand.buffer == x) destinations.emplace_back("x");
    if (operand.buffer != x || step_.keeps_x) destinations.emplace_back("projection::once()");
  }
  const EmbeddedSource source = embedded_source(*own_.program, profile_, fit.variant, embedding);
  // clang-format off
  return concat(
      "struct Prologue {\n"
      "struct Variant {\n", source.variant, "  static constexpr int kMembers = ", fit.members, ";\n};\n"
      "static __forceinline__ auto start(const Variant::Parameters& p, Order order) {\n"
      "  const auto team = projection::BlockTeam<Variant>::of_prologue(p);\n"
      "  const auto at = team.tile();\n"
      "  const auto row = team.row();\n"
      "  if (p.frame.is_settled == 0) await_earlier(order);\n", source.loads,
      "  return [=](projection::InCopy x) __attribute__((always_inline)) {\n", source.body, "  };\n}\n};\n");
  // clang-format on
}

std::string Neighbour::epilogue_text(const Fit& fit) const {
  Embedding embedding;
  for (const Access& operand : own_.operands) {
    embedding.loads.emplace_back(operand.buffer == step_.weights.front().out.buffer  ? "first"
                                 : operand.buffer == step_.weights.back().out.buffer ? "second"
                                                                                     : "");
    embedding.stores.push_back({"InPlace{}"});
  }
  const EmbeddedSource source = embedded_source(*own_.program, profile_, fit.variant, embedding);
  const char* const start = profile_.reduces()
                                ? "start(const projection::BlockTeam<Variant>& team) {\n"
                                  "  const auto at = team.tile();\n"
                                  "  const auto row = team.row();\n"
                                : "start(const auto& at) {\n";
  // clang-format off
  return concat(
      "struct Epilogue {\n"
      "struct Variant {\n", source.variant, "  static constexpr int kMembers = ", fit.members, ";\n};\n"
      "static __forceinline__ void warm(const auto& at) {\n", source.warming, "}\n"
      "static __forceinline__ auto ", start, source.loads,
      "  return [=](const auto& first, const auto& second) __attribute__((always_inline)) {\n", source.body, "  };\n}\n};\n");
  // clang-format on
}

std::span<const uint64_t> Neighbour::words(const Launch& launch) {
  const cuda::Problem problem(profile_, own_, launch.arguments);
  bind_operands(problem, words_);
  Frame frame{};
  frame.row_count = static_cast<uint64_t>(problem.row_count);
  frame.row_length = static_cast<uint64_t>(problem.row_length);
  frame.is_settled = 1;
  for (size_t slot = 0; slot < own_.operands.size(); ++slot) {
    if (profile_.operands[slot].is_late && !launch.is_settled(own_.operands[slot]))
      frame.is_settled = 0;
  }
  std::memcpy(words_.data(), &frame, sizeof(frame));
  return words_;
}

}  // namespace mlx_like::cuda::projection
