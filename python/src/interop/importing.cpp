#include "python/src/interop/importing.h"

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/devices.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/protocols.h"

namespace mlx_like::python {
namespace {

using Kind = dlpack::Location::Kind;

/// Memory, and the stream after whose work it is valid.
struct Offer {
  ForeignMemory memory;
  std::optional<uintptr_t> stream = {};
  /// If so, the memory is described as float64, with a last axis for the two parts.
  bool is_complex128 = false;
};

bool has_dlpack(nb::handle object) {
  static const nb::handle name = interned("__dlpack__");
  return nb::hasattr(object, name);
}

constexpr dlpack::ElementType kComplex128{5, 128, 1};
constexpr dlpack::ElementType kFloat64{2, 64, 1};

bool is_complex128(const DLManagedTensor& tensor) { return tensor.description.type == kComplex128; }

/// Another major version may have another layout.
bool is_complex128(const DLManagedTensorVersioned& tensor) {
  return tensor.version.major == dlpack::kVersion.major && tensor.description.type == kComplex128;
}

template <class Managed>
ForeignMemory parts_of_complex128(const char* op, Managed tensor) {
  tensor.description.type = kFloat64;
  ForeignMemory memory = dlpack::memory_of(op, tensor);
  for (int64_t& stride : memory.tensor.strides) {
    stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * 2);
  }
  memory.tensor.shape.push_back(2);
  memory.tensor.strides.push_back(sizeof(double));
  check_shape(op, memory.tensor.shape);
  return memory;
}

template <class Managed>
Offer take_over(const char* op, Managed* tensor) {
  // A deleter may ask for the GIL, which the runtime's threads must never wait for.
  std::shared_ptr<Managed> owner(
      tensor, [](Managed* finished) { defer_release([finished] { dlpack::release(finished); }); });
  const bool is_wide = is_complex128(*tensor);
  ForeignMemory memory =
      is_wide ? parts_of_complex128(op, *tensor) : dlpack::memory_of(op, *tensor);
  memory.tensor.owner = std::move(owner);
  return {std::move(memory), {}, is_wide};
}

template <class Managed>
Managed* consume(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName<Managed>) == 0) return nullptr;
  auto* tensor = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
  PyCapsule_SetName(capsule, kUsedCapsuleName<Managed>);
  return tensor;
}

Offer from_capsule(const char* op, nb::handle capsule) {
  if (auto* tensor = consume<DLManagedTensorVersioned>(capsule.ptr())) return take_over(op, tensor);
  if (auto* tensor = consume<DLManagedTensor>(capsule.ptr())) return take_over(op, tensor);
  fail<ExchangeError>(op, nb::repr(capsule).c_str(),
                      " is not a DLPack capsule, or has been used: each serves once.");
}

dlpack::Location location_of(Argument x) {
  const nb::object answer = call_python(nb::getattr(x.object, "__dlpack_device__"), nb::tuple());
  const auto pair = Argument{answer.ptr(), x.op, "__dlpack_device__()"}.as<std::vector<int>>();
  if (pair.size() != 2) fail(x.op, "__dlpack_device__() must return (type, index).");
  return {static_cast<Kind>(pair[0]), pair[1]};
}

