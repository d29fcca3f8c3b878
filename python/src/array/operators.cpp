#include "python/src/array/operators.h"

#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/products.h"
#include "python/src/array/operands.h"
#include "python/src/binding/array_object.h"
#include "python/src/runtime/streams.h"

namespace mlx_like::python {
namespace {

struct Operator {
  const char* name;
  array (*op)(const array&, const array&, StreamOrDevice);
};

array divide_in_place(const array& a, const array& b, StreamOrDevice s) {
  if (!is_inexact(a.dtype())) {
    fail("divide", "`/=` would turn an array of ", a.dtype(),
         " into floats. Use `x = x / y` or `//=`.");
  }
  return divide(a, b, s);
}

constexpr Operator kAdd{"add", add};
constexpr Operator kSubtract{"subtract", subtract};
constexpr Operator kMultiply{"multiply", multiply};
constexpr Operator kDivide{"divide", divide};
constexpr Operator kDivideInPlace{"divide", divide_in_place};
constexpr Operator kFloorDivide{"floor_divide", floor_divide};
constexpr Operator kRemainder{"remainder", remainder};
constexpr Operator kPower{"power", power};
constexpr Operator kMatmul{"matmul", matmul};
constexpr Operator kAnd{"bitwise_and", bitwise_and};
constexpr Operator kOr{"bitwise_or", bitwise_or};
constexpr Operator kXor{"bitwise_xor", bitwise_xor};
constexpr Operator kLeftShift{"left_shift", left_shift};
constexpr Operator kRightShift{"right_shift", right_shift};
/// In the order of Py_LT to Py_GE.
constexpr Operator kComparisons[] = {{"less", less},       {"less_equal", less_equal},
                                     {"equal", equal},     {"not_equal", not_equal},
                                     {"greater", greater}, {"greater_equal", greater_equal}};

/// One of the two is an array. Empty if the other is no operand, so that its own type gets a turn.
std::optional<array> apply(const Operator& applied, PyObject* a, PyObject* b) {
  const StreamOrDevice s = current_stream();
  const bool is_left = Py_IS_TYPE(a, array_type) || (!Py_IS_TYPE(b, array_type) && is_array(a));
  const Argument other{is_left ? b : a, applied.name, "other"};
  if (Py_IS_TYPE(other.object, array_type)) return applied.op(value_of(a), value_of(b), s);

  // Python's fallbacks would compare a list by identity, or repeat it.
  if (!is_operand(other.object) && !is_list_or_tuple(other.object)) return std::nullopt;
  const array operand = operand_beside(other, as_object(is_left ? a : b)->value.dtype());
  return is_left ? applied.op(value_of(a), operand, s) : applied.op(operand, value_of(b), s);
}

PyObject* to_new_array(const Operator& applied, PyObject* a, PyObject* b) {
  return guarded([&] {
    std::optional<array> result = apply(applied, a, b);
    return result ? wrap(std::move(*result)).release().ptr() : Py_NewRef(Py_NotImplemented);
  });
}

PyObject* to_same_array(const Operator& applied, PyObject* self, PyObject* other) {
  return guarded([&] {
    std::optional<array> result = apply(applied, self, other);
    if (!result) return Py_NewRef(Py_NotImplemented);
    rebind(self, std::move(*result));
    return Py_NewRef(self);
  });
}

template <const Operator& kOperator>
PyObject* binary(PyObject* a, PyObject* b) {
  return to_new_array(kOperator, a, b);
}

template <const Operator& kOperator>
PyObject* in_place(PyObject* self, PyObject* other) {
  return to_same_array(kOperator, self, other);
}

template <binaryfunc kSlot>
PyObject* without_modulus(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? kSlot(a, b) : Py_NewRef(Py_NotImplemented);
}

template <array (*kOp)(const array&, StreamOrDevice)>
PyObject* unary(PyObject* self) {
  return guarded([&] {
    const StreamOrDevice s = current_stream();
    return wrap(kOp(value_of(self), s)).release().ptr();
  });
}

PyObject* compare(PyObject* self, PyObject* other, int relation) {
  return to_new_array(kComparisons[relation], self, other);
}

}  // namespace

Slots operator_slots() {
  // clang-format off
  return {
      slot(Py_nb_add,                     binary<kAdd>),
      slot(Py_nb_subtract,                binary<kSubtract>),
      slot(Py_nb_multiply,                binary<kMultiply>),
      slot(Py_nb_true_divide,             binary<kDivide>),
      slot(Py_nb_floor_divide,            binary<kFloorDivide>),
      slot(Py_nb_remainder,               binary<kRemainder>),
      slot(Py_nb_power,                   without_modulus<binary<kPower>>),
      slot(Py_nb_matrix_multiply,         binary<kMatmul>),
      slot(Py_nb_and,                     binary<kAnd>),
      slot(Py_nb_or,                      binary<kOr>),
      slot(Py_nb_xor,                     binary<kXor>),
      slot(Py_nb_lshift,                  binary<kLeftShift>),
      slot(Py_nb_rshift,                  binary<kRightShift>),
      slot(Py_nb_inplace_add,             in_place<kAdd>),
      slot(Py_nb_inplace_subtract,        in_place<kSubtract>),
      slot(Py_nb_inplace_multiply,        in_place<kMultiply>),
      slot(Py_nb_inplace_true_divide,     in_place<kDivideInPlace>),
      slot(Py_nb_inplace_floor_divide,    in_place<kFloorDivide>),
      slot(Py_nb_inplace_remainder,       in_place<kRemainder>),
      slot(Py_nb_inplace_power,           without_modulus<in_place<kPower>>),
      slot(Py_nb_inplace_matrix_multiply, in_place<kMatmul>),
      slot(Py_nb_inplace_and,             in_place<kAnd>),
      slot(Py_nb_inplace_or,              in_place<kOr>),
      slot(Py_nb_inplace_xor,             in_place<kXor>),
      slot(Py_nb_inplace_lshift,          in_place<kLeftShift>),
      slot(Py_nb_inplace_rshift,          in_place<kRightShift>),
      slot(Py_nb_negative,                unary<negative>),
      slot(Py_nb_positive,                unary<positive>),
      slot(Py_nb_absolute,                unary<abs>),
      slot(Py_nb_invert,                  unary<bitwise_invert>),
      slot(Py_tp_richcompare,             compare),
  };
  // clang-format on
}

}  // namespace mlx_like::python
