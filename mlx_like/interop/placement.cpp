#include "mlx_like/interop/placement.h"

#include <unordered_set>

#include "mlx_like/array/eval.h"
#include "mlx_like/base/error.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/node.h"
#include "mlx_like/interop/borrowing.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/runtime/streams/submission.h"

namespace mlx_like {

Device device_of(const array& x) {
  const Node& node = *x.node();
  {
    const auto lock = locked(Lock::scheduling);
    const Device device = node.stream.device;
    if (device.type == Device::gpu || node.contents.load() == nullptr) return device;
  }
  // Memory that another framework lends has had no stream.
  return home_device(x);
}

array to_device(const array& x, Device device, StreamOrDevice s) {
  const Stream stream = to_stream(s.is_given() ? s : device);
  if (stream.device != device) fail("to_device", stream, " is not on ", device, ".");
  // A view would leave the elements where they are.
  return device_of(x) == device ? x : where(array(true), x, x, stream);
}

void keep_on_gpu(const array& x, bool keep) {
  if (x.node()->is_literal() || x.size() == 0) return;
  async_eval(x);
  const Device device = default_device();
  const auto lock = locked(Lock::scheduling);
  Storage& storage = *x.node()->contents.load()->storage;
  if (keep && storage.home()->on_host() && device.type == Device::gpu) storage.on(device);
  storage.set_stays(keep);
}

size_t get_array_buffer_size(const std::vector<array>& arrays) {
  std::unordered_set<const Storage*> seen;
  size_t bytes = 0;
  for (const array& x : arrays) {
    if (x.node()->is_literal() || x.size() == 0) continue;
    const Contents* contents = x.node()->contents.load();
    if (contents == nullptr) {
      fail("get_array_buffer_size", "An array of shape ", x.shape(),
           " has no buffer yet. Call eval first.");
    }
    if (seen.insert(contents->storage.get()).second) bytes += contents->storage->home()->bytes();
  }
  return bytes;
}

}  // namespace mlx_like
