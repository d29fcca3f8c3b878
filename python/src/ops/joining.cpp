#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/slicing.h"
#include "mlx_like/ops/views.h"
#include "python/src/array/operands.h"
#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

using Axes = std::vector<int>;
using Arrays = std::vector<array>;
using OptionalAxis = std::optional<int>;

std::pair<int64_t, int64_t> width_from(Argument argument) {
  const auto widths = argument.as<Shape>();
  if (widths.empty() || widths.size() > 2) {
    fail(argument.op, "A width is one int or (before, after), not ", widths, ".");
  }
  return {widths.front(), widths.back()};
}

array padded(const array& a, Argument width, const std::string& mode, Argument value,
             StreamOrDevice s) {
  std::vector<std::pair<int64_t, int64_t>> widths;
  if (!is_integer_like(width.object)) {
    const nb::tuple items = items_of(width, "an int, a pair or a sequence of pairs");
    if (items.empty() || !is_integer_like(items[0])) {
      for (const nb::handle item : items) widths.push_back(width_from(width.part(item)));
      return pad(a, widths, values_for(value, a.dtype()), mode, s);
    }
  }
  widths.push_back(width_from(width));
  return pad(a, widths, values_for(value, a.dtype()), mode, s);
}

}  // namespace

void bind_joining(nb::module_& m) {
  def(m, "concatenate(arrays, axis=0, *, stream=None)",
      "Joins arrays along an axis that they have. With None they are flattened first.",
      [](const Arrays& arrays, OptionalAxis axis, StreamOrDevice s) {
        return axis ? concatenate(arrays, *axis, s) : concatenate(arrays, s);
      })
      .alias("concat");
  def(m, "stack(arrays, axis=0, *, stream=None)", "Joins arrays of one shape along a new axis.",
      [](const Arrays& arrays, OptionalAxis axis, StreamOrDevice s) {
        return stack(arrays, axis.value_or(0), s);
      });
  def(m, "split(a, /, indices_or_sections: int | Sequence[int], axis=0, *, stream=None)",
      "Cuts an axis into this many equal sections, or before each of these indices.",
      [](const array& a, Argument cuts, int axis, StreamOrDevice s) {
        return is_integer_like(cuts.object) ? split(a, cuts.as<int64_t>(), axis, s)
                                            : split(a, cuts.as<Shape>(), axis, s);
      })
      .method();
  def(m, "unstack(x, /, *, axis=0, stream=None) -> tuple[array, ...]",
      "One array for each position on the axis, without that axis.",
      [](const array& a, int axis, StreamOrDevice s) {
        return nb::tuple(to_python(unstack(a, axis, s)));
      });
  def(m, "repeat(array, repeats, axis=None, *, stream=None)",
      "Repeats each element along an axis. With None the array is flattened first.",
      [](const array& a, int64_t repeats, OptionalAxis axis, StreamOrDevice s) {
        return axis ? repeat(a, repeats, *axis, s) : repeat(a, repeats, s);
      });
  def(m, "tile(a, reps, /, *, stream=None)",
      "Repeats the whole array. `reps` lines up with the last axes.", tile);
  def(m,
      "pad(a, pad_width: int | Sequence[int] | Sequence[Sequence[int]], mode='constant', "
      "constant_values=0, *, stream=None)",
      "Adds (before, after) elements to each axis. One int or one pair serves all axes.\n\n"
      "The mode is 'constant', 'edge', 'reflect' (a mirror on the edge element) or 'symmetric'\n"
      "(a mirror just beyond it).",
      padded);
  def(m, "roll(a, /, shift, axis=None, *, stream=None)",
      "Moves elements towards the end, and those that fall off to the front.\n\n"
      "Without an axis they move in row-major order.",
      [](const array& a, const Shape& shifts, const std::optional<Axes>& axes, StreamOrDevice s) {
        if (axes) return roll(a, shifts, *axes, s);
        return reshape(roll(flatten(a, s), shifts, Axes(shifts.size(), 0), s), a.shape(), s);
      });
}

}  // namespace mlx_like::python
