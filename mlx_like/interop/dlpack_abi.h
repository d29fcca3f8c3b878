// DLPack's binary layout, and its translation. No public header includes this one, which cannot
// share a source file with DLPack's own.
#pragma once

#include <cstdint>

#include "mlx_like/interop/exchange.h"

namespace mlx_like::dlpack {

struct Version {
  uint32_t major;
  uint32_t minor;
};
inline constexpr Version kVersion{1, 1};

struct Location {
  enum class Kind : int32_t { cpu = 1, cuda = 2, pinned = 3, managed = 13 };
  Kind kind = Kind::cpu;
  int32_t index;
};

struct ElementType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;

  bool operator==(const ElementType&) const = default;
};

struct Description {
  void* data;
  Location location;
  int32_t ndim;
  ElementType type;
  int64_t* shape;
  /// In elements; null for row-major.
  int64_t* strides;
  uint64_t byte_offset;
};

inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kCopiedFlag = 2;

}  // namespace mlx_like::dlpack

struct DLManagedTensor {
  mlx_like::dlpack::Description description;
  void* context;
  void (*deleter)(DLManagedTensor* self);
};

struct DLManagedTensorVersioned {
  mlx_like::dlpack::Version version;
  void* context;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  mlx_like::dlpack::Description description;
};

namespace mlx_like::dlpack {

Location location_of(Device device);

// These throw an ExchangeError for what we have no counterpart of.

Device device_of(const char* op, Location location);

/// With no owner.
ForeignMemory memory_of(const char* op, const DLManagedTensorVersioned& tensor);
ForeignMemory memory_of(const char* op, const DLManagedTensor& tensor);

template <class Managed>
void release(Managed* tensor) {
  if (tensor->deleter != nullptr) tensor->deleter(tensor);
}

}  // namespace mlx_like::dlpack