Offer call_dlpack(Argument x, const nb::object& stream, bool forbids_copy) {
  const nb::object method = nb::getattr(x.object, "__dlpack__");
  nb::dict older;
  if (!stream.is_none()) older["stream"] = stream;
  auto newer = nb::borrow<nb::dict>(owned(PyDict_Copy(older.ptr())));
  newer["max_version"] = nb::make_tuple(dlpack::kVersion.major, dlpack::kVersion.minor);
  if (forbids_copy) newer["copy"] = false;
  try {
    return from_capsule(x.op, call_python(method, nb::tuple(), newer));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return from_capsule(x.op, call_python(method, nb::tuple(), older));
}

/// It runs no Python code, and tells the producer's own stream, so no second stream is involved.
/// But it skips the checks of `__dlpack__`, to which it leaves all that they might refuse: a
/// tensor that autograd tracks, and a complex one, which may be conjugated only in name.
std::optional<Offer> offer_by_table(Argument x) {
  const ExchangeTable* table = exchange_table_of(nb::handle(x.object).type());
  if (table == nullptr) return std::nullopt;
  static const nb::handle requires_grad = interned("requires_grad");
  if (nb::getattr(x.object, requires_grad, Py_False).is(Py_True)) return std::nullopt;
  DLManagedTensorVersioned* tensor = nullptr;
  if (table->tensor_from_object(x.object, &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  Offer offer = take_over(x.op, tensor);
  if (offer.is_complex128 || is_complex(offer.memory.tensor.dtype)) return std::nullopt;
  const Device device = offer.memory.device;
  if (device.type == Device::gpu) offer.stream = current_stream_of(*table, device.index);
  return offer;
}

Offer offer_by_dlpack(Argument x, std::optional<bool> copy) {
  if (std::optional<Offer> offer = offer_by_table(x)) return std::move(*offer);
  const Device device = dlpack::device_of(x.op, location_of(x));
  std::optional<uintptr_t> stream;
  if (device.type == Device::gpu) stream = without_gil([&] { return import_stream(device.index); });
  Offer offer = call_dlpack(x, stream ? nb::cast(*stream) : nb::none(), copy == false);
  offer.stream = stream;
  return offer;
}

Dtype dtype_from(const char* op, const std::string& text) {
  for (int i = 0; i < kDtypeCount; ++i) {
    const std::string own = type_string_of(static_cast<Dtype>(i));
    if (own.empty() || text.empty() || own.substr(1) != text.substr(1)) continue;
    if (text[0] != '>' || own[0] == '|') return static_cast<Dtype>(i);
  }
  fail<ExchangeError>(op, "There is no dtype for the typestr \"", text, "\". Convert it first.");
}

/// The array interface names no device. Every GPU reaches memory that is no GPU's own.
Device gpu_reaching(const void* address) {
  if (device_count(Device::gpu) > 1) {
    if (const auto index = backend_of(Device::gpu).device_holding(address)) {
      return {Device::gpu, *index};
    }
  }
  const Device current = default_device();
  return current.type == Device::gpu ? current : Device::gpu;
}

Offer offer_by_interface(Argument x) {
  const nb::object given = nb::getattr(x.object, "__cuda_array_interface__");
  const auto entries = nb::borrow<nb::dict>(nb::handle(&PyDict_Type)(given));
  const auto entry = [&](const char* key) {
    PyObject* value = PyDict_GetItemString(entries.ptr(), key);
    return Argument{value == nullptr ? Py_None : value, x.op, key};
  };
  if (!entry("mask").is_none()) fail<ExchangeError>(x.op, "A masked array cannot be imported.");
  const auto stream = entry("stream").as<std::optional<uint64_t>>();
  if (stream == 0) {
    fail<ExchangeError>(x.op, "The array interface forbids stream 0: the legacy stream is 1.");
  }
  const nb::tuple data = items_of(entry("data"), "(address, read_only)");
  if (data.size() != 2) entry("data").reject("(address, read_only)");

  Tensor tensor;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the protocol gives a number.
  tensor.data = reinterpret_cast<std::byte*>(entry("data").part(data[0]).as<uint64_t>());
  tensor.dtype = dtype_from(x.op, entry("typestr").as<std::string>());
  tensor.shape = entry("shape").as<Shape>();
  check_shape(x.op, tensor.shape);
  if (entry("strides").is_none()) {
    tensor.strides = row_major_strides(tensor.shape);
    for (int64_t& stride : tensor.strides) stride *= static_cast<int64_t>(size_of(tensor.dtype));
  } else {
    tensor.strides = entry("strides").as<Strides>();
  }
  if (tensor.strides.size() != tensor.shape.size()) {
    fail(x.op, "The strides ", tensor.strides, " do not fit the shape ", tensor.shape, ".");
  }
  tensor.owner = std::make_shared<SharedObject>(nb::borrow(x.object));

  const Device device = without_gil([&] { return gpu_reaching(tensor.data); });
  return {{std::move(tensor), device, entry("data").part(data[1]).as<bool>()}, stream};
}

array accept(const char* op, Offer offer, std::optional<Device> device, std::optional<bool> copy) {
  if (offer.is_complex128 && copy == false) {
    fail<ExchangeError>(op, "copy=False cannot be met: complex128 must narrow to complex64.");
  }
  if (offer.is_complex128) copy = true;
  const Device home = device.value_or(offer.memory.device);
  return without_gil([&] {
    const array value = import_memory(op, std::move(offer.memory), {offer.stream, device, copy});
    if (!offer.is_complex128) return value;
    return squeeze(view(astype(value, float32, home), complex64, home), -1, home);
  });
}

array from_dlpack(Argument x, std::optional<Device> device, std::optional<bool> copy) {
  run_deferred();  // In a loop, these are the releases of earlier imports.
  Offer offer =
      PyCapsule_CheckExact(x.object) ? from_capsule(x.op, x.object) : offer_by_dlpack(x, copy);
  return accept(x.op, std::move(offer), device, copy);
}

/// Nothing for host memory that the buffer protocol or `__array__` can copy. They know more
/// types and byte orders than DLPack, but not bfloat16.
std::optional<Offer> best_offer(Argument x, std::optional<bool> copy) {
  if (!has_dlpack(x.object)) return offer_by_interface(x);
  const bool has_buffer = PyObject_CheckBuffer(x.object) != 0;
  const bool has_other_way = copy != false && (has_buffer || nb::hasattr(x.object, "__array__"));
  if (has_other_way) {
    const Kind kind = location_of(x).kind;
    if (kind != Kind::cuda && kind != Kind::managed) {
      if (has_buffer) return std::nullopt;
      const nb::str dtype(nb::getattr(x.object, "dtype", nb::none()));
      if (!std::string_view(dtype.c_str()).ends_with("bfloat16")) return std::nullopt;
    }
  }
  return offer_by_dlpack(x, copy);
}

}  // namespace

bool is_importable(nb::handle object) {
  static const nb::handle name = interned("__cuda_array_interface__");
  return !object.is_type() && (has_dlpack(object) || nb::hasattr(object, name));
}

std::optional<array> import_array(Argument argument, std::optional<Dtype> dtype,
                                  std::optional<bool> copy) {
  if (!is_importable(argument.object)) return std::nullopt;
  std::optional<Offer> offer = best_offer(argument, copy);
  if (!offer) return std::nullopt;
  const Dtype given = offer->is_complex128 ? complex64 : offer->memory.tensor.dtype;
  const Dtype wanted = dtype.value_or(given == float64 && copy != false ? float32 : given);
  if (wanted != given && copy == false) {
    fail<ExchangeError>(argument.op, "copy=False cannot be met: the elements are ", given, ", not ",
                        wanted, ".");
  }
  const bool is_on_host = offer->memory.device.type == Device::cpu;
  // Ops read their inputs late, so host memory, which is written with no stream, is shared only
  // on request.
  if (wanted != given || (is_on_host && !copy)) copy = true;
  const Device device = offer->memory.device;
  const array value = accept(argument.op, std::move(*offer), {}, copy);
  return wanted == given ? value : without_gil([&] { return astype(value, wanted, device); });
}

Tensor device_memory_of(Argument argument) {
  if (!has_dlpack(argument.object)) return offer_by_interface(argument).memory.tensor;
  const Kind kind = location_of(argument).kind;
  if (kind != Kind::cuda && kind != Kind::pinned) {
    fail(argument.op, "`", argument.name, "` must be in device or pinned memory, not of DLPack's ",
         "device type ", static_cast<int>(kind), ".");
  }
  const nb::object stream = kind == Kind::cuda ? nb::object(nb::int_(-1)) : nb::none();
  return call_dlpack(argument, stream, /*forbids_copy=*/true).memory.tensor;
}

void bind_importing(nb::module_& m) {
  def(m, "from_dlpack(x: object, /, *, device=None, copy=None)",
      "An array over the memory of another framework's tensor, or of a DLPack capsule.\n\n"
      "It waits for no kernel. Ops read the memory when they run, and never write to it. It is\n"
      "copied if `copy` is true, if `device` is not its own, or if it is not aligned; with\n"
      "copy=False those raise ExchangeError.",
      from_dlpack);
}

}  // namespace mlx_like::python
