#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like::fuzzing {

/// What the tensors of the seed headers take.
inline constexpr size_t kDataBytes = 24;

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// Bytes in memory. It aborts, for the fuzzer to report, if a parser breaks a promise about them.
class CheckedReader final : public Reader {
 public:
  explicit CheckedReader(std::string bytes)
      : Reader("input", bytes.size()), bytes_(std::move(bytes)) {}

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    check_within(offset, bytes);
    bytes_.copy(static_cast<char*>(to), bytes, offset);
  }

  void check_tensor(uint64_t offset, const Shape& shape, Dtype dtype) const {
    check_shape("fuzz", shape);
    check_within(offset, element_count(shape) * size_of(dtype));
  }

  void check_refusal(const std::invalid_argument& refusal) const {
    if (!std::string_view(refusal.what()).starts_with("[load] '" + name())) std::abort();
  }

 private:
  void check_within(uint64_t offset, uint64_t bytes) const {
    if (offset > size() || bytes > size() - offset) std::abort();
  }

  std::string bytes_;
};

}  // namespace mlx_like::fuzzing
