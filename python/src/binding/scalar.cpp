#include "python/src/binding/scalar.h"

#include <cmath>
#include <cstring>

#include "mlx_like/ops/cast.h"

namespace mlx_like::python {
namespace {

constexpr __int128 kBeyond64Bits = __int128{1} << 64;

bool fits(__int128 value, Dtype dtype) {
  const __int128 count = __int128{1} << (8 * size_of(dtype));
  return is_signed(dtype) ? value >= -count / 2 && value < count / 2 : value >= 0 && value < count;
}

[[noreturn]] void fail_to_fit(const char* op, const Scalar& scalar, Dtype dtype) {
  fail(op, "The integer ", scalar, " does not fit in ", dtype, ". Use a wider dtype, or a float.");
}

template <class T>
void put(T value, void* element) {
  std::memcpy(element, &value, sizeof(T));
}

template <class T>
T get(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof(T));
  return value;
}

}  // namespace

Dtype Scalar::default_dtype() const {
  if (kind == Kind::boolean) return bool_;
  if (kind == Kind::real) return float32;
  if (kind == Kind::complex) return complex64;
  if (fits(integer, int32)) return int32;
  return integer < 0 || fits(integer, int64) ? int64 : uint64;
}

void Scalar::store(const char* op, Dtype dtype, void* element) const {
  if (kind == Kind::complex) {
    const complex64_t value(static_cast<float>(real), static_cast<float>(imaginary));
    convert(&value, complex64, element, dtype);
  } else if (kind != Kind::real && is_integer(dtype)) {
    if (!fits(integer, int64) && !fits(integer, uint64)) fail_to_fit(op, *this, dtype);
    const auto bits = static_cast<uint64_t>(integer);
    convert(&bits, uint64, element, dtype);
  } else if (dtype == float32) {
    put(static_cast<float>(real), element);
  } else {
    convert(&real, float64, element, dtype);
  }
}

array Scalar::to_array(const char* op, Dtype dtype) const {
  if (kind == Kind::integer && is_integer(dtype) && !fits(integer, dtype)) {
    fail_to_fit(op, *this, dtype);
  }
  uint64_t element = 0;
  store(op, dtype, &element);
  return array(make_literal(&element, dtype));
}

array Scalar::beside(const char* op, Dtype partner) const {
  if (kind == Kind::real) return weak_scalar(op, real, partner);
  if (kind == Kind::boolean) return weak_scalar(op, integer != 0, partner);
  if (kind == Kind::complex) return to_array(op, complex64);
  if (fits(integer, int64)) return weak_scalar(op, static_cast<int64_t>(integer), partner);
  if (is_floating(partner)) return weak_scalar(op, real, partner);
  return to_array(op, partner == bool_ ? default_dtype() : partner);
}

std::string to_string(const Scalar& scalar) {
  if (scalar.kind == Scalar::Kind::integer) {
    if (fits(scalar.integer, int64)) return concat(static_cast<int64_t>(scalar.integer));
    if (fits(scalar.integer, uint64)) return concat(static_cast<uint64_t>(scalar.integer));
  }
  return concat(scalar.real);
}

Scalar integer_scalar(PyObject* number) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow == 0) {
    const auto kind = PyBool_Check(number) ? Scalar::Kind::boolean : Scalar::Kind::integer;
    return {kind, value, static_cast<double>(value)};
  }
  Scalar large{Scalar::Kind::integer, PyLong_AsUnsignedLongLong(number)};
  if (PyErr_Occurred() != nullptr) large.integer = overflow * kBeyond64Bits;
  PyErr_Clear();
  large.real = PyLong_AsDouble(number);
  if (PyErr_Occurred() != nullptr) large.real = overflow * HUGE_VAL;
  PyErr_Clear();
  return large;
}

bool is_foreign_scalar(nb::handle object) {
  // Comparing names avoids importing NumPy.
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type != nullptr; type = type->tp_base) {
    if (std::string_view(type->tp_name) == "numpy.generic") return true;
  }
  return false;
}

std::optional<Scalar> scalar_from(Argument argument) {
  PyObject* object = argument.object;
  if (PyLong_Check(object)) return integer_scalar(object);
  if (PyFloat_Check(object)) return Scalar{Scalar::Kind::real, 0, PyFloat_AS_DOUBLE(object)};
  if (PyComplex_Check(object)) {
    return Scalar{Scalar::Kind::complex, 0, PyComplex_RealAsDouble(object),
                  PyComplex_ImagAsDouble(object)};
  }
  if (!is_foreign_scalar(object)) return std::nullopt;
  const nb::object item = nb::handle(object).attr("item")();
  return is_foreign_scalar(item) ? std::nullopt : scalar_from(argument.part(item));
}

nb::object element_to_python(const void* element, Dtype dtype) {
  return owned(with_element_type(dtype, [element]<class T>() {
    const T value = get<T>(element);
    if constexpr (std::is_same_v<T, bool>) {
      return PyBool_FromLong(value);
    } else if constexpr (std::is_same_v<T, complex64_t>) {
      return PyComplex_FromDoubles(value.real(), value.imag());
    } else if constexpr (std::is_unsigned_v<T>) {
      return PyLong_FromUnsignedLongLong(value);
    } else if constexpr (std::is_integral_v<T>) {
      return PyLong_FromLongLong(value);
    } else {
      return PyFloat_FromDouble(value);
    }
  }));
}

}  // namespace mlx_like::python
