#include "python/src/runtime/streams.h"

#include <nanobind/stl/string.h>

#include <memory>
#include <variant>
#include <vector>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/thread_streams.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"

namespace mlx_like::python {
namespace {

using DeviceType = Device::DeviceType;

PyObject* cpu_object = nullptr;
PyObject* gpu_object = nullptr;
PyObject* device_class = nullptr;
PyObject* stream_class = nullptr;
PyObject* local_stream_class = nullptr;

// The GIL guards both.
bool has_default_stream = false;
bool has_looked_for_gpus = false;

template <class T>
const T* instance_or_null(PyObject* object, PyObject* final_class) {
  const bool is_instance = nb::handle(object).type().is(final_class) && nb::inst_ready(object);
  return is_instance ? nb::inst_ptr<T>(object) : nullptr;
}

std::optional<Device> device_from(PyObject* object) {
  if (object == cpu_object) return Device::cpu;
  if (object == gpu_object) return Device::gpu;
  if (const auto* device = instance_or_null<Device>(object, device_class)) return *device;
  return std::nullopt;
}

/// The calling thread's stream, if the object is a ThreadLocalStream.
std::optional<Stream> local_stream_from(PyObject* object) {
  const auto* local = instance_or_null<ThreadLocalStream>(object, local_stream_class);
  if (local == nullptr) return std::nullopt;
  return local->stream();
}

nb::object equality(bool is_comparable, bool is_equal) {
  return is_comparable ? nb::object(nb::bool_(is_equal)) : nb::borrow(Py_NotImplemented);
}

/// One object may be entered by several threads, and more than once, so the scopes are not in it.
struct StreamScope {
  /// A stream or a device. It keeps the stream open.
  nb::object target;
};

StreamScope scope_for(Argument s) {
  s.as<StreamOrDevice>();  // A wrong type is reported here, and not on entry.
  return {nb::borrow(s.object)};
}

thread_local std::vector<std::unique_ptr<StreamContext>> open_scopes;

nb::dict properties_of(std::optional<Device> given) {
  const Properties properties =
      without_gil([&] { return device_info(given ? *given : default_device()); });
  nb::dict result;
  for (const auto& [name, value] : properties) {
    result[name.c_str()] = std::visit([](const auto& held) { return nb::cast(held); }, value);
  }
  return result;
}

void bind_classes(nb::module_& m) {
  nb::enum_<DeviceType>(m, "DeviceType", "A kind of device. It stands for the first of its kind.")
      .value("cpu", Device::cpu)
      .value("gpu", Device::gpu)
      .export_values();
  cpu_object = nb::cast(Device::cpu).release().ptr();
  gpu_object = nb::cast(Device::gpu).release().ptr();

  device_class =
      nb::class_<Device>(m, "Device", "The CPU, or one GPU.", nb::is_final())
          .def(nb::init<DeviceType, int>(), nb::arg("type"), nb::arg("index") = 0)
          .def_ro("type", &Device::type, "`cpu` or `gpu`.")
          .def_ro("index", &Device::index, "Its number among the devices of its type.")
          .def("__repr__", [](Device self) { return to_string(self); })
          .def(
              "__eq__",
              [](Device self, nb::handle other) {
                const std::optional<Device> device = device_from(other.ptr());
                return equality(device.has_value(), device == self);
              },
              nb::arg().none(), nb::sig("def __eq__(self, other: object, /) -> bool"))
          .def("__hash__", [](Device self) { return nb::hash(nb::cast(self.type)) ^ self.index; })
          .def("__reduce__",
               [](Device self) -> nb::tuple {
                 return nb::make_tuple(nb::type<Device>(), nb::make_tuple(self.type, self.index));
               })
          .release()
          .ptr();

  stream_class =
      nb::class_<Stream>(m, "Stream", "A queue of work on one device. Any thread may use it.",
                         nb::is_final())
          .def_prop_ro(
              "device", [](const Stream& self) { return self.device; }, "Where its work runs.")
          .def("__repr__", [](const Stream& self) { return to_string(self); })
          .def(
              "__eq__",
              [](const Stream& self, nb::handle other) {
                const auto* stream = instance_or_null<Stream>(other.ptr(), stream_class);
                return equality(stream != nullptr, stream != nullptr && *stream == self);
              },
              nb::arg().none(), nb::sig("def __eq__(self, other: object, /) -> bool"))
          .def("__hash__", [](const Stream& self) { return self.index; })
          .release()
          .ptr();

  local_stream_class =
      nb::class_<ThreadLocalStream>(m, "ThreadLocalStream",
                                    "Stands for a different stream in each thread.", nb::is_final())
          .def_prop_ro(
              "device", [](const ThreadLocalStream& self) { return self.device; },
              "Where its work runs.")
          .def("__repr__", [](const ThreadLocalStream& self) { return to_string(self); })
          .def(
              "__eq__",
              [](const ThreadLocalStream& self, nb::handle other) {
                const auto* local =
                    instance_or_null<ThreadLocalStream>(other.ptr(), local_stream_class);
                return equality(local != nullptr, local != nullptr && *local == self);
              },
              nb::arg().none(), nb::sig("def __eq__(self, other: object, /) -> bool"))
          .def("__hash__", [](const ThreadLocalStream& self) { return self.index; })
          .release()
          .ptr();

  nb::class_<StreamScope> scope(m, "StreamContext", "The context manager of `stream`.");
  scope.def(
      "__init__",
      [](StreamScope* self, nb::handle s) {
        new (self) StreamScope(scope_for({s.ptr(), "StreamContext", "s"}));
      },
      nb::arg("s"), nb::sig("def __init__(self, s: StreamOrDevice) -> None"));
  def(scope, "__enter__(self, /)", "Makes the stream and its device this thread's defaults.",
      [](StreamScope* self) {
        const Argument target{self->target.ptr(), "stream", "s"};
        open_scopes.push_back(std::make_unique<StreamContext>(target.as<StreamOrDevice>()));
      });
  def(scope, "__exit__(self, /, *exception: object)", "Restores the earlier defaults.",
      [](StreamScope* /*self*/, Argument /*exception*/) {
        if (open_scopes.empty()) fail("stream", "This thread has entered no scope.");
        open_scopes.pop_back();
      });
}

}  // namespace

StreamOrDevice current_stream() {
  if (!has_default_stream) [[unlikely]] {
    without_gil([] { return to_stream({}); });
    has_default_stream = true;
  }
  return {};
}

void find_gpus() {
  if (has_looked_for_gpus) return;
  without_gil([] { return device_count(Device::gpu); });
  has_looked_for_gpus = true;
}

Device Parameter<Device>::from(Argument argument) {
  const std::optional<Device> device = device_from(argument.object);
  if (!device) argument.reject("a Device, mx.cpu or mx.gpu");
  if (device->type == Device::gpu) find_gpus();
  return *device;
}

Stream Parameter<Stream>::from(Argument argument) {
  const auto* stream = instance_or_null<Stream>(argument.object, stream_class);
  if (stream != nullptr) return *stream;
  const std::optional<Stream> local = local_stream_from(argument.object);
  if (!local) argument.reject("a Stream");
  return *local;
}

StreamOrDevice Parameter<StreamOrDevice>::from(Argument argument) {
  if (argument.is_none()) return current_stream();
  if (const auto* stream = instance_or_null<Stream>(argument.object, stream_class)) return *stream;
  if (const std::optional<Stream> local = local_stream_from(argument.object)) return *local;
  if (!device_from(argument.object)) argument.reject("a Stream, a Device, mx.cpu, mx.gpu or None");
  return argument.as<Device>();
}

void bind_streams(nb::module_& m) {
  bind_classes(m);

  def(m, "default_device() -> Device", "The device of ops that name none: a GPU if there is one.",
      [] { return without_gil(default_device); });
  def(m, "set_default_device(device)", "Sets the device of ops that name none, for every thread.",
      set_default_device);
  def(m, "default_stream(device) -> Stream", "This thread's default stream on the device.",
      [](Device device) { return without_gil([&] { return default_stream(device); }); });
  def(m, "set_default_stream(stream)", "Makes it this thread's default stream on its device.",
      set_default_stream);
  def(m, "new_stream(device, priority=0) -> Stream",
      "A stream whose work runs beside that of the others.\n\n"
      "On a GPU, a lower priority gets free multiprocessors first, as in CUDA.",
      [](Device device, int priority) {
        return without_gil([&] { return new_stream(device, priority); });
      });
  def(m, "new_thread_local_stream(device) -> ThreadLocalStream",
      "Stands for a different stream in each thread, made when that thread first uses it.",
      new_thread_local_stream);
  def(m, "new_thread_unsafe_stream(device) -> Stream",
      "The same as `new_stream`, since any thread may use any stream.",
      [](Device device) { return without_gil([&] { return new_thread_unsafe_stream(device); }); });
  def(m, "clear_streams()",
      "Lets go of this thread's default and thread-local streams. Their queued work still runs.",
      [] { without_gil(clear_streams); });
  def(m, "stream(s: StreamOrDevice) -> StreamContext",
      "A context manager inside which this thread's ops default to the stream or device.",
      scope_for);
  def(m, "synchronize(stream=None)",
      "Waits for the work queued on the stream, and raises a failure in it that nobody has read.",
      [](StreamOrDevice s) { without_gil([&] { synchronize(s); }); });

  def(m, "stream_report()", "Says in words what each stream is doing, or waiting for.",
      [] { return without_gil(stream_report); });

  def(m, "is_available(device)", "Whether the device exists and can be used.", is_available);
  def(m, "device_count(device_type: DeviceType)", "How many devices of this kind can be used.",
      [](Device device) { return device_count(device.type); });
  def(m, "device_info(d=None) -> dict[str, str | int]",
      "The name and properties of a device, or of the default one.", properties_of);

  def(m.def_submodule("cuda", "NVIDIA GPUs."), "is_available()", "Whether a GPU can be used.", [] {
    find_gpus();
    return is_available(Device::gpu);
  });
}

}  // namespace mlx_like::python
