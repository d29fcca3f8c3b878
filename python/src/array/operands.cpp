#include "python/src/array/operands.h"

#include <vector>

#include "mlx_like/graph/small_parts.h"
#include "mlx_like/interop/exchange.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/views.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/foreign.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {
namespace {

bool stands_for_array(nb::handle object) { return nb::hasattr(object.type(), "__mlx_array__"); }

array array_behind(Argument argument) {
  const nb::object result = call_python(nb::getattr(argument.object, "__mlx_array__"), nb::tuple());
  if (!is_array(result)) {
    fail<TypeError>(argument.op, "`__mlx_array__` must return an array, not ", type_name_of(result),
                    ".");
  }
  return value_of(result);
}

array strong_operand(Argument argument) {
  if (is_array(argument.object)) return value_of(argument.object);
  if (stands_for_array(argument.object)) return array_behind(argument);
  if (!is_foreign_array(argument.object)) argument.reject("an array or a scalar");
  return copy_foreign_array(argument);
}

std::optional<Scalar> weak_operand(Argument argument) {
  return is_array(argument.object) ? std::nullopt : scalar_from(argument);
}

/// Reads lists and tuples that are nested evenly and hold only scalars.
class NestedScalars {
 public:
  /// False if a leaf is not a scalar.
  bool read(Argument argument, size_t depth = 0) {
    if (!is_list_or_tuple(argument.object)) {
      const std::optional<Scalar> scalar = weak_operand(argument);
      if (!scalar) return false;
      if (depth != shape_.size()) fail_as_ragged(argument, depth);
      scalars_.push_back(*scalar);
      return true;
    }
    const nb::tuple items = items_of(argument, "a sequence");
    const auto length = static_cast<int64_t>(items.size());
    if (depth == shape_.size() && scalars_.empty()) {
      shape_.push_back(length);
      check_shape(argument.op, shape_);
    }
    if (depth >= shape_.size() || shape_[depth] != length) fail_as_ragged(argument, depth);
    for (const nb::handle item : items) {
      if (!read(argument.part(item), depth + 1)) return false;
    }
    return true;
  }

  array to_array(const char* op, std::optional<Dtype> wanted) const {
    const Dtype dtype = wanted ? *wanted : default_dtype();
    return array::from_writer(shape_, dtype, [&](void* memory) {
      char* element = static_cast<char*>(memory);
      for (const Scalar& scalar : scalars_) {
        scalar.store(op, dtype, element);
        element += size_of(dtype);
      }
    });
  }

 private:
  [[noreturn]] void fail_as_ragged(Argument argument, size_t depth) const {
    fail(argument.op, "The nested sequences are ragged: the first have the shape ", shape_,
         ", but a later item differs at depth ", depth, ".");
  }

  Dtype default_dtype() const {
    if (scalars_.empty()) return float32;
    Dtype dtype = bool_;
    bool has_negative = false;
    for (const Scalar& scalar : scalars_) {
      const Dtype own = scalar.default_dtype();
      has_negative |= scalar.integer < 0;
      if (own == dtype) continue;
      const bool needs_uint64 =
          (own == uint64 || dtype == uint64) && !is_inexact(own) && !is_inexact(dtype);
      dtype = needs_uint64 ? uint64 : promote_types(dtype, own);
    }
    return dtype == uint64 && has_negative ? float32 : dtype;
  }

