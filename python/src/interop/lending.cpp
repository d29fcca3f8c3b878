#include "python/src/interop/lending.h"

#include <memory>
#include <utility>
#include <vector>

#include "mlx_like/interop/dlpack.h"
#include "mlx_like/runtime/devices.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/protocols.h"

namespace mlx_like::python {
namespace {

template <class Managed>
nb::object to_capsule(Managed* tensor) {
  PyObject* capsule = PyCapsule_New(tensor, kCapsuleName<Managed>, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kCapsuleName<Managed>) == 0) return;
    dlpack::release(static_cast<Managed*>(PyCapsule_GetPointer(self, kCapsuleName<Managed>)));
  });
  if (capsule == nullptr) dlpack::release(tensor);
  return owned(capsule);
}

std::optional<std::pair<int, int>> pair_from(Argument argument) {
  if (argument.is_none()) return std::nullopt;
  const nb::tuple items = items_of(argument, "a pair of ints or None");
  if (items.size() != 2) argument.reject("a pair of ints or None");
  return std::pair{argument.part(items[0]).as<int>(), argument.part(items[1]).as<int>()};
}

std::optional<Device> target_from(Argument argument) {
  const auto pair = pair_from(argument);
  if (!pair) return std::nullopt;
  const dlpack::Location location{static_cast<dlpack::Location::Kind>(pair->first), pair->second};
  const Device device = dlpack::device_of(argument.op, location);
  const dlpack::Location own = dlpack::location_of(device);
  if (own.kind != location.kind || own.index != location.index ||
      !without_gil([&] { return is_available(device); })) {
    fail<ExchangeError>(argument.op, "DLPack's device (", pair->first, ", ", pair->second,
                        ") is neither the CPU nor a GPU of this process.");
  }
  return device;
}

nb::object export_capsule(const array& self, std::optional<int64_t> stream, Argument max_version,
                          Argument target, std::optional<bool> copy) {
  constexpr int64_t kNoWait = -1;
  ExportOptions options{.device = target_from(target), .copy = copy};
  if (stream == kNoWait) {
    options.stream.reset();
  } else if (stream) {
    if (*stream <= 0) {
      fail(target.op, "`stream` must be None, -1 or a handle, not ", *stream,
           ". The legacy default stream is 1.");
    }
    options.stream = *stream;
    if (options.device.value_or(Device::cpu) == Device::cpu &&
        without_gil([&] { return home_device(self); }) == Device::cpu) {
      fail(target.op, "The array is on the CPU, so `stream` must be None, not ", *stream, ".");
    }
  }
  const auto version = pair_from(max_version);
  if (version && version->first >= 1) {
    return to_capsule(without_gil([&] { return to_dlpack(self, options); }));
  }
  return to_capsule(without_gil([&] { return to_legacy_dlpack(self, options); }));
}

nb::tuple export_location(const array& self) {
  const auto location = dlpack::location_of(without_gil([&] { return home_device(self); }));
  return nb::make_tuple(static_cast<int>(location.kind), location.index);
}

/// The interface owns nothing: its consumer holds the Python array, which so has to hold this.
struct InterfaceLoan {
  array value;
  Export exported;
};

[[noreturn]] void deny_interface(const char* reason) {
  PyErr_Format(PyExc_AttributeError, "[array] There is no __cuda_array_interface__: %s", reason);
  throw nb::python_error();
}

}  // namespace

nb::object cuda_array_interface(PyObject* self) {
  const array value = value_of(self);
  if (value.dtype() == bfloat16) deny_interface("it has no bfloat16. Use DLPack.");
  const Device home = without_gil([&] { return home_device(value); });
  if (home.type != Device::gpu) deny_interface("the array is not on a GPU.");

  // A copy that was made for an earlier consumer must stay where it is.
  array source = value;
  if (PyObject* capsule = as_object(self)->interface_loan) {
    const auto* earlier = static_cast<InterfaceLoan*>(PyCapsule_GetPointer(capsule, nullptr));
    if (earlier->value.node().get() == value.node().get()) source = earlier->exported.source;
  }
  uintptr_t stream = 0;
  auto loan = without_gil([&] {
    stream = announced_stream(home.index);
    return std::make_unique<InterfaceLoan>(InterfaceLoan{
        value, export_memory("array", source, {.stream = stream}, /*can_mark_read_only=*/true)});
  });

  const Tensor& memory = loan->exported.loan.memory;
  Strides strides = memory.strides;
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(value.itemsize());
  nb::dict result;
  result["version"] = 3;
  result["shape"] = shape_to_python(memory.shape);
  result["typestr"] = type_string_of(memory.dtype).c_str();
  result["data"] =
      nb::make_tuple(reinterpret_cast<uintptr_t>(memory.data), loan->exported.is_read_only);
  result["strides"] =
      is_row_major(memory.shape, memory.strides) ? nb::none() : shape_to_python(strides);
  result["stream"] = stream;

  nb::capsule holder(loan.release(),
                     [](void* held) noexcept { delete static_cast<InterfaceLoan*>(held); });
  Py_XSETREF(as_object(self)->interface_loan, holder.release().ptr());
  return result;
}

void bind_lending(nb::module_& /*m*/) {
  def(array_class(),
      "__dlpack__(self, /, *, stream=None, max_version: tuple[int, int] | None = None, "
      "dl_device: tuple[int, int] | None = None, copy=None)",
      "A DLPack capsule of the array's own memory.\n\n"
      "On a GPU the consumer's stream waits for the array, and the caller does not. Keep the\n"
      "consumer's tensor until its kernels are done.",
      export_capsule);
  def(array_class(), "__dlpack_device__(self, /) -> tuple[int, int]",
      "DLPack's name for the device that computes the array. It starts that work.",
      export_location);
}

}  // namespace mlx_like::python
