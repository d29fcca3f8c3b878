#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/libraries/matmul_layout.h"

namespace mlx_like::cuda {

/// The way to multiply one shape on one device. It depends on the shape alone, so results repeat.
/// Any threads may share it, with the device's context current.
class Product {
 public:
  /// From a bounded cache.
  static std::shared_ptr<const Product> of(Gpu& gpu, const ProductShape& shape);
  virtual ~Product() = default;

  const ProductShape& shape() const { return shape_; }
  virtual size_t workspace_bytes() const = 0;

  void launch(CUstream stream, const void* a, const void* b, void* out, void* workspace,
              const void* bias = nullptr) const {
    run(stream, {a, b, out, workspace, bias});
  }

 protected:
  struct Operands {
    const void* a;
    const void* b;
    void* out;
    void* workspace;
    const void* bias;
  };

  explicit Product(const ProductShape& shape) : shape_(shape) {}

 private:
  virtual void run(CUstream stream, const Operands& operands) const = 0;

  ProductShape shape_;
};

}  // namespace mlx_like::cuda
