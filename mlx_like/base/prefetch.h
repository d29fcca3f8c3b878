#pragma once

#include <cstddef>

namespace mlx_like {

/// Starts to bring these bytes into the cache. They need not exist.
inline void prefetch(const void* first, size_t bytes) {
  constexpr size_t kCacheLine = 64;
  const auto* start = static_cast<const char*>(first);
  for (size_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
  __builtin_prefetch(start + bytes - 1);
}

template <class T>
void prefetch(const T& object) {
  prefetch(&object, sizeof(T));
}

}  // namespace mlx_like
