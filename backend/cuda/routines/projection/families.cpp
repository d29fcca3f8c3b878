#include "backend/cuda/routines/projection/families.h"

#include <algorithm>
#include <array>
#include <optional>

#include "backend/cuda/routines/projection/strip_shapes.h"
#include "backend/cuda/routines/projection/tiling.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr int64_t kMaxBlocksY = 65535;
/// So few products leave multiprocessors idle if they share tiles.
constexpr int64_t kFewProducts = 32;

/// Whether few products share a matrix, so that each may as well read its own.
bool has_few_products(const Problem& p, int64_t most) {
  return p.batch <= std::clamp(most, kFewProducts, kMaxBlocksY);
}

bool is_shared_and_packed(const Options& options) {
  return options.selection == Selection::shared && !options.format.is_dense();
}

bool can_unpack(const Options& options) {
  return is_shared_and_packed(options) && (options.has_many_rows || !options.along_k);
}

std::optional<Choice> matmul(const Job& job, const Machine& /*machine*/) {
  if (job.first().options.selection != Selection::strided) return {};
  return Choice{.kind = {Family::matmul}};
}

/// With enough rows it pays to unpack the weights once, for a product that does nothing else.
std::optional<Choice> library(const Job& job, const Machine& machine) {
  if (!can_unpack(job.first().options) || (can_tile(job) && are_tiles_faster(job, machine)))
    return {};
  return Choice{.kind = {Family::library}};
}

std::optional<Choice> strips(const Job& job, const Machine& machine) {
  const Problem& p = job.first();
  if (!is_half(p.dtype) || !job.has_whole_lines || p.m > kStripRows ||
      !has_few_products(p, p.matrices)) {
    return {};
  }
  // Each strip reads all of x. Tiles do not, and are faster once they need not share out k.
  if (!p.options.format.is_dense() && p.m > 2 && !job.is_gathered() && can_tile(job) &&
      job.blocks_of(kLeastTileLines) >= int64_t{2} * machine.multiprocessors) {
    return {};
  }
  return choose_strips(job, machine);
}

std::optional<Choice> tiles(const Job& job, const Machine& machine) {
  if (!can_tile(job) || job.reduced_products > 0) return {};
  return choose_tiles(job, machine);
}

std::optional<Choice> dots(const Job& job, const Machine& /*machine*/) {
  const Problem& p = job.first();
  if (is_half(p.dtype) || !job.has_whole_lines || p.m > ProductStep::kFewRows ||
      !has_few_products(p, 2 * p.matrices)) {
    return {};
  }
  return Choice{.kind = {Family::dots},
                .grid = {.blocks_x = checked_blocks(ceil_div(p.n, kDotSide)),
                         .blocks_y = static_cast<uint32_t>(ceil_div(p.m, kDotSide)),
                         .blocks_z = static_cast<uint32_t>(p.batch),
                         .threads_x = kDotThreads},
                .parameters = job.parameters(kDotSide)};
}

Choice any_layout(const Job& job) {
  const Problem& p = job.first();
  const RowTiles rows(job, kAnyRows);
  Choice choice{
      .kind = {.family = Family::any_layout,
               .along_k = p.options.format.is_dense() ? p.k_stride == 1 : p.options.along_k},
      .grid = {.blocks_x = checked_blocks(rows.count * ceil_div(p.n, kAnyColumns)),
               .threads_x = kAnyThreads},
      .parameters = job.parameters(kAnyColumns),
      .groups = rows.are_grouped ? rows.count : 0};
  choice.parameters.group_height = kAnyRows;
  return choice;
}

/// In the order of preference. What none of them accepts goes to any_layout.
constexpr std::array kFamilies = {matmul, library, strips, tiles, dots};

}  // namespace

bool may_call_library(const Options& options) {
  return options.selection == Selection::strided || can_unpack(options);
}

std::vector<Job> jobs_of_other_sizes(const Job& job) {
  // With more rows of one dense matrix, the planner makes the product strided.
  const bool is_plain = !job.is_gathered() && job.first().options.format.is_dense();
  const int64_t many = job.is_gathered() ? 1024 : 8192;
  const int64_t most = is_plain ? ProductStep::kFewRows : many;
  std::vector<Job> jobs;
  for (int64_t rows = 8; rows <= most; rows += rows < 128 ? 8 : rows < 512 ? 32 : 128) {
    for (Problem& p : jobs.emplace_back(job).products) {
      if (job.is_gathered()) {
        // Tiles are sized for three times a matrix's even share.
        p.batch = std::max<int64_t>(rows * p.matrices / (3 * p.m), 1);
      } else {
        p.m = rows;
        p.options.has_many_rows = rows > ProductStep::kFewRows;
      }
    }
  }
  return jobs;
}

Choice choose(const Job& job, const Machine& machine) {
  for (const auto& family : kFamilies) {
    if (std::optional<Choice> choice = family(job, machine)) return *choice;
  }
  return any_layout(job);
}

}  // namespace mlx_like::cuda::projection
