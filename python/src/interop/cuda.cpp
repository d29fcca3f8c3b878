// mx.cuda: other frameworks' streams, and partitions of a GPU.
#include <nanobind/stl/pair.h>

#include <exception>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "mlx_like/interop/foreign_streams.h"
#include "mlx_like/interop/partitions.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/event.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/importing.h"
#include "python/src/interop/protocols.h"

namespace mlx_like::python {
namespace {

nb::object imported(const char* module) { return nb::module_::import_(module); }

/// Without looking for GPUs, which would start the driver.
int gpu_index_from(Argument device) {
  const nb::handle object = device.object;
  std::optional<int> index;
  if (is_integer_like(object)) {
    index = device.as<int>();
  } else if (Device own = Device::cpu; nb::try_cast(object, own, /*convert=*/false)) {
    if (own.type == Device::gpu) index = own.index;
  } else if (nb::isinstance<Device::DeviceType>(object)) {
    if (nb::cast<Device::DeviceType>(object) == Device::gpu) index = 0;
  } else if (std::string_view(type_name_of(object)) != "torch.device") {
    device.reject("an int, a Device, mx.gpu or a torch.device");
  } else if (object.attr("type").equal(nb::str("cuda"))) {
    const nb::object given = object.attr("index");
    const nb::object torch_cuda = imported("torch.cuda");
    const bool is_current = given.is_none() && nb::cast<bool>(torch_cuda.attr("is_initialized")());
    index = is_current ? nb::cast<int>(torch_cuda.attr("current_device")())
                       : device.part(given).as<std::optional<int>>().value_or(0);
  }
  if (!index || *index < 0) fail(device.op, nb::repr(object).c_str(), " is not a GPU.");
  return *index;
}

uintptr_t handle_from(Argument stream) {
  const nb::handle object = stream.object;
  if (PyLong_Check(object.ptr())) return stream.as<uint64_t>();
  if (nb::hasattr(object, "__cuda_stream__")) {
    const nb::object answer = call_python(nb::getattr(object, "__cuda_stream__"), nb::tuple());
    const Argument pair{answer.ptr(), stream.op, "__cuda_stream__()"};
    const auto numbers = pair.as<std::vector<uint64_t>>();
    if (numbers.size() != 2 || numbers[0] != 0) {
      fail(stream.op, "__cuda_stream__() gave ", nb::repr(answer).c_str(), ", not (0, handle).");
    }
    return numbers[1];
  }
  if (nb::isinstance(object, imported("ctypes").attr("c_void_p"))) {
    const nb::object value = object.attr("value");
    return value.is_none() ? 0 : stream.part(value).as<uint64_t>();
  }
  // Older versions of cuda-python's handles have only these two.
  if (nb::hasattr(object, "getPtr")) return stream.part(nb::int_(object)).as<uint64_t>();
  if (!is_integer_like(object)) {
    stream.reject("an int, a c_void_p, a CUstream or an object with __cuda_stream__");
  }
  return stream.as<uint64_t>();
}

/// One context manager may be entered by several threads, and more than once.
struct OpenScope {
  const void* context;
  std::unique_ptr<cuda::RawStreamScope> scope;
};
thread_local std::vector<OpenScope> open_scopes;

Stream open_scope(const void* context, int device, uintptr_t handle) {
  auto scope = without_gil([&] { return std::make_unique<cuda::RawStreamScope>(device, handle); });
  return open_scopes.emplace_back(context, std::move(scope)).scope->stream();
}

void close_scope(const void* context) {
  if (open_scopes.empty()) fail("use_raw_stream", "This thread has entered no scope.");
  const bool is_nested = open_scopes.back().context == context;
  without_gil([] {
    const std::unique_ptr<cuda::RawStreamScope> scope = std::move(open_scopes.back().scope);
    open_scopes.pop_back();
    scope->close();
  });
  if (!is_nested) {
    fail<std::runtime_error>(
        "use_raw_stream", "Two scopes on one thread overlapped without nesting, ",
        "so ops ran on the wrong stream. Do not await or yield inside a scope.");
  }
}

struct RawContext {
  int device;
  uintptr_t handle;
  /// What the handle came from, which may own it.
  nb::object source;
};

/// What each entry needs of torch. It lives as long as the process.
struct Torch {
  nb::handle current_device;
  nb::handle current_stream;
  /// It answers much sooner than `current_stream`, but older versions have none.
  const ExchangeTable* table = nullptr;
};

const Torch& loaded_torch() {
  // The GIL guards it. A static's own lock would be held while the import gives the GIL up.
  static Torch torch;
  if (!torch.current_device.is_valid()) {
    const nb::object module = imported("torch");
    torch = {nb::getattr(module.attr("cuda"), "current_device").release(),
             nb::getattr(module.attr("cuda"), "current_stream").release(),
             exchange_table_of(module.attr("Tensor"))};
  }
  return torch;
}

struct TorchContext {
  nb::object inner;

