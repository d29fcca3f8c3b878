#include "mlx_like/array/array.h"

#include "mlx_like/array/reading.h"
#include "mlx_like/array/wrapping.h"
#include "mlx_like/base/error.h"
#include "mlx_like/graph/contents.h"

namespace mlx_like {

array array::from_elements(const void* elements, Dtype given, const Shape& shape, Dtype dtype) {
  if (shape.empty()) {
    int64_t bits = 0;
    convert(elements, given, &bits, dtype);
    return array(make_literal(&bits, dtype));
  }
  return from_writer(shape, dtype, [&](void* memory) {
    convert(elements, given, memory, dtype, element_count(shape));
  });
}

array array::from_writer(const Shape& shape, Dtype dtype, const std::function<void(void*)>& fill) {
  if (shape.empty()) {
    int64_t bits = 0;
    fill(&bits);
    return array(make_literal(&bits, dtype));
  }
  check_shape("array", shape);
  auto buffer = std::make_shared<Buffer>(Place{}, element_count(shape) * size_of(dtype));
  buffer->allocate(nullptr);
  fill(buffer->memory());
  std::byte* data = buffer->memory();
  return wrap(std::move(buffer), {data, dtype, shape, row_major_strides(shape), nullptr});
}

bool array::is_ready() const {
  if (node_->is_literal()) return true;
  const Contents* contents = node_->contents.load(std::memory_order_acquire);
  if (contents == nullptr) return false;
  const FenceRef& ready = contents->storage->home()->ready();
  return !ready || ready->poll();
}

void array::eval() const { compute(*this, plan::Destination::anywhere); }

const void* array::bytes() const {
  if (node_->is_literal()) return node_->parameters.data();
  compute(*this, plan::Destination::host);
  return elements_on_host(*node_);
}

Shape array::checked(const Shape& shape, size_t count) {
  check_shape("array", shape);
  if (element_count(shape) != static_cast<int64_t>(count)) {
    fail("array", "Shape ", shape, " needs ", element_count(shape), " elements, but ", count,
         " were given.");
  }
  return shape;
}

void array::check_element_type(Dtype wanted) const {
  if (wanted != dtype()) {
    fail("data", "The array holds ", dtype(), ", not ", wanted, ". Convert it with astype.");
  }
}

void array::read_item(void* to, Dtype wanted) const {
  if (size() != 1) fail("item", "The array must have one element, but its shape is ", shape(), ".");
  convert(bytes(), dtype(), to, wanted);
}

}  // namespace mlx_like
