#include "mlx_like/ops/nodes/shapeless.h"

#include <algorithm>
#include <utility>

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/nodes/nodes.h"

namespace mlx_like::nodes {
namespace {

/// Null unless the newest recording is shapeless.
thread_local const ShapelessScope* innermost = nullptr;

constexpr size_t kAttributesBeforeExtents = 4;

}  // namespace

ShapelessScope::ShapelessScope(bool is_shapeless, Shape suspects)
    : suspects_(std::move(suspects)),
      trace_(claiming_trace()),
      outer_(std::exchange(innermost, is_shapeless ? this : nullptr)) {}

ShapelessScope::~ShapelessScope() { innermost = outer_; }

bool ShapelessScope::is_active() { return innermost != nullptr; }

bool ShapelessScope::trusts(int64_t number) {
  return is_active() && std::ranges::count(innermost->suspects_, number) == 0;
}

void ShapelessScope::note_read_of(const array& a) {
  if (a.ndim() == 0) return;
  // An inner function may have captured the array from an outer one.
  for (const ShapelessScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (!scope->suspects_.empty() && a.node()->trace >= scope->trace_) return note_use_of_extents();
  }
}

Regrouping Regrouping::of_all(const Shape& input, const Shape& extents) {
  const auto rank = std::ssize(input);
  const auto size = std::ssize(extents);
  const int64_t leading = std::ranges::mismatch(input, extents).in1 - input.begin();
  int64_t trailing = 0;
  while (leading + trailing < std::min(rank, size) &&
         input[rank - 1 - trailing] == extents[size - 1 - trailing]) {
    ++trailing;
  }
  return {0, rank, extents, leading, trailing};
}

std::optional<Regrouping> Regrouping::of(const Integers& attributes) {
  if (attributes.empty()) return std::nullopt;
  return Regrouping{attributes[0], attributes[1],
                    Shape(attributes.begin() + kAttributesBeforeExtents, attributes.end()),
                    attributes[2], attributes[3]};
}

Integers Regrouping::attributes() const {
  if (!ShapelessScope::is_active() || !std::ranges::all_of(extents, ShapelessScope::trusts))
    return {};
  Integers all{first, count, leading, trailing};
  all.append(extents.begin(), extents.end());
  return all;
}

Shape Regrouping::shape_for(std::string_view op, const Shape& input) const {
  const Shape group(input.begin() + first, input.begin() + first + count);
  if (!std::equal(group.begin(), group.begin() + leading, extents.begin()) ||
      !std::equal(group.end() - trailing, group.end(), extents.end() - trailing)) {
    fail(op, "Shape ", input, " cannot become ", extents,
         ", which repeats extents of the example that was recorded. Use flatten and unflatten, "
         "which name only the axes that change.");
  }
  Shape resolved = extents;
  if (!resolve_extents(op, resolved, element_count(group)))
    fail(op, "Extents ", group, " of shape ", input, " cannot become ", extents, ".");
  Shape shape(input.begin(), input.begin() + first);
  shape.append(resolved.begin(), resolved.end());
  shape.append(input.begin() + first + count, input.end());
  check_shape(op, shape);
  return shape;
}

bool resolve_extents(std::string_view op, Shape& shape, int64_t count) {
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) {
    check_shape(op, shape);
    return element_count(shape) == count;
  }
  if (std::any_of(shape.begin(), shape.end(),
                  [&](const int64_t& extent) { return extent < 0 && &extent != unknown; })) {
    fail(op, "Shape ", shape, " may have a single -1, and no other negative extent.");
  }
  *unknown = 1;
  check_shape(op, shape);
  const int64_t known = element_count(shape);
  const bool divides = known != 0 && count % known == 0;
  *unknown = divides ? count / known : -1;
  return divides;
}

array section(const array& a, int axis, int64_t number, int64_t count, StreamOrDevice s) {
  const int64_t length = a.shape()[axis] / count;
  array part = slice_axis(a, axis, number * length, (number + 1) * length, s);
  // Nobody else has seen a new node yet.
  if (length != a.shape()[axis] && ShapelessScope::trusts(count))
    part.node()->attributes = {axis, number, count};
  return part;
}

}  // namespace mlx_like::nodes
