#include "mlx_like/base/error.h"

#include <array>
#include <charconv>

namespace mlx_like {

std::string number_to_string(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace mlx_like
