#include "mlx_like/runtime/tasks/storage.h"

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/tasks/transfer.h"

namespace mlx_like {
namespace {

/// A value that is read more often than this is worth a copy on the device.
constexpr int kMaxReadsAcrossBus = 4;

bool belongs_to(const Buffer& buffer, Device device) {
  return device.type == Device::cpu ? buffer.on_host() : buffer.place() == place_of(device);
}

}  // namespace

const BufferRef* Storage::find(Device device) {
  if (belongs_to(*home(), device)) return &home();
  if (home()->is_shared()) copies_.clear();
  for (const BufferRef& copy : copies_) {
    if (!belongs_to(*copy, device)) continue;
    if (!copy->ready()->submitted() || !copy->failure()) return &copy;
    // A transfer that ran out of memory may succeed another time.
    copies_.erase(&copy);
    break;
  }
  return nullptr;
}

void Storage::set_stays(bool stays) {
  home()->set_stays(stays);
  for (const BufferRef& copy : copies_) copy->set_stays(stays);
}

bool Storage::take_first_handoff(const Worker& reader) {
  const FenceRef& writer = home()->ready();
  return writer && &writer->worker() != &reader && !std::exchange(is_handed_off_, true);
}

void Storage::prefetch() const {
  constexpr int kCacheLine = 64;
  // A buffer's reference count lies just before it.
  constexpr int kCount = -16;
  const auto* buffer = reinterpret_cast<const char*>((copies_.empty() ? home() : copies_[0]).get());
  for (int at = kCount; at < static_cast<int>(sizeof(Buffer)); at += kCacheLine)
    __builtin_prefetch(buffer + at, 1);
}

const BufferRef& Storage::on(Device device) {
  if (const BufferRef* found = find(device)) return *found;
  copies_.push_back(fresh_copy(device));
  return copies_.back();
}

BufferRef Storage::fresh_copy(Device device) {
  if (device.type == Device::cpu) return download(home(), 0, home()->bytes());
  const bool is_direct = !home()->on_host() && backend_of(device).copies_between_devices();
  return upload(is_direct ? home() : on(Device::cpu), device);
}

const BufferRef& Storage::within_reach_of(Device device) {
  if (const BufferRef* found = find(device)) return *found;
  if (home()->place().kind == Place::Kind::pinned && home()->bytes() <= kMaxBytesAcrossBus &&
      reads_across_bus_ < kMaxReadsAcrossBus) {
    ++reads_across_bus_;
    return home();
  }
  return on(device);
}

}  // namespace mlx_like