  Shape shape_;
  std::vector<Scalar> scalars_;
};

array construct_at_depth(Argument argument, std::optional<Dtype> dtype, int depth) {
  if (is_array(argument.object)) {
    const array value = value_of(argument.object);
    return dtype && *dtype != value.dtype() ? astype(value, *dtype, current_stream()) : value;
  }
  if (!is_list_or_tuple(argument.object)) {
    // A NumPy scalar keeps its dtype here, but np.float64 is a Python float and narrows.
    if (is_foreign_array(argument.object)) return copy_foreign_array(argument, dtype);
    const std::optional<Scalar> scalar = scalar_from(argument);
    if (!scalar && stands_for_array(argument.object)) {
      return construct_at_depth(argument.part(wrap(array_behind(argument))), dtype, depth);
    }
    if (!scalar) argument.reject("made of scalars, arrays, lists and tuples");
    const Dtype chosen = dtype.value_or(scalar->default_dtype());
    uint64_t element = 0;
    scalar->store(argument.op, chosen, &element);
    return array(make_literal(&element, chosen));
  }

  if (NestedScalars nested; nested.read(argument)) return nested.to_array(argument.op, dtype);
  if (depth == kMaxRank) fail(argument.op, "Sequences nest more than ", kMaxRank, " deep.");
  std::vector<array> rows;
  for (const nb::handle item : items_of(argument, "a sequence")) {
    rows.push_back(construct_at_depth(argument.part(item), dtype, depth + 1));
    if (rows.back().shape() != rows.front().shape()) {
      fail(argument.op, "The nested sequences are ragged: items have the shapes ",
           rows.front().shape(), " and ", rows.back().shape(), ".");
    }
  }
  return stack(rows, 0, current_stream());
}

}  // namespace

bool is_operand(nb::handle object) {
  PyObject* p = object.ptr();
  return PyFloat_CheckExact(p) || PyLong_Check(p) || is_array(p) || PyFloat_Check(p) ||
         PyComplex_Check(p) || is_foreign_array(p) || stands_for_array(p);
}

array operand_from(Argument argument) {
  const std::optional<Scalar> scalar = weak_operand(argument);
  return scalar ? scalar->to_array(argument.op, scalar->default_dtype()) : strong_operand(argument);
}

array operand_beside(Argument argument, Dtype partner) {
  // The commonest case skips the search for an array among the argument's base classes.
  const std::optional<Scalar> scalar =
      PyFloat_CheckExact(argument.object) ? scalar_from(argument) : weak_operand(argument);
  return scalar ? scalar->beside(argument.op, partner) : strong_operand(argument);
}

std::pair<array, array> operands_from(Argument a, Argument b) {
  const std::optional<Scalar> x = weak_operand(a);
  if (!x) {
    array first = strong_operand(a);
    array second = operand_beside(b, first.dtype());
    return {std::move(first), std::move(second)};
  }
  const std::optional<Scalar> y = weak_operand(b);
  if (y) return {x->to_array(a.op, x->default_dtype()), y->to_array(b.op, y->default_dtype())};
  array second = strong_operand(b);
  array first = x->beside(a.op, second.dtype());
  return {std::move(first), std::move(second)};
}

array independent_of(const array& x) {
  if (is_shared(x)) return without_gil([&] { return independent(x); });
  return is_small_part(x.node()) ? contiguous(x, /*allow_col_major=*/false, current_stream()) : x;
}

array construct_independent(Argument argument, std::optional<Dtype> dtype) {
  if (!is_array(argument.object)) return construct(argument, dtype);
  const array value = independent_of(value_of(argument.object));
  return dtype && *dtype != value.dtype() ? astype(value, *dtype, current_stream()) : value;
}

array construct(Argument argument, std::optional<Dtype> dtype) {
  array value = construct_at_depth(argument, dtype, 0);
  if (dtype || value.dtype() != float64 || !is_list_or_tuple(argument.object)) return value;
  // The Python floats beside a float64 item were rounded to float32, so they are read again.
  return construct_at_depth(argument, float64, 0);
}

array values_for(Argument argument, Dtype dtype) {
  const std::optional<Scalar> scalar = weak_operand(argument);
  return scalar ? scalar->to_array(argument.op, dtype) : construct(argument, dtype);
}

array Parameter<array>::from(Argument argument) {
  return is_array(argument.object) ? value_of(argument.object) : operand_from(argument);
}

std::vector<array> Parameter<std::vector<array>>::from(Argument argument) {
  const nb::tuple items = items_of(argument, "a sequence of arrays");
  std::vector<array> arrays;
  arrays.reserve(items.size());
  for (const nb::handle item : items) arrays.push_back(argument.part(item).as<array>());
  return arrays;
}

}  // namespace mlx_like::python
