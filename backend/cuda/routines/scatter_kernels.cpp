#include "backend/cuda/routines/scatter_kernels.h"

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

constexpr const char* kCombineNames[] = {"Replace", "scalar::Sum", "scalar::Prod", "scalar::Max",
                                         "scalar::Min"};

std::string source_of(const char* header, const char* parameters, const std::string& body) {
  return KernelText{.header = concat("scatter/", header, ".cuh"),
                    .bounds = "kScatterThreads, 4",
                    .parameters = parameters,
                    .body = concat("  ", body, "\n")}
      .source();
}

std::string call_of(const char* function, const ScatterVariant& variant) {
  return concat(function, "<", kCombineNames[static_cast<int>(variant.combine)], ", ",
                type_of(variant.dtype), ", ", variant.columns, ", ", type_of(variant.row_dtype),
                ">(p);");
}

}  // namespace

std::string narrow_rows_source() {
  return source_of("narrow", "NarrowParameters", "narrow_rows(p);");
}

std::string add_up_source(const ScatterVariant& variant) {
  return source_of("scatter", "ScatterParameters", call_of("add_up", variant));
}

std::string scatter_source(const ScatterVariant& variant) {
  return source_of("scatter", "ScatterParameters",
                   call_of("scatter", variant) + "\n  raise_signal(p.signal);");
}

std::string claim_rows_source() { return source_of("owners", "OwnerParameters", "claim_rows(p);"); }

std::string assign_owned_source(const ScatterVariant& variant) {
  return source_of("owners", "OwnerParameters",
                   concat("assign_owned<", type_of(variant.dtype), ", ", variant.columns, ">(p);"));
}

}  // namespace mlx_like::cuda
