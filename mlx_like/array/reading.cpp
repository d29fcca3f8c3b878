#include "mlx_like/array/reading.h"

#include <cstring>

#include "mlx_like/array/wrapping.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/runtime/streams/worker.h"
#include "mlx_like/runtime/tasks/transfer.h"

namespace mlx_like {
namespace {

/// Elements that lie somewhere in a buffer on the host. `origin` is the first one's byte offset.
struct HostElements {
  BufferRef buffer;
  int64_t origin;
};

/// A small view of a large value on a GPU fetches only the stretch that it covers.
HostElements fetch(const Node& node, const Contents& contents) {
  const auto itemsize = static_cast<int64_t>(size_of(node.dtype));
  const auto [low, high] = span_of(node.shape, contents.strides);
  const int64_t first = contents.offset + low;
  const int64_t last = contents.offset + high;
  const size_t bytes = (last - first + 1) * itemsize;
  Storage& storage = *contents.storage;
  const auto lock = locked(Lock::scheduling);
  if (storage.find(Device::cpu) == nullptr && storage.home()->bytes() > kMaxBytesAcrossBus &&
      bytes < storage.home()->bytes() / 2) {
    return {download(storage.home(), first * itemsize, bytes),
            (contents.offset - first) * itemsize};
  }
  return {storage.on(Device::cpu), contents.offset * itemsize};
}

template <class T>
void pack(const T* from, const Shape& shape, const Strides& strides, T* to) {
  const size_t inner = shape.size() - 1;
  Shape index(inner);
  for (const T* end = to + element_count(shape); to != end;) {
    for (int64_t i = 0; i < shape[inner]; ++i) *to++ = from[i * strides[inner]];
    for (size_t axis = inner; axis-- > 0;) {
      if (++index[axis] < shape[axis]) {
        from += strides[axis];
        break;
      }
      from -= strides[axis] * (shape[axis] - 1);
      index[axis] = 0;
    }
  }
}

HostElements packed(const HostElements& strided, const Node& node, const Strides& strides) {
  auto buffer = std::make_shared<Buffer>(Place{}, element_count(node.shape) * size_of(node.dtype));
  buffer->allocate(nullptr);
  with_element_type(node.dtype, [&]<class T>() {
    pack(reinterpret_cast<const T*>(strided.buffer->memory() + strided.origin), node.shape, strides,
         reinterpret_cast<T*>(buffer->memory()));
  });
  return {buffer, 0};
}

}  // namespace

void raise_unread_notice(const Node& node) {
  if (node.is_literal()) return;
  const IndexStatusRef& notice = node.contents.load(std::memory_order_acquire)->notice;
  if (notice && notice->wait() && !notice->failure()->was_read()) notice->failure()->raise();
}

void await(const Node& node) {
  if (node.is_literal()) return;
  // This also waits for a rollback, which may give the storage another home.
  raise_unread_notice(node);
  const Contents& contents = *node.contents.load(std::memory_order_acquire);
  contents.storage->home()->wait();
  if (contents.index_status && contents.index_status->wait())
    contents.index_status->failure()->raise();
}

void compute(const array& x, plan::Destination destination) {
  Node* root = x.node().get();
  plan::schedule({&root, 1}, destination, /*is_awaited=*/true).wait();
  await(*root);
}

const std::byte* elements_on_host(const Node& node) {
  alignas(8) static constexpr std::byte kNothing{};
  if (element_count(node.shape) == 0) return &kNothing;
  Contents& contents = *node.contents.load(std::memory_order_acquire);
  const Buffer& home = *contents.storage->home();
  if (home.ready()) home.ready()->check_not_being_captured();
  if (!home.is_shared()) {
    const auto lock = locked(Lock::scheduling);
    if (contents.host_elements != nullptr && !contents.host_buffer->failure())
      return contents.host_elements;
  }
  HostElements elements = fetch(node, contents);
  elements.buffer->wait();
  if (!is_row_major(node.shape, contents.strides)) {
    elements = packed(elements, node, contents.strides);
  }
  if (home.is_shared()) {
    static thread_local BufferRef snapshot;
    if (elements.buffer.get() != &home) snapshot = elements.buffer;
    return elements.buffer->memory() + elements.origin;
  }
  const auto lock = locked(Lock::scheduling);
  if (contents.host_elements == nullptr) {
    contents.host_elements = elements.buffer->memory() + elements.origin;
    contents.host_buffer = std::move(elements.buffer);
  }
  return contents.host_elements;
}

}  // namespace mlx_like
