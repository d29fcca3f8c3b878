#include "mlx_like/interop/exchange.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "mlx_like/array/eval.h"
#include "mlx_like/base/error.h"
#include "mlx_like/interop/foreign_streams.h"
#include "mlx_like/interop/read_only.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

struct NamedStream {
  Stream stream;
  uintptr_t handle = 0;
};

thread_local std::map<int, NamedStream> import_streams;

uintptr_t nonzero(uintptr_t handle) { return handle == 0 ? kLegacyStream : handle; }

/// The thread's default stream, if another framework owns it.
std::optional<NamedStream> scope_stream(int device) {
  const Stream stream = default_stream({Device::gpu, device});
  if (!stream.state()->is_foreign) return std::nullopt;
  return NamedStream{stream, nonzero(cuda::export_stream(stream))};
}

const Stream* import_stream_named(int device, uintptr_t handle) {
  const auto found = import_streams.find(device);
  const bool is_named = found != import_streams.end() && found->second.handle == handle;
  return is_named ? &found->second.stream : nullptr;
}

/// Calls `make` with the stream that has this handle, in a scope if the thread has no such stream.
template <class Make>
array on_stream(int device, uintptr_t handle, const Make& make) {
  if (const auto scoped = scope_stream(device); scoped && scoped->handle == nonzero(handle)) {
    return make(scoped->stream);
  }
  if (const Stream* stream = import_stream_named(device, handle)) return make(*stream);
  cuda::RawStreamScope scope(device, handle);
  array result = make(scope.stream());
  scope.close();
  return result;
}

/// The same bits, row-major, in memory of their own. `contiguous` alone may share its input's.
array copy_of(const array& x, StreamOrDevice s) {
  return contiguous(where(array(true), x, x, s), /*allow_col_major=*/false, s);
}

/// A stride that is never stepped along is arbitrary, and must not decide whether memory is shared.
void reset_unused_strides(Tensor& tensor, int64_t unit) {
  const bool is_empty = element_count(tensor.shape) == 0;
  int64_t row_major = unit;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (is_empty || tensor.shape[axis] == 1) tensor.strides[axis] = row_major;
    row_major *= std::max<int64_t>(tensor.shape[axis], 1);
  }
  if (is_empty) tensor.data = nullptr;
}

/// Packs the elements from this axis on in row-major order, and returns the end of what it wrote.
std::byte* pack(const Tensor& tensor, size_t axis, const std::byte* from, std::byte* to) {
  const auto size = static_cast<int64_t>(size_of(tensor.dtype));
  const size_t axes_left = tensor.shape.size() - axis;
  if (axes_left == 0 || (axes_left == 1 && tensor.strides[axis] == size)) {
    const int64_t bytes = axes_left == 0 ? size : size * tensor.shape[axis];
    std::memcpy(to, from, bytes);
    return to + bytes;
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    to = pack(tensor, axis + 1, from + i * tensor.strides[axis], to);
  }
  return to;
}

array copy_from_host(const Tensor& tensor) {
  return array::from_writer(tensor.shape, tensor.dtype, [&](void* to) {
    if (tensor.data != nullptr) pack(tensor, 0, tensor.data, static_cast<std::byte*>(to));
  });
}

bool is_aligned(const Tensor& tensor) {
  auto bits = reinterpret_cast<uintptr_t>(tensor.data);
  for (const int64_t stride : tensor.strides) bits |= static_cast<uintptr_t>(stride);
  return bits % size_of(tensor.dtype) == 0;
}

array share(ForeignMemory memory, const Stream& ready_on) {
  Tensor& tensor = memory.tensor;
  for (int64_t& stride : tensor.strides) stride /= static_cast<int64_t>(size_of(tensor.dtype));
  if (memory.is_read_only) mark_read_only(tensor);
  return borrow(tensor, memory.device, ready_on);
}

/// Memory that is not aligned is read as bytes.
array copy_on_device(ForeignMemory memory, const Stream& ready_on) {
  const Stream stream = ready_on == Stream() ? default_stream(memory.device) : ready_on;
  if (is_aligned(memory.tensor)) return copy_of(share(std::move(memory), ready_on), stream);
  const Dtype dtype = std::exchange(memory.tensor.dtype, uint8);
  memory.tensor.shape.push_back(static_cast<int64_t>(size_of(dtype)));
  memory.tensor.strides.push_back(1);
  const array bytes = share(std::move(memory), ready_on);
  return copy_of(squeeze(view(bytes, dtype, stream), -1, stream), stream);
}