  nb::object leave_inner(const nb::tuple& exception) const {
    return inner.is_none() ? nb::none() : call_python(nb::getattr(inner, "__exit__"), exception);
  }

  /// Tells the inner context of the exception that is being handled, and throws that on. What the
  /// context raises in turn, such as that its capture is spoiled, would only hide the cause.
  [[noreturn]] void abandon(std::exception& cause) const {
    set_python_error(cause);
    nb::python_error error;
    try {
      leave_inner(nb::make_tuple(error.type(), error.value(), nb::none()));
    } catch (const nb::python_error&) {
      throw std::move(error);
    }
    throw std::move(error);
  }
};

Stream enter_torch(TorchContext* self) {
  const Torch& torch = loaded_torch();
  if (!self->inner.is_none()) call_python(nb::getattr(self->inner, "__enter__"), nb::tuple());
  try {
    const int device = nb::cast<int>(call_python(torch.current_device, nb::tuple()));
    return open_scope(self, device,
                      torch.table != nullptr
                          ? current_stream_of(*torch.table, device)
                          : nb::cast<uintptr_t>(torch.current_stream().attr("cuda_stream")));
  } catch (std::exception& error) {
    self->abandon(error);
  }
}

/// Our scope closes first, so that what it submits is still captured.
nb::object exit_torch(TorchContext* self, Argument exception) {
  try {
    close_scope(self);
  } catch (std::exception& error) {
    self->abandon(error);
  }
  return self->leave_inner(nb::borrow<nb::tuple>(exception.object));
}

Tensor flag_from(Argument flag, Device device) {
  if (is_array(flag.object)) {
    const array value = value_of(flag.object);
    return without_gil([&] {
      if (const Device home = home_device(value); home != device) {
        fail(flag.op, "The flag is on ", home, ", and the stream on ", device, ".");
      }
      value.eval();
      return lend(value, device).memory;
    });
  }
  if (is_importable(flag.object)) return device_memory_of(flag);
  if (!is_integer_like(flag.object)) flag.reject("an array, a peer's tensor or an address");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<std::byte*>(flag.as<uint64_t>()), uint32, {}, {}, nullptr};
}

/// Keeps a flag until a later call finds that its stream has passed the wait.
void keep_flag(std::shared_ptr<const void> owner, const Stream& stream) {
  struct Kept {
    Event passed;
    std::shared_ptr<const void> owner;
  };
  static auto& kept = *new std::vector<Kept>;  // The GIL guards it.
  std::erase_if(kept, [](const Kept& flag) { return flag.passed.is_signaled(); });
  const Event passed;
  kept.push_back({passed, std::move(owner)});
  without_gil([&] { passed.signal(1, stream); });
}

void wait_for_value(Argument flag, uint64_t value, StreamOrDevice s) {
  const Stream stream = without_gil([&] { return to_stream(s); });
  if (value > INT32_MAX) fail(flag.op, "The value ", value, " does not fit 32 bits with a sign.");
  if (stream.device.type != Device::gpu) fail(flag.op, stream, " is not on a GPU.");
  Tensor memory = flag_from(flag, stream.device);
  if (element_count(memory.shape) != 1 || (memory.dtype != int32 && memory.dtype != uint32)) {
    fail(flag.op, "The flag must be one int32 or uint32, not ", memory.dtype, " of shape ",
         memory.shape, ".");
  }
  const auto address = reinterpret_cast<uintptr_t>(memory.data);
  if (address == 0 || address % sizeof(uint32_t) != 0) {
    fail(flag.op, "The flag's address, ", address, ", must be a multiple of 4 and not 0.");
  }
  without_gil([&] {
    cuda::stream_wait_value(reinterpret_cast<const uint32_t*>(memory.data),
                            static_cast<uint32_t>(value), stream);
  });
  if (memory.owner) keep_flag(std::move(memory.owner), stream);
}

void bind_foreign_streams(nb::module_& m) {
  constexpr const char* kEnter = "Makes the stream this thread's default, and returns it.";
  constexpr const char* kExit =
      "Submits the live arrays that were built on the stream, and restores the earlier default.";

  const nb::class_<RawContext> raw(m, "RawStreamContext", "What `use_raw_stream` returns.");
  def(raw, "__enter__(self, /) -> Stream", kEnter,
      [](RawContext* self) { return open_scope(self, self->device, self->handle); });
  def(raw, "__exit__(self, /, *exception: object)", kExit,
      [](RawContext* self, Argument /*exception*/) { close_scope(self); });
  def(m, "use_raw_stream(device: object, handle: object) -> RawStreamContext",
      "A context manager inside which this thread's ops run on another framework's stream.\n\n"
      "The device is an int, a Device or a torch.device. The handle is an int, a c_void_p, a\n"
      "CUstream, or anything with `__cuda_stream__`. Entering does not touch it.",
      [](Argument device, Argument handle) {
        return RawContext{gpu_index_from(device), handle_from(handle), nb::borrow(handle.object)};
      });
  def(m, "get_raw_stream(device: object = 0)",
      "The handle of this thread's innermost scope for the device, or 0 if there is none.",
      [](Argument device) { return cuda::get_raw_stream(gpu_index_from(device)); });

  const nb::class_<TorchContext> torch(m, "TorchStreamContext", "What `use_torch_stream` returns.");
  def(torch, "__enter__(self, /) -> Stream", kEnter, enter_torch);
  def(torch, "__exit__(self, /, *exception: object) -> bool | None", kExit, exit_torch);
  def(m, "use_torch_stream(context: object = None) -> TorchStreamContext",
      "A context manager inside which this thread's ops run on torch's current stream.\n\n"
      "A given `torch.cuda.stream(...)` or `torch.cuda.graph(...)` is entered first and left last.",
      [](Argument context) {
        if (!context.is_none() && !nb::hasattr(context.object, "__exit__")) {
          context.reject("a context manager or None");
        }
        loaded_torch();
        return TorchContext{nb::borrow(context.object)};
      });

  def(m, "stream_wait_value(flag: object, value, stream=None)",
      "Makes the stream's later work wait, on the GPU, until a 32-bit flag is at least `value`.\n\n"
      "The flag is a peer's tensor, an array, or an address. Until it is set, loading a kernel or\n"
      "freeing GPU memory blocks in every thread, so whoever sets it must need neither.",
      wait_for_value);
}

nb::tuple to_lists(const cuda::DeviceSplit& split) {
  nb::list streams;
  nb::list resources;
  for (const Stream& stream : split.streams) streams.append(stream);
  for (const cuda::SmResource resource : split.resources) resources.append(resource);
  return nb::make_tuple(streams, resources);
}

void bind_partitions(nb::module_& m) {
  nb::class_<cuda::SmResource>(m, "SmResource", "The multiprocessors of one partition.")
      .def_ro("sm_count", &cuda::SmResource::sm_count, "How many were granted.")
      .def("__repr__", [](cuda::SmResource self) {
        return nb::str(concat("SmResource(sm_count=", self.sm_count, ")").c_str());
      });
  def(m,
      "split_device(device: object, num_groups, min_count) -> "
      "tuple[list[Stream], list[SmResource]]",
      "Streams that each have at least `min_count` multiprocessors to themselves, and last one\n"
      "with the rest. A device has one split at a time, which ends when its streams are dropped.",
      [](Argument device, int groups, int count) {
        const int index = gpu_index_from(device);
        return to_lists(without_gil([&] { return cuda::split_device(index, groups, count); }));
      });
  def(m,
      "split_device_by_sm_count(device: object, sm_counts) -> "
      "tuple[list[Stream], list[SmResource]]",
      "As `split_device`, with a count for each group.",
      [](Argument device, const std::vector<int>& counts) {
        const int index = gpu_index_from(device);
        return to_lists(without_gil([&] { return cuda::split_device_by_sm_count(index, counts); }));
      });
  def(m, "sm_count_constraint(major, minor) -> tuple[int, int]",
      "The least size of a partition, and the multiple that sizes round up to, for a compute\n"
      "capability.",
      cuda::sm_count_constraint);
}

}  // namespace

void bind_cuda(nb::module_& m) {
  auto submodule = nb::borrow<nb::module_>(m.attr("cuda"));
  def(submodule, "get_arch_list() -> list[str]",
      "The architectures of the GPUs, such as 'sm_90'. Kernels are compiled for them at run time.",
      [] {
        std::set<std::string> names;
        without_gil([&] {
          for (int index = 0; index < device_count(Device::gpu); ++index) {
            names.insert(
                std::get<std::string>(device_info({Device::gpu, index}).at("architecture")));
          }
        });
        nb::list list;
        for (const std::string& name : names) list.append(name.c_str());
        return list;
      });
  bind_foreign_streams(submodule);
  bind_partitions(submodule);
  def(m.attr("Stream"), "__cuda_stream__(self, /) -> tuple[int, int]",
      "(0, handle), for another framework to submit to. Keep the stream alive while it does.\n\n"
      "From now on, work on this stream is with the driver when `async_eval` returns.",
      [](const Stream& self) {
        return nb::make_tuple(0, without_gil([&] { return cuda::export_stream(self); }));
      });
}

}  // namespace mlx_like::python
