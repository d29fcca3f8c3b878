// Between arrays and the elements in a file, whatever its format.
#pragma once

#include <memory>
#include <string>

#include "mlx_like/array/array.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like {

struct StoredTensor {
  Dtype dtype = float32;
  Shape shape;
  uint64_t offset = 0;
  bool is_big_endian = false;
  bool is_column_major = false;
};

/// An array that is read when it is needed, and then lies on the device alone. `number` is its
/// place in the file, by which the reads are shared among threads.
array load_tensor(std::shared_ptr<const Reader> reader, const StoredTensor& tensor, Device device,
                  size_t number);

/// Writes the elements in row-major order. It leaves no copy of a large array on the host.
void write_elements(const array& a, Writer& writer);

}  // namespace mlx_like