array snapshot(ForeignMemory memory, std::optional<uintptr_t> handle) {
  if (memory.device.type == Device::cpu) return copy_from_host(memory.tensor);
  const int device = memory.device.index;
  const auto queue_copy = [&](const Stream& ready_on) {
    array copy = copy_on_device(std::move(memory), ready_on);
    async_eval(copy);
    return copy;
  };
  array copy = handle ? on_stream(device, *handle, queue_copy) : queue_copy({});
  // On a stream of ours, only a wait puts the copy before the producer's next write.
  if (!handle || import_stream_named(device, *handle) != nullptr) copy.eval();
  return copy;
}

Loan lend_normalised(const array& x, Device device, std::optional<uintptr_t> stream) {
  Loan loan = lend(x, device, stream);
  reset_unused_strides(loan.memory, 1);
  return loan;
}

}  // namespace

uintptr_t import_stream(int device) {
  // torch refuses to be told of the per-thread stream.
  if (const auto scoped = scope_stream(device); scoped && scoped->handle != kPerThreadStream) {
    return scoped->handle;
  }
  NamedStream& named = import_streams[device];
  if (named.handle == 0) {
    named.stream = new_stream({Device::gpu, device});
    named.handle = cuda::export_stream(named.stream);
  }
  return named.handle;
}

uintptr_t announced_stream(int device) {
  const auto scoped = scope_stream(device);
  return scoped ? scoped->handle : kLegacyStream;
}

Export export_memory(const char* op, const array& x, const ExportOptions& options,
                     bool can_mark_read_only) {
  const Device home = home_device(x);
  const Device device = options.device.value_or(home);
  const auto stream = device.type == Device::gpu ? options.stream : std::nullopt;
  const auto require_leave_to_copy = [&](const auto&... reason) {
    if (options.copy == false) fail<ExchangeError>(op, "copy=False cannot be met: ", reason...);
  };

  if (device != home) {
    require_leave_to_copy("the array is on ", home, ", not on ", device, ".");
  } else if (options.copy != true) {
    Loan loan = lend_normalised(x, device, stream);
    const bool is_protected = is_read_only(loan.memory.data);
    if (std::ranges::any_of(loan.memory.strides, [](int64_t stride) { return stride < 0; })) {
      require_leave_to_copy("the strides ", loan.memory.strides, " are not all positive.");
    } else if (is_protected && !can_mark_read_only) {
      require_leave_to_copy("the memory is read-only, which DLPack can say only from 1.0.");
    } else {
      return {.source = x, .loan = std::move(loan), .is_read_only = is_protected};
    }
  }

  // On the consumer's stream, the copy follows whatever the consumer has written to shared memory.
  const auto copy_on = [&](StreamOrDevice s) { return copy_of(x, s); };
  const array copy = stream ? on_stream(device.index, *stream, copy_on) : copy_on(device);
  return {.source = copy, .loan = lend_normalised(copy, device, stream), .is_copy = true};
}

array import_memory(const char* op, ForeignMemory memory, const ImportOptions& options) {
  Tensor& tensor = memory.tensor;
  check_shape(op, tensor.shape);
  if (tensor.data == nullptr && element_count(tensor.shape) > 0) {
    fail<ExchangeError>(op, "A tensor of shape ", tensor.shape, " has a null address.");
  }
  reset_unused_strides(tensor, static_cast<int64_t>(size_of(tensor.dtype)));

  const Device home = memory.device;
  const Device device = options.device.value_or(home);
  const auto stream = home.type == Device::gpu ? options.stream : std::nullopt;
  if (device == home && is_aligned(tensor) && options.copy != true) {
    const auto share_after = [&](const Stream& s) { return share(std::move(memory), s); };
    return stream ? on_stream(home.index, *stream, share_after) : share_after({});
  }
  if (options.copy == false) {
    fail<ExchangeError>(op, "copy=False cannot be met: the memory is ",
                        device == home ? concat("not aligned for ", tensor.dtype)
                                       : concat("on ", home, ", not on ", device),
                        ".");
  }
  const array copy = snapshot(std::move(memory), stream);
  return device == home ? copy : copy_of(copy, device);
}

array independent(const array& x) {
  if (!is_shared(x)) return x;
  const Device device = home_device(x);
  array copy = copy_of(x, device);
  if (device.type == Device::cpu) {
    copy.eval();
  } else {
    async_eval(copy);
  }
  return copy;
}

}  // namespace mlx_like
