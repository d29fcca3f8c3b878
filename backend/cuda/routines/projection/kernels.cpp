#include "backend/cuda/routines/projection/kernels.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/driver/tensor_map.h"
#include "backend/cuda/jit/replay.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda::projection {
namespace {

constexpr int kMergedWidth = 4;
constexpr int kOutboxWidth = 8;

int64_t output_elements(const Job& job) {
  int64_t count = 0;
  for (const Problem& p : job.products) count += p.m * p.n;
  return count;
}

/// Makes a WithMap of a product's parameter, if its kernel takes one.
std::span<const uint64_t> with_map(const Choice& choice, std::vector<uint64_t>& words) {
  if (const TileShape& shape = choice.kind.shape; shape.is_mapped) {
    const Parameters& p = choice.parameters;
    const TensorMap map =
        map_panels({.data = p.x, .width = p.k, .extents = {p.m, 1, 1}, .strides = {p.k, p.k, p.k}},
                   shape.height / shape.cluster);
    words.resize(round_up(words.size(), alignof(TensorMap) / sizeof(uint64_t)));
    words.insert(words.end(), std::begin(map.words), std::end(map.words));
  }
  return words;
}

}  // namespace

Kernels::Kernels(Gpu& gpu, const ProductStep& step) : gpu_(gpu), step_(step) {
  if (step.prologue) prologue_.emplace(step, *step.prologue);
  if (step.epilogue) epilogue_.emplace(step, *step.epilogue);
}

std::optional<Fit> Kernels::fit_prologue(const Choice& choice, const Arguments& arguments) const {
  if (!prologue_ || choice.kind.family != Family::strips) return {};
  return prologue_->fit_as_prologue(arguments, choice.kind.strips.threads());
}

bool Kernels::takes_prologue(const Choice& choice, const Arguments& arguments) const {
  return fit_prologue(choice, arguments).has_value();
}

size_t Kernels::scratch_bytes(const Job& job, const Choice& choice) {
  const Problem& p = job.first();
  if (choice.groups > 0)
    return choice.groups * sizeof(RowGroup) + p.batch * p.m * sizeof(int64_t) + sizeof(uint32_t);
  const uint32_t splits = choice.parameters.splits;
  return splits > 1 ? splits * output_elements(job) * sizeof(float) : 0;
}

Kernels::Key Kernels::key_of(const Job& job, const Choice& choice,
                             const Arguments& arguments) const {
  Key key{.kind = choice.kind, .prologue = fit_prologue(choice, arguments)};
  if (choice.kind.family == Family::tiles) {
    const int lines = 2 * choice.kind.shape.slabs;
    const bool is_split = choice.parameters.splits > 1;
    const int width = choice.kind.shape.has_outbox ? kOutboxWidth : lines / job.outputs();
    key.width = job.output_width(is_split ? kMergedWidth : width);
    if (is_split) key.partial_width = job.output_width(lines / job.outputs());
  }
  if (epilogue_) {
    key.epilogue = epilogue_->fit_as_epilogue(arguments, key.width);
    key.width = key.epilogue->variant.width;
  }
  return key;
}

std::vector<std::string> Kernels::sources(const Job& job, const Key& key) const {
  const Problem& p = job.first();
  Surroundings around{.out_dtype = p.out_dtype,
                      .outputs = job.outputs(),
                      .width = key.width,
                      .stores = !epilogue_ || step_.keeps_outputs};
  if (prologue_ && key.prologue) around.prologue = prologue_->prologue_text(*key.prologue);
  if (epilogue_ && key.epilogue) around.epilogue = epilogue_->epilogue_text(*key.epilogue);
  if (key.partial_width == 0) return {product_source(p.options, p.dtype, key.kind, around)};
  const Surroundings partial{.outputs = job.outputs(), .width = key.partial_width};
  return {product_source(p.options, p.dtype, key.kind, partial), merging_source(around)};
}

std::vector<std::string> Kernels::sources(const Job& job, const Choice& choice,
                                          const Arguments& arguments) const {
  std::vector<std::string> all = sources(job, key_of(job, choice, arguments));
  if (choice.groups > 0) all.push_back(grouping_source());
  return all;
}

