// The container behind Shape and Strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>
#include <utility>

#include "mlx_like/base/small_blocks.h"

namespace mlx_like {

/// Whether copying a T's bytes, and forgetting the original, moves it.
template <class T>
inline constexpr bool kMovesAsBytes = std::is_trivially_copyable_v<T>;

/// A vector that keeps its first N elements inside itself, so shapes and nodes need no allocation.
template <class T, size_t N = 4>
class SmallVector {
 public:
  /// As in std::vector.
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  /// It is made, copied and moved as a std::vector is, but a move may relocate the elements.
  SmallVector() {}  // NOLINT(modernize-use-equals-default): `= default` zeroes the inline bytes.
  explicit SmallVector(size_t count, const T& value = T()) { resize(count, value); }
  SmallVector(std::initializer_list<T> values) { append(values.begin(), values.end()); }
  template <class Iterator, class = std::enable_if_t<!std::is_integral_v<Iterator>>>
  SmallVector(Iterator first, Iterator last) {
    append(first, last);
  }
  SmallVector(const SmallVector& other) { copy(other); }
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) {
      clear();
      copy(other);
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) {
      release();
      data_ = inline_data();
      capacity_ = N;
      take(other);
    }
    return *this;
  }

  /// As in std::vector. None checks its bounds.
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  /// As in std::vector.
  void push_back(T value) {
    if (size_ == capacity_) [[unlikely]] {
      grow(size_t{2} * capacity_);
    }
    new (static_cast<void*>(data_ + size_++)) T(std::move(value));
  }
  void pop_back() { data_[--size_].~T(); }
  void clear() {
    while (size_ > 0) pop_back();
  }

  /// Adds a range at the end, and converts each element to T.
  template <class Iterator>
  void append(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(T(*first));
  }

  /// As in std::vector.
  void resize(size_t count, const T& value = T()) {
    while (size_ > count) pop_back();
    if (count > size_t{2} * capacity_) grow(count);
    while (size_ < count) push_back(value);
  }

  /// Puts a value before `position`, and returns where it now is.
  T* insert(const T* position, T value) {
    const size_t at = position - data_;
    push_back(std::move(value));
    for (size_t i = size_ - 1; i > at; --i) std::swap(data_[i], data_[i - 1]);
    return data_ + at;
  }

  /// Removes one element, and returns the next.
  T* erase(const T* position) {
    const size_t at = position - data_;
    for (size_t i = at; i + 1 < size_; ++i) data_[i] = std::move(data_[i + 1]);
    pop_back();
    return data_ + at;
  }

  /// As in std::vector.
  void reserve(size_t capacity) {
    if (capacity > capacity_) grow(capacity);
  }

  /// Compares the sizes and the elements.
  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  static constexpr size_t kMaxBytesAtOnce = 64;

  T* inline_data() { return reinterpret_cast<T*>(inline_); }
  bool is_inline() const { return capacity_ == N; }

  static void relocate(T* from, size_t count, T* to) {
    for (size_t i = 0; i < count; ++i) {
      new (static_cast<void*>(to + i)) T(std::move(from[i]));
      from[i].~T();
    }
  }

  /// Out of line, so that the many places that make a shape stay short.
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = static_cast<T*>(take_block(capacity * sizeof(T)));
    relocate(data_, size_, larger);
    if (!is_inline()) give_block(static_cast<void*>(data_), capacity_ * sizeof(T));
    data_ = larger;
    capacity_ = static_cast<uint32_t>(capacity);
  }

  void release() {
    if constexpr (!std::is_trivially_destructible_v<T>) clear();
    if (!is_inline()) give_block(static_cast<void*>(data_), capacity_ * sizeof(T));
  }

  // These two fill an empty vector. Every vector has room for N elements, and to copy that much is
  // quicker than to count.

  void copy(const SmallVector& other) {
    if constexpr (std::is_trivially_copyable_v<T> && sizeof(inline_) <= kMaxBytesAtOnce) {
      if (other.size_ <= N) [[likely]] {
        std::memcpy(static_cast<void*>(data_), static_cast<void*>(other.data_), sizeof(inline_));
        size_ = other.size_;
        return;
      }
    }
    reserve(other.size_);
    append(other.begin(), other.end());
  }

  void take(SmallVector& other) {
    size_ = std::exchange(other.size_, 0);
    if (!other.is_inline()) {
      data_ = std::exchange(other.data_, other.inline_data());
      capacity_ = std::exchange(other.capacity_, N);
    } else if constexpr (kMovesAsBytes<T> && sizeof(inline_) <= kMaxBytesAtOnce) {
      if (size_ > 0) std::memcpy(inline_, other.inline_, sizeof(inline_));
    } else {
      relocate(other.data_, size_, data_);
    }
  }

  T* data_ = inline_data();
  uint32_t size_ = 0;
  uint32_t capacity_ = N;
  alignas(T) std::byte inline_[N * sizeof(T)];
};

}  // namespace mlx_like
