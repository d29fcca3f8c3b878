// The library's exceptions, and how their messages are made.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace mlx_like {

// Other bad arguments are a plain std::invalid_argument, which Python sees as ValueError.

/// An axis that the array does not have. In Python it is both a ValueError and an IndexError.
struct AxisError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// An index past the end of an axis.
struct IndexError : std::out_of_range {
  using std::out_of_range::out_of_range;
};

/// An allocation that did not fit, even after the pools were trimmed. Python's MemoryError.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A failure of a device, its driver or one of its libraries.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The shortest text that reads back as this value.
std::string number_to_string(double value);

/// Joins strings, numbers, and anything that has a `to_string`.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<Part, std::string_view> || std::is_same_v<Part, char>) {
      text += part;
    } else if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else if constexpr (std::is_floating_point_v<Part>) {
      text += number_to_string(part);
    } else {
      text += to_string(part);
    }
  };
  (append(parts), ...);
  return text;
}

/// Throws "[op] parts...".
template <class Error = std::invalid_argument, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op, const Parts&... parts) {
  throw Error(concat('[', op, "] ", parts...));
}

}  // namespace mlx_like
