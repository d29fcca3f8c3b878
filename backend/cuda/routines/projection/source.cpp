#include "backend/cuda/routines/projection/source.h"

#include "backend/cuda/jit/format_text.h"
#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda::projection {
namespace {

KernelText plain_text(const char* header, std::string bounds, std::string body) {
  return {.header = concat("projection/", header),
          .bounds = std::move(bounds),
          .parameters = "projection::Parameters",
          .body = std::move(body)};
}

/// It declares Prologue, Epilogue and Ending.
KernelText surrounded_text(const char* header, std::string bounds, const Surroundings& around) {
  const auto declared = [](const char* name, const std::string& text) {
    return text.empty() ? concat("using ", name, " = projection::Nothing;\n") : text;
  };
  return {.header = header,
          .declarations =
              concat("using projection::warm_operand;\n", declared("Prologue", around.prologue),
                     declared("Epilogue", around.epilogue), "using Ending = projection::Ending<",
                     type_of(around.out_dtype), ", Epilogue, ", around.outputs, ", ", around.width,
                     ", ", around.stores, ">;\n"),
          .bounds = std::move(bounds),
          .parameters = "projection::WithNeighbours<Prologue, Epilogue>",
          .body = "  product.run(p);\n"};
}

KernelText strips_text(const std::string& format, bool is_gathered, const Kind& kind,
                       const Surroundings& around) {
  const StripShape& shape = kind.strips;
  KernelText text = surrounded_text("projection/strips.cuh",
                                    concat(shape.threads(), ", ", kind.resident), around);
  const std::string sums =
      kind.code_rows > 0 ? concat("CodeSums<", format, ", ", shape.steps, ", ", kind.code_rows, ">")
                         : concat("WeightSums<", format, ", ", shape.steps, ">");
  text.early =
      concat("  projection::Strips<", format, ", projection::", sums,
             ", Prologue, Ending, projection::StripShape{", shape.teams, ", ", shape.warps, ", ",
             shape.steps, ", ", shape.depth, ", ", shape.is_ragged, ", ", shape.grain, ", ",
             shape.copies_x, ", ", shape.keeps_unit, "}, ", is_gathered, "> product(p, order);\n",
             "  const auto prologue = Prologue::start(p.prologue, order);\n");
  text.body = "  product.run(p, prologue);\n";
  text.holds_next_back = true;
  return text;
}

std::string text_of(const TileShape& shape) {
  const TileWeights& w = shape.weights;
  return concat("projection::TileShape{", shape.warps, ", ", shape.slabs, ", ", shape.height, ", ",
                shape.depth, ", ", shape.stages, ", {", w.bits, ", ", w.group_size, ", ",
                w.scale_arrays, ", ", w.along_k, ", ", w.scale_run, "}, ", shape.is_mapped, ", ",
                shape.cluster, ", ", shape.has_outbox, "}");
}

KernelText tiles_text(const std::string& format, bool is_gathered, const Kind& kind,
                      const Surroundings& around) {
  const TileShape& shape = kind.shape;
  KernelText text =
      surrounded_text(kind.uses_warpgroups ? "hopper/tiles.cuh" : "projection/tiles.cuh",
                      concat(kind.tile_threads(), ", ", kind.resident), around);
  text.declarations += concat("using TileLayout = projection::TileLayout<", format, ", ",
                              around.outputs, ", ", text_of(shape), ", ", is_gathered, ">;\n");
  if (kind.uses_warpgroups) {
    text.early = concat("  projection::HopperTiles<TileLayout, Ending, ", kind.resident,
                        ">::run(p, order);\n");
    text.body = {};
    if (shape.is_mapped) text.parameters = concat("projection::WithMap<", text.parameters, ">");
    if (shape.cluster > 1) text.attributes = concat("__cluster_dims__(", shape.cluster, ", 1, 1)");
  } else {
    text.early = "  projection::Tiles<TileLayout, Ending> product(p, order);\n";
  }
  return text;
}

}  // namespace

std::string product_source(const Options& options, Dtype dtype, const Kind& kind,
                           const Surroundings& around) {
  const std::string format = format_type(options.format, dtype);
  const bool is_gathered = options.selection == Selection::gathered;
  switch (kind.family) {
    case Family::strips:
      return strips_text(format, is_gathered, kind, around).source();
    case Family::tiles:
      return tiles_text(format, is_gathered, kind, around).source();
    case Family::dots:
      return plain_text("dots.cuh", concat(kDotThreads),
                        concat("  projection::dots<", format, ">(p);\n"))
          .source();
    default:
      return plain_text("any_layout.cuh", concat(kAnyThreads, is_half(dtype) ? ", 3" : ""),
                        concat("  projection::AnyLayout<", format, ", ", type_of(around.out_dtype),
                               ", ", kind.along_k, ", ", options.selection == Selection::segments,
                               ">::run(p);\n"))
          .source();
  }
}

std::string merging_source(const Surroundings& around) {
  KernelText text = surrounded_text("projection/merging.cuh", concat(kMergingThreads), around);
  text.body = "  projection::merge<Ending>(p);\n";
  return text.source();
}

std::string grouping_source() {
  return plain_text("grouping.cuh", concat(kGroupingThreads), "  projection::group_rows(p);\n")
      .source();
}

std::string unpacking_source(WeightFormat format, Dtype dtype) {
  KernelText text =
      plain_text("weights.cuh", concat(kUnpackingThreads),
                 concat("  projection::unpack<", format_type(format, dtype), ">(p);\n"));
  text.parameters = "projection::UnpackingParameters";
  return text.source();
}

}  // namespace mlx_like::cuda::projection