const Kernels::Known& Kernels::find(const Job& job, const Choice& choice,
                                    const Arguments& arguments) {
  if (choice.groups > 0 && !grouping_) grouping_ = Kernel::find(gpu_, grouping_source());
  const Key key = key_of(job, choice, arguments);
  if (const auto known = std::ranges::find(known_, key, &Known::key); known != known_.end())
    return *known;

  const std::vector<std::string> texts = sources(job, key);
  known_.push_back({key, Kernel::find(gpu_, texts[0]),
                    texts.size() > 1 ? Kernel::find(gpu_, texts[1]) : nullptr});
  return known_.back();
}

void Kernels::warm(const Job& job, const Choice& choice, const Arguments& arguments) {
  find(job, choice, arguments);
}

bool Kernels::are_weights_settled(const Launch& launch) const {
  return std::ranges::all_of(step_.weights, [&](const ProductStep::Weights& weights) {
    return launch.is_settled(weights.values) &&
           (!weights.scales || launch.is_settled(*weights.scales)) &&
           (!weights.biases || launch.is_settled(*weights.biases));
  });
}

void Kernels::launch(const Job& job, const Choice& choice, const Launch& launch) {
  const Known& known = find(job, choice, launch.arguments);
  const Problem& p = job.first();
  Parameters parameters = choice.parameters;
  parameters.is_settled = are_weights_settled(launch) ? 1 : 0;
  if (choice.groups > 0) {
    parameters.groups = reinterpret_cast<RowGroup*>(launch.arguments.scratch);
    parameters.order = reinterpret_cast<int64_t*>(parameters.groups + choice.groups);
    parameters.claims = reinterpret_cast<uint32_t*>(parameters.order + p.batch * p.m);
    const int64_t threads =
        round_up(std::min<int64_t>(p.batch, kGroupingThreads), int64_t{kWarpSize});
    grouping_->launch_with(
        launch,
        {.blocks_x = checked_blocks(p.matrices), .threads_x = static_cast<uint32_t>(threads)},
        parameters);
  }
  if (!choice.fuses()) return known.product->launch_with(launch, choice.grid, parameters);
  if (known.merging) return launch_split(job, choice, known, parameters, launch);

  Grid grid = choice.grid;
  const bool has_prologue = known.key.prologue.has_value();
  if (grid.is_spread && launch.replay != nullptr)
    grid.shared_bytes = std::max(grid.shared_bytes, launch.replay->shared_bytes_to_spread());
  known.product->launch(
      launch, grid,
      with_map(choice, with_neighbours(parameters, has_prologue, epilogue_.has_value(), launch)));
}

void Kernels::launch_split(const Job& job, const Choice& choice, const Known& known,
                           Parameters parameters, const Launch& launch) {
  auto* sums = reinterpret_cast<float*>(launch.arguments.scratch);
  parameters.partial = sums;
  parameters.split_stride = output_elements(job);
  Parameters into_scratch = parameters;
  int64_t largest = 0;
  for (size_t i = 0; i < job.products.size(); ++i) {
    const int64_t size = job.products[i].m * job.products[i].n;
    into_scratch.weights[i].out = std::exchange(sums, sums + size);
    largest = std::max(largest, size);
  }
  known.product->launch(launch, choice.grid,
                        with_map(choice, with_neighbours(into_scratch, false, false, launch)));
  known.merging->launch(
      launch,
      {.blocks_x = checked_blocks(ceil_div(largest, int64_t{kMergingThreads} * known.key.width)),
       .blocks_y = static_cast<uint32_t>(job.products.size() / job.outputs()),
       .threads_x = kMergingThreads},
      with_neighbours(parameters, false, epilogue_.has_value(), launch));
}

std::vector<uint64_t>& Kernels::with_neighbours(const Parameters& parameters, bool has_prologue,
                                                bool has_epilogue, const Launch& launch) {
  words_.resize(sizeof(parameters) / sizeof(uint64_t));
  std::memcpy(words_.data(), &parameters, sizeof(parameters));
  const auto append = [&](std::optional<Neighbour>& neighbour, bool is_taken) {
    if (!neighbour || !is_taken) return words_.push_back(0);
    const std::span<const uint64_t> own = neighbour->words(launch);
    words_.insert(words_.end(), own.begin(), own.end());
  };
  append(prologue_, has_prologue);
  append(epilogue_, has_epilogue);
  return words_;
}

}  // namespace mlx_like::cuda::projection
