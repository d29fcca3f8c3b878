#include "mlx_like/io/functions/named_graph.h"

#include <algorithm>

#include "mlx_like/base/error.h"

namespace mlx_like::functions {

bool Signature::serves(const Signature& call, bool is_shapeless) const {
  const auto fits = [is_shapeless](const ValueType& recorded, const ValueType& given) {
    if (!is_shapeless) return recorded == given;
    return recorded.dtype == given.dtype && recorded.shape.size() == given.shape.size() &&
           element_count(given.shape) > 0;
  };
  return keywords == call.keywords && std::ranges::equal(inputs, call.inputs, fits);
}

std::string to_string(const ValueType& type) { return concat(type.dtype, ' ', type.shape); }

std::string to_string(const Signature& signature) {
  const size_t positional = signature.inputs.size() - signature.keywords.size();
  std::string text;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const std::string name = i < positional ? "" : concat(signature.keywords[i - positional], '=');
    text += concat(i == 0 ? "" : ", ", name, signature.inputs[i]);
  }
  return concat('[', text, ']');
}

}  // namespace mlx_like::functions
