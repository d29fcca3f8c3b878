#include "backend/cuda/libraries/product.h"

#include <mutex>
#include <unordered_map>
#include <utility>

#include "backend/cuda/driver/per_device.h"
#include "backend/cuda/libraries/cublaslt_product.h"
#include "backend/cuda/libraries/split_product.h"

namespace mlx_like::cuda {
namespace {

constexpr size_t kProductsInGeneration = 2048;

std::shared_ptr<const Product> make_product(Gpu& gpu, const ProductShape& shape) {
  std::shared_ptr<const Product> split = make_split_product(gpu, shape);
  return split ? split : make_cublaslt_product(gpu, shape);
}

/// One device's products. When the newer generation is full, the older one is dropped;
/// a product that is used moves to the newer.
class ProductCache {
 public:
  explicit ProductCache(Gpu& gpu) : gpu_(gpu) {}

  std::shared_ptr<const Product> get(const ProductShape& shape) {
    std::unique_lock lock(mutex_);
    if (const auto found = newer_.find(shape); found != newer_.end()) return found->second;
    std::shared_ptr<const Product> product;
    if (const auto found = older_.find(shape); found != older_.end()) {
      product = found->second;
    } else {
      lock.unlock();
      product = make_product(gpu_, shape);
      lock.lock();
    }
    if (newer_.size() >= kProductsInGeneration) older_ = std::exchange(newer_, {});
    newer_.emplace(shape, product);
    return product;
  }

 private:
  struct Hash {
    size_t operator()(const ProductShape& shape) const { return hash_of(shape); }
  };

  Gpu& gpu_;
  std::mutex mutex_;
  std::unordered_map<ProductShape, std::shared_ptr<const Product>, Hash> newer_, older_;
};

}  // namespace

std::shared_ptr<const Product> Product::of(Gpu& gpu, const ProductShape& shape) {
  return per_device<ProductCache>(gpu).get(shape);
}

}  // namespace mlx_like::cuda
