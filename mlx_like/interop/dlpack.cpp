#include "mlx_like/interop/dlpack.h"

#include <memory>
#include <utility>

#include "mlx_like/base/error.h"
#include "mlx_like/interop/dlpack_abi.h"

namespace mlx_like {
namespace dlpack {
namespace {

ElementType element_type_of(Dtype dtype) {
  enum Code : uint8_t { kInt = 0, kUint = 1, kFloat = 2, kBfloat = 4, kComplex = 5, kBool = 6 };
  const Code code = dtype == bool_       ? kBool
                    : dtype == bfloat16  ? kBfloat
                    : is_signed(dtype)   ? kInt
                    : is_unsigned(dtype) ? kUint
                    : is_complex(dtype)  ? kComplex
                                         : kFloat;
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

Dtype dtype_from(const char* op, ElementType type) {
  for (int i = 0; i < kDtypeCount; ++i) {
    if (element_type_of(static_cast<Dtype>(i)) == type) return static_cast<Dtype>(i);
  }
  fail<ExchangeError>(op, "There is no dtype for DLPack's type code ", type.code, " with ",
                      type.bits, " bits and ", type.lanes, " lanes. Convert the tensor first.");
}

ForeignMemory described_memory(const char* op, const Description& given, bool is_read_only) {
  if (given.ndim < 0 || given.ndim > kMaxRank) {
    fail<ExchangeError>(op, "The tensor has ", given.ndim, " axes; the limit is ", kMaxRank, ".");
  }
  Tensor tensor;
  tensor.dtype = dtype_from(op, given.type);
  tensor.shape = Shape(given.shape, given.shape + given.ndim);
  check_shape(op, tensor.shape);
  tensor.strides = given.strides == nullptr ? row_major_strides(tensor.shape)
                                            : Strides(given.strides, given.strides + given.ndim);
  for (int64_t& stride : tensor.strides) {
    // A stride that is never used may be anything, so the product must be free to wrap.
    stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * size_of(tensor.dtype));
  }
  if (given.data != nullptr) tensor.data = static_cast<std::byte*>(given.data) + given.byte_offset;
  return {std::move(tensor), device_of(op, given.location), is_read_only};
}

template <class Managed>
Managed* manage(Loan loan) {
  struct Holder {
    Managed managed;
    Tensor memory;
  };
  auto* holder = new Holder{{}, std::move(loan.memory)};
  Tensor& memory = holder->memory;
  holder->managed.description = {.data = memory.data,
                                 .location = location_of(loan.device),
                                 .ndim = static_cast<int32_t>(memory.shape.size()),
                                 .type = element_type_of(memory.dtype),
                                 .shape = memory.shape.data(),
                                 .strides = memory.strides.data(),
                                 .byte_offset = 0};
  holder->managed.context = holder;
  holder->managed.deleter = [](Managed* self) { delete static_cast<Holder*>(self->context); };
  return &holder->managed;
}

template <class Managed>
array take_over(Managed* tensor, const ImportOptions& options) {
  constexpr const char* kOp = "from_dlpack";
  if (tensor == nullptr) fail(kOp, "The tensor is null.");
  std::shared_ptr<Managed> owner(tensor, release<Managed>);
  ForeignMemory memory = memory_of(kOp, *tensor);
  memory.tensor.owner = std::move(owner);
  return import_memory(kOp, std::move(memory), options);
}

}  // namespace

Location location_of(Device device) {
  if (device.type == Device::cpu) return {Location::Kind::cpu, 0};
  return {Location::Kind::cuda, device.index};
}

Device device_of(const char* op, Location location) {
  switch (location.kind) {
    case Location::Kind::cpu:
    case Location::Kind::pinned:
      return Device::cpu;
    case Location::Kind::cuda:
    case Location::Kind::managed:
      return {Device::gpu, location.index};
  }
  fail<ExchangeError>(op, "DLPack's device type ", static_cast<int>(location.kind),
                      " is neither the CPU nor a CUDA device.");
}

ForeignMemory memory_of(const char* op, const DLManagedTensorVersioned& tensor) {
  if (tensor.version.major != kVersion.major) {
    fail<ExchangeError>(op, "The tensor follows DLPack ", tensor.version.major, ".",
                        tensor.version.minor, ", and only ", kVersion.major, ".x is understood.");
  }
  return described_memory(op, tensor.description, (tensor.flags & kReadOnlyFlag) != 0);
}

ForeignMemory memory_of(const char* op, const DLManagedTensor& tensor) {
  return described_memory(op, tensor.description, /*is_read_only=*/false);
}

}  // namespace dlpack

DLManagedTensorVersioned* to_dlpack(const array& x, const ExportOptions& options) {
  Export exported = export_memory("to_dlpack", x, options, /*can_mark_read_only=*/true);
  auto* tensor = dlpack::manage<DLManagedTensorVersioned>(std::move(exported.loan));
  tensor->version = dlpack::kVersion;
  tensor->flags = (exported.is_read_only ? dlpack::kReadOnlyFlag : 0) |
                  (exported.is_copy ? dlpack::kCopiedFlag : 0);
  return tensor;
}

DLManagedTensor* to_legacy_dlpack(const array& x, const ExportOptions& options) {
  return dlpack::manage<DLManagedTensor>(
      export_memory("to_dlpack", x, options, /*can_mark_read_only=*/false).loan);
}

array from_dlpack(DLManagedTensorVersioned* tensor, const ImportOptions& options) {
  return dlpack::take_over(tensor, options);
}

array from_dlpack(DLManagedTensor* tensor, const ImportOptions& options) {
  return dlpack::take_over(tensor, options);
}

}  // namespace mlx_like
