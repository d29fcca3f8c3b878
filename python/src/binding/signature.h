#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// A function's Python signature, which matches a call's arguments to its parameters.
struct Signature {
  static constexpr size_t kMaxParameters = 16;

  struct Entry {
    /// Numbered as `inspect.Parameter` numbers them.
    enum class Kind : uint8_t { positional_only, ordinary, variadic, keyword_only };

    Kind kind;
    std::string name;
    std::string annotation;
    std::string default_text;
    nb::object interned_name;
    nb::object default_value;
  };

  /// Reads "name(a, /, b: int = 1, *, c=None) -> result". Defaults are evaluated in `globals`.
  Signature(std::string_view text, nb::handle globals);

  /// Must come before `match`, when the signature has its last form and address.
  void prepare();

  /// Fills in one Argument for each parameter, from a vectorcall. The result owns the tuple of a
  /// variadic parameter.
  nb::object match(PyObject* const* values, size_t positional, PyObject* keywords,
                   Argument* matched) const;

  /// The same as an `inspect.Signature`, without annotations.
  nb::object to_inspect() const;

  std::string name;
  std::vector<Entry> parameters;
  std::string result;

 private:
  size_t index_of_keyword(PyObject* keyword) const;

  /// What `match` reads of the parameters, side by side: a call that passes nothing, and the names
  /// of those that may be passed by name.
  std::vector<Argument> defaults_;
  std::vector<PyObject*> keywords_;
  /// Every parameter from here on has a default.
  size_t end_of_required_ = 0;
  size_t most_positional_ = 0;
  bool is_variadic_ = false;
};

/// As a stub writes it, without the `def`.
std::string to_string(const Signature& signature);

}  // namespace mlx_like::python
