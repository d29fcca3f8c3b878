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
/// By one lane of each warp, in all. A block of strips has few registers to spare.
constexpr int64_t kMaxHeldVectors = 32;

}  // namespace

Neighbour::Neighbour(const ProductStep& step, const FusedStep& own)
    : step_(step), own_(own), profile_(*own.program), words_(word_count(*own.program)) {}

std::optional<Fit> Neighbour::fit_as_prologue(const Arguments& arguments, int warps) const {
  const cuda::Problem problem(profile_, own_, arguments);
  if (problem.row_count > warps) return {};
  const auto members =
      warps * kWarpSize / static_cast<int>(std::bit_ceil(static_cast<uint64_t>(problem.row_count)));
  // The more threads take part, the less each has to do while the product waits.
  const auto share = std::bit_ceil(static_cast<uint64_t>(ceil_div(problem.row_length, members)));
  Variant variant =
      embedded_variant(problem, static_cast<int>(std::min<uint64_t>(share, kWidestVector)));
  const int64_t vectors = ceil_div(problem.row_length, int64_t{members} * variant.width);
  if (vectors * warps > kMaxHeldVectors) return {};
  variant.unroll = static_cast<int>(vectors);
  return Fit{variant, members};
}

Fit Neighbour::fit_as_epilogue(const Arguments& arguments, int width) const {
  return {embedded_variant(cuda::Problem(profile_, own_, arguments), width)};
}

std::string Neighbour::prologue_text(const Fit& fit) const {
  const uint32_t x = step_.projections[0].inputs[0].access.buffer;
  Embedding embedding{.loads = std::vector<std::string>(own_.operands.size()), .stores = {}};
  for (const Access& operand : own_.operands) {
    std::vector<std::string>& destinations = embedding.stores.emplace_back();
    if (operand.buffer == x) destinations.emplace_back("x");
    if (operand.buffer != x || step_.keeps_x) destinations.emplace_back("projection::once()");
  }
  const EmbeddedSource source = embedded_source(*own_.program, profile_, fit.variant, embedding);
  const char* const team =
      "  const projection::BlockTeam<Variant> team(p);\n"
      "  const auto at = team.tile();\n";
  // clang-format off
  return concat(
      "struct Prologue {\n"
      "struct Variant {\n", source.variant, "  static constexpr int kMembers = ", fit.members, ";\n};\n"
      "static __forceinline__ void warm(const Variant::Parameters& p) {\n", team, source.warming, "}\n"
      "static __forceinline__ void run(const Variant::Parameters& p, projection::InCopy x) {\n",
      team, "  const auto row = team.row();\n", source.body, "}\n};\n");
  // clang-format on
}

std::string Neighbour::epilogue_text(const Fit& fit) const {
  Embedding embedding;
  for (const Access& operand : own_.operands) {
    const auto is_output = [&](const RoutineStep& projection) {
      return projection.outputs[0].access.buffer == operand.buffer;
    };
    embedding.loads.emplace_back(is_output(step_.projections.front())  ? "first"
                                 : is_output(step_.projections.back()) ? "second"
                                                                       : "");
    embedding.stores.push_back({"InPlace{}"});
  }
  const EmbeddedSource source = embedded_source(*own_.program, profile_, fit.variant, embedding);
  // clang-format off
  return concat(
      "struct Epilogue {\n"
      "struct Variant {\n", source.variant, "};\n"
      "static __forceinline__ void warm(const auto& at) {\n", source.warming, "}\n"
      "static __forceinline__ void run(const auto& at, const auto& first, const auto& second) {\n",
      source.body, "}\n};\n");
  // clang-format on
}

std::span<const uint64_t> Neighbour::words(const Arguments& arguments) {
  const cuda::Problem problem(profile_, own_, arguments);
  bind_operands(problem, words_);
  Frame frame{};
  frame.row_count = static_cast<uint64_t>(problem.row_count);
  frame.row_length = static_cast<uint64_t>(problem.row_length);
  std::memcpy(words_.data(), &frame, sizeof(frame));
  return words_;
}

}  // namespace mlx_like::cuda::projection
