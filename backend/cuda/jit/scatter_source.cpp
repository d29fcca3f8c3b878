#include "backend/cuda/jit/scatter_source.h"

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

constexpr const char* kCombineNames[] = {"Replace", "scalar::Sum", "scalar::Prod", "scalar::Max",
                                         "scalar::Min"};

}  // namespace

std::string sort_runs_source() {
  return KernelText{.header = "scatter/merge_sort.cuh",
                    .bounds = "kSortedRun",
                    .parameters = "SortParameters",
                    .body = "  sort_runs(p.rows, p.to, p.count);\n"}
      .source();
}

std::string merge_runs_source() {
  return KernelText{.header = "scatter/merge_sort.cuh",
                    .bounds = "kSortedRun",
                    .parameters = "MergeParameters",
                    .body = "  merge_runs(p.from, p.to, p.count, p.run);\n"}
      .source();
}

std::string scatter_source(Combine combine, Dtype dtype) {
  return KernelText{.header = "scatter/scatter.cuh",
                    .bounds = "kMaxBlockThreads, 1",
                    .parameters = "ScatterParameters",
                    .body = concat("  scatter<", kCombineNames[static_cast<int>(combine)], ", ",
                                   type_of(dtype), ">(p);\n  raise_signal(p.signal);\n")}
      .source();
}

}  // namespace mlx_like::cuda
