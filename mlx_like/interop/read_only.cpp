#include "mlx_like/interop/read_only.h"

#include <pthread.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

namespace mlx_like {
namespace {

struct Range {
  const std::byte* first;
  const std::byte* last;
};

struct Registry {
  std::mutex mutex;
  std::list<Range> ranges;
};

/// Never destroyed, since owners may outlive `main`.
Registry& registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

class Mark {
 public:
  Mark(Range range, std::shared_ptr<const void> owner) : owner_(std::move(owner)) {
    const std::lock_guard lock(registry().mutex);
    entry_ = registry().ranges.insert(registry().ranges.end(), range);
  }
  ~Mark() {
    const std::lock_guard lock(registry().mutex);
    registry().ranges.erase(entry_);
  }
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;

 private:
  std::shared_ptr<const void> owner_;
  std::list<Range>::iterator entry_;
};

}  // namespace

void mark_read_only(Tensor& tensor) {
  if (tensor.data == nullptr) return;
  Range range{tensor.data, tensor.data};
  const auto size = static_cast<int64_t>(size_of(tensor.dtype));
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
    (reach < 0 ? range.first : range.last) += reach;
  }
  tensor.owner = std::make_shared<Mark>(range, std::move(tensor.owner));
}

bool is_read_only(const std::byte* address) {
  const std::lock_guard lock(registry().mutex);
  return std::ranges::any_of(registry().ranges, [&](const Range& range) {
    return range.first <= address && address <= range.last;
  });
}

}  // namespace mlx_like
