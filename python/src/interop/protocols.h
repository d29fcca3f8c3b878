// What importing and lending agree on: DLPack's capsules and function table, and the array
// interface's type strings.
#pragma once

#include <string>
#include <type_traits>

#include "mlx_like/interop/dlpack_abi.h"
#include "python/src/binding/errors.h"

namespace mlx_like::python {

template <class Managed>
inline constexpr const char* kCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";

/// What a consumer renames a capsule to, when it takes the tensor over.
template <class Managed>
inline constexpr const char* kUsedCapsuleName =
    std::is_same_v<Managed, DLManagedTensor> ? "used_dltensor" : "used_dltensor_versioned";

/// The functions that DLPack 1.3 lets a class offer in `__dlpack_c_exchange_api__`. They order no
/// streams, and return nonzero with a Python error set if they fail.
struct ExchangeTable {
  dlpack::Version version;
  const ExchangeTable* older;
  void (*allocate)();
  int (*tensor_from_object)(void* object, DLManagedTensorVersioned** result);
  void (*tensor_to_object)();
  void (*description_from_object)();
  int (*current_stream)(dlpack::Location::Kind kind, int32_t index, void** result);
};

/// Null unless the class itself has one: a subclass may have changed what `__dlpack__` does.
const ExchangeTable* exchange_table_of(nb::handle type);

/// The handle of the stream on which the table's framework now submits to this GPU.
uintptr_t current_stream_of(const ExchangeTable& table, int device);

/// "<f4" and so on; empty for bfloat16, which has none.
std::string type_string_of(Dtype dtype);

/// A name for quick lookups, which lives as long as the process.
inline nb::handle interned(const char* name) {
  return owned(PyUnicode_InternFromString(name)).release();
}

}  // namespace mlx_like::python
