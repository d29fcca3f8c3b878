#pragma once

#include <memory>
#include <vector>

#include "backend/cuda/libraries/cudnn/api.h"
#include "mlx_like/base/small_vector.h"

namespace mlx_like::cuda {

/// One of the objects of cuDNN's graph interface. Copies share it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;
  using Numbers = SmallVector<int64_t, 5>;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    check(cudnn().cudnnBackendCreateDescriptor(type, &created), "cudnnBackendCreateDescriptor");
    owner_.reset(created, cudnn().cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t get() const { return owner_.get(); }

  Descriptor& set_all(Name name, Type type, size_t count, const void* values) {
    check(cudnn().cudnnBackendSetAttribute(get(), name, type, static_cast<int64_t>(count), values),
          "cudnnBackendSetAttribute");
    return *this;
  }
  template <class Value>
  Descriptor& set(Name name, Type type, Value value) {
    return set_all(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(Name name, const Numbers& values) {
    return set_all(name, CUDNN_TYPE_INT64, values.size(), values.data());
  }
  Descriptor& set(Name name, const Descriptor& part) {
    parts_.push_back(part.owner_);
    parts_.insert(parts_.end(), part.parts_.begin(), part.parts_.end());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, part.get());
  }

  Descriptor& finish(std::string_view what) {
    check(cudnn().cudnnBackendFinalize(get()), what);
    return *this;
  }

  /// Returns how many there are.
  size_t read(Name name, Type type, size_t room, void* values) const {
    int64_t count = 0;
    check(cudnn().cudnnBackendGetAttribute(get(), name, type, static_cast<int64_t>(room), &count,
                                           values),
          "cudnnBackendGetAttribute");
    return static_cast<size_t>(count);
  }

 private:
  /// What it was made from, which must outlive it.
  std::vector<std::shared_ptr<void>> parts_;
  std::shared_ptr<void> owner_;
};

}  // namespace mlx_like::cuda
