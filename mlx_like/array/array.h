// The array handle.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "mlx_like/base/element.h"
#include "mlx_like/graph/node.h"

namespace mlx_like {

/// An immutable n-dimensional value, computed when it is first needed. Copies are cheap, and any
/// thread may use them. An array belongs to no device: each op brings its inputs to where it runs.
class array {
 public:
  /// A scalar. As everywhere, a double gives float32 unless a dtype is named.
  template <Element T>
  explicit array(T value, Dtype dtype = default_dtype_of<T>)
      : array(from_elements(&value, dtype_of<T>, {}, dtype)) {}

  /// A vector of the values.
  template <Element T>
  array(std::initializer_list<T> values, Dtype dtype = default_dtype_of<T>)
      : array(values, {static_cast<int64_t>(values.size())}, dtype) {}

  /// The values in row-major order. The shape must have exactly so many.
  template <Element T>
  array(std::initializer_list<T> values, const Shape& shape, Dtype dtype = default_dtype_of<T>)
      : array(from_elements(values.begin(), dtype_of<T>, checked(shape, values.size()), dtype)) {}

  /// Copies as many elements as the shape has, in row-major order.
  template <class Iterator, Element T = std::remove_cvref_t<decltype(*std::declval<Iterator>())>>
  array(Iterator first, const Shape& shape, Dtype dtype = default_dtype_of<T>)
      : array(from_iterator<T>(first, shape, dtype)) {}

  /// Copies row-major elements of one dtype, and converts them to another.
  static array from_elements(const void* elements, Dtype given, const Shape& shape, Dtype dtype);

  /// Calls `fill` at once with host memory, into which it writes the elements in row-major order.
  static array from_writer(const Shape& shape, Dtype dtype, const std::function<void(void*)>& fill);

  /// The extent of each axis. This and the rest of an array's type never need its value.
  const Shape& shape() const { return node_->shape; }
  /// The extent of one axis; a negative axis counts from the end.
  int64_t shape(int axis) const { return shape()[checked_axis("shape", axis, shape())]; }
  /// The number of axes.
  int ndim() const { return static_cast<int>(shape().size()); }
  /// The number of elements.
  int64_t size() const { return element_count(shape()); }
  /// The elements' type.
  Dtype dtype() const { return node_->dtype; }
  /// The bytes of one element, and of all.
  size_t itemsize() const { return size_of(dtype()); }
  size_t nbytes() const { return size() * itemsize(); }

  /// Whether the value has been computed, or has failed. It neither waits nor starts any work.
  bool is_ready() const;

  // Each of the following computes the array, waits for it alone, and throws if it failed.

  /// Does only that.
  void eval() const;

  /// The only element, converted to T.
  template <Element T>
  T item() const {
    T value;
    read_item(&value, dtype_of<T>);
    return value;
  }

  /// The elements on the host in row-major order, valid while this array or a copy of it lives.
  /// T is the dtype's own element type. If another framework shares the memory, this may be a
  /// snapshot, which lasts until the calling thread next reads such an array.
  template <Element T>
  const T* data() const {
    check_element_type(dtype_of<T>);
    return static_cast<const T*>(bytes());
  }
  /// `data`, whatever the dtype.
  const void* bytes() const;

  /// A copy of `data`.
  template <Element T>
  std::vector<T> to_vector() const {
    const T* first = data<T>();
    return {first, first + size()};
  }

  /// The graph's node, for the library's own ops and transforms.
  explicit array(NodeRef node) : node_(std::move(node)) {}
  const NodeRef& node() const { return node_; }

 private:
  template <class T, class Iterator>
  static array from_iterator(Iterator first, const Shape& shape, Dtype dtype) {
    if constexpr (std::is_pointer_v<Iterator>) {
      return from_elements(first, dtype_of<T>, shape, dtype);
    } else {
      const array given = from_writer(shape, dtype_of<T>, [&](void* memory) {
        const int64_t count = element_count(shape);
        for (int64_t i = 0; i < count; ++i, ++first) static_cast<T*>(memory)[i] = *first;
      });
      return dtype == given.dtype() ? given
                                    : from_elements(given.bytes(), dtype_of<T>, shape, dtype);
    }
  }

  static Shape checked(const Shape& shape, size_t count);
  void check_element_type(Dtype wanted) const;
  void read_item(void* to, Dtype wanted) const;

  NodeRef node_;
};

}  // namespace mlx_like
