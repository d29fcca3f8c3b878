// Binds a C++ function under a Python signature:
//
//   def(m, "swapaxes(a, /, axis1, axis2, *, stream=None)", "Exchanges two axes.", swapaxes);
//
// That one line gives the argument matching, the defaults, `inspect.signature` and the stub. A
// parameter's annotation comes from its C++ type unless the line has one. There are no overloads,
// so a call tries nothing twice, and a wrong type is reported by op and by parameter.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "python/src/binding/argument.h"
#include "python/src/binding/array_object.h"

namespace mlx_like::python {

inline nb::object to_python(array value) { return wrap(std::move(value)); }
nb::object to_python(std::vector<array> values);
template <class T>
nb::object to_python(T value) {
  return nb::cast(std::move(value));
}

/// A C++ function with its type erased.
struct Callee {
  void (*function)();
  nb::object (*invoke)(void (*function)(), const Argument* arguments);
};

/// A function that has been bound, to which more names can be given.
class Definition {
 public:
  using Annotation = std::string (*)();

  Definition(nb::handle scope, std::string_view signature, std::string_view doc, Callee callee,
             std::initializer_list<Annotation> parameters, const char* result);

  Definition& alias(const char* name);
  /// Also makes it a method of `array`, with its first parameter as `self`.
  Definition& method();

 private:
  nb::handle scope_;
  nb::handle function_;
};

/// The annotation of a result. Any other is written in the signature, after "->".
template <class T>
inline constexpr const char* kResultAnnotation =
    std::is_void_v<T>                       ? "None"
    : std::is_same_v<T, array>              ? "array"
    : std::is_same_v<T, std::vector<array>> ? "list[array]"
    : std::is_same_v<T, std::string>        ? "str"
    : std::is_same_v<T, bool>               ? "bool"
    : std::is_integral_v<T>                 ? "int"
                                            : "Any";

template <class Result, class... Parameters>
nb::object invoke(void (*erased)(), [[maybe_unused]] const Argument* arguments) {
  const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
  return [&]<size_t... I>(std::index_sequence<I...>) {
    if constexpr (std::is_void_v<Result>) {
      function(arguments[I].as<std::remove_cvref_t<Parameters>>()...);
      return nb::object(nb::none());
    } else {
      return to_python(function(arguments[I].as<std::remove_cvref_t<Parameters>>()...));
    }
  }
  (std::index_sequence_for<Parameters...>());
}

/// The scope is a module or a class. A `*name` parameter receives a tuple.
template <class Result, class... Parameters>
Definition def(nb::handle scope, std::string_view signature, std::string_view doc,
               Result (*function)(Parameters...)) {
  const Callee callee{reinterpret_cast<void (*)()>(function), invoke<Result, Parameters...>};
  return Definition(scope, signature, doc, callee,
                    {Parameter<std::remove_cvref_t<Parameters>>::annotation...},
                    kResultAnnotation<Result>);
}

template <class Lambda>
requires std::is_class_v<Lambda> Definition def(nb::handle scope, std::string_view signature,
                                                std::string_view doc, Lambda lambda) {
  return def(scope, signature, doc, +lambda);
}

}  // namespace mlx_like::python
