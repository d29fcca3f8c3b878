#include "mlx_like/runtime/routines/scan.h"

#include <algorithm>

#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/base/scalar_scans.h"

namespace mlx_like::cpu {
namespace {

/// The fewest elements that repay a thread.
constexpr int64_t kTaskElements = 1 << 15;
/// The most columns that are scanned side by side.
constexpr int64_t kStripWidth = 256;

/// Some neighbouring columns, from the row at which the scan starts.
struct Strip {
  const std::byte* from;
  std::byte* to;
  int64_t width;
  int64_t length;
  /// In elements.
  int64_t step;
  bool inclusive;
};

/// A float that takes one term after another stops growing at 2^24 of them.
template <class Op, class T>
using Total = scalar::Choose<scalar::kIsFloating<T> && (scalar::kSame<Op, scalar::Sum> ||
                                                        scalar::kSame<Op, scalar::LogSumExp>),
                             double, scalar::Widened<T>>;

template <class Op, class T>
void scan_strip(const Strip& strip) {
  using Wide = Total<Op, T>;
  const auto* from = reinterpret_cast<const T*>(strip.from);
  auto* to = reinterpret_cast<T*>(strip.to);
  const int64_t width = strip.width;
  const int64_t length = strip.length;
  const int64_t step = strip.step;
  const int64_t lag = strip.inclusive ? 0 : step;
  const auto start = [&](int64_t at) -> Wide {
    const T first = strip.inclusive ? from[at] : Op::template identity<T>();
    to[at] = first;
    return scalar::widen(first);
  };
  const auto advance = [&](Wide& total, int64_t at) {
    total = Op::template combine<Wide>(total, scalar::widen(from[at - lag]));
    to[at] = static_cast<T>(total);
  };
  if (width == 1) {
    Wide total = start(0);
    for (int64_t i = 1; i < length; ++i) advance(total, i * step);
    return;
  }
  Wide totals[kStripWidth];
  for (int64_t j = 0; j < width; ++j) totals[j] = start(j);
  for (int64_t i = 1; i < length; ++i) {
    for (int64_t j = 0; j < width; ++j) advance(totals[j], i * step + j);
  }
}

using StripScanner = void (*)(const Strip&);

StripScanner scanner_for(Scan kind, Dtype dtype) {
  return with_element_type(dtype, [kind]<class T>() -> StripScanner {
    if constexpr (is_inexact(dtype_of<T>)) {
      if (kind == Scan::logsumexp) return scan_strip<scalar::LogSumExp, T>;
    }
    if (kind == Scan::sum) return scan_strip<scalar::Sum, T>;
    if (kind == Scan::prod) return scan_strip<scalar::Prod, T>;
    return kind == Scan::max ? scan_strip<scalar::Max, T> : scan_strip<scalar::Min, T>;
  });
}

}  // namespace

void run_scan(const RoutineRun& run) {
  const auto options = run.options<ScanOptions>();
  const ScanExtents extents(run);
  const Tensor& input = run.inputs[0];
  const StripScanner scan = scanner_for(options.kind, input.dtype);
  const int64_t inner = extents.inner;
  const int64_t strips = ceil_div(inner, kStripWidth);
  const int64_t grain = ceil_div(kTaskElements, extents.length * std::min(inner, kStripWidth));
  parallel_for(extents.outer * strips, grain, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t row = i / strips * extents.length + (options.reverse ? extents.length - 1 : 0);
      const int64_t column = i % strips * kStripWidth;
      const size_t offset = (row * inner + column) * size_of(input.dtype);
      scan({input.data + offset, run.outputs[0].data + offset,
            std::min(kStripWidth, inner - column), extents.length, options.reverse ? -inner : inner,
            options.inclusive});
    }
  });
}

}  // namespace mlx_like::cpu
