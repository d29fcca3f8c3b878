#include "python/src/interop/protocols.h"

namespace mlx_like::python {

const ExchangeTable* exchange_table_of(nb::handle type) {
  constexpr const char* kName = "dlpack_exchange_api";
  static const nb::handle attribute = interned("__dlpack_c_exchange_api__");
  PyObject* members = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_dict;
  PyObject* capsule = members == nullptr ? nullptr : PyDict_GetItem(members, attribute.ptr());
  if (PyCapsule_IsValid(capsule, kName) == 0) return nullptr;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule, kName));
  while (table != nullptr && table->version.major != dlpack::kVersion.major) table = table->older;
  return table;
}

uintptr_t current_stream_of(const ExchangeTable& table, int device) {
  void* stream = nullptr;
  if (table.current_stream(dlpack::Location::Kind::cuda, device, &stream) != 0) {
    throw nb::python_error();
  }
  return reinterpret_cast<uintptr_t>(stream);
}

std::string type_string_of(Dtype dtype) {
  if (dtype == bfloat16) return {};
  const char kind = dtype == bool_       ? 'b'
                    : is_signed(dtype)   ? 'i'
                    : is_unsigned(dtype) ? 'u'
                    : is_complex(dtype)  ? 'c'
                                         : 'f';
  return concat(size_of(dtype) == 1 ? '|' : '<', kind, size_of(dtype));
}

}  // namespace mlx_like::python
