#include "mlx_like/ops/unique.h"

#include <algorithm>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/scans.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

struct Distinct {
  array values, index, inverse, counts;
};

Distinct of_nothing(const array& a, int64_t size, const std::optional<array>& fill, Stream s) {
  if (size > 0 && !fill) fail("unique", "An empty array needs a fill_value, or a size of 0.");
  return {full({size}, fill.value_or(array(0)), a.dtype(), s), zeros({size}, uint32, s),
          zeros(a.shape(), uint32, s), zeros({size}, int32, s)};
}

/// Equal elements form a run of the sorted array.
Distinct of_runs(const array& a, int64_t size, const std::optional<array>& fill, Stream s) {
  const auto word = [](int64_t value) { return nodes::literal(value, uint32); };
  const array flat = flatten(a, s);
  const int64_t count = flat.size();
  const array order = argsort(flat, s);
  const array sorted = take(flat, order, s);
  const array steps = not_equal(nodes::slice_axis(sorted, 0, 1, count, s),
                                nodes::slice_axis(sorted, 0, 0, count - 1, s), s);
  const array runs =
      cumsum(concatenate({zeros({1}, uint32, s), astype(steps, uint32, s)}, s), 0, false, true, s);

  const array numbers = nodes::iota(size, uint32, s);
  const array starts = searchsorted(runs, numbers, "left", s);
  const array counts = subtract(searchsorted(runs, numbers, "right", s), starts, s);
  const array exists = greater(counts, word(0), s);
  const array index = take(order, where(exists, starts, word(0), s), s);
  const array values = take(flat, index, s);
  const array places = minimum(runs, word(std::max<int64_t>(size - 1, 0)), s);
  return {fill ? where(exists, values, *fill, s) : values, index,
          reshape(scatter(zeros({count}, uint32, s), {order}, places, {0}, s), a.shape(), s),
          astype(counts, int32, s)};
}

}  // namespace

std::vector<array> unique(const array& a, int64_t size, bool return_index, bool return_inverse,
                          bool return_counts, const std::optional<array>& fill_value,
                          StreamOrDevice s) {
  const Stream stream = to_stream(s);
  if (size < 0 || size > UINT32_MAX) {
    fail("unique", "The size is ", size, ", but must be from 0 to 2^32 - 1.");
  }
  std::optional<array> fill;
  if (fill_value) {
    if (fill_value->size() != 1) {
      fail("unique", "The fill_value has shape ", fill_value->shape(), ", but needs one element.");
    }
    fill = astype(squeeze(*fill_value, stream), a.dtype(), stream);
  }
  const Distinct found = (a.size() == 0 ? of_nothing : of_runs)(a, size, fill, stream);
  std::vector<array> results{found.values};
  if (return_index) results.push_back(found.index);
  if (return_inverse) results.push_back(found.inverse);
  if (return_counts) results.push_back(found.counts);
  return results;
}

}  // namespace mlx_like
