#pragma once

#include <catch2/catch.hpp>
#include <cstddef>

#include "mlx_like/runtime/backend.h"

namespace mlx_like::cuda {

inline constexpr Place kDevice{Place::Kind::device};
inline constexpr Place kPinned{Place::Kind::pinned};

inline Backend& backend() { return *mlx_like_open_backend(); }

/// The plugin's memory, until the scope ends. Freeing it waits for every parked stream.
class Memory {
 public:
  Memory(Place place, size_t bytes)
      : place_(place), bytes_(bytes), data_(backend().allocate(place, bytes)) {
    REQUIRE(data_ != nullptr);
  }
  ~Memory() { backend().free(place_, data_, bytes_); }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_);
  }
  size_t bytes() const { return bytes_; }

 private:
  Place place_;
  size_t bytes_;
  void* data_;
};

}  // namespace mlx_like::cuda
