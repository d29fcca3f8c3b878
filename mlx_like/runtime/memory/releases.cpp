#include "mlx_like/runtime/memory/releases.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

struct Release {
  Fences fences;
  std::shared_ptr<const void> object;
};

struct Collection {
  std::vector<Release> releases;
  /// The task that will take them.
  FenceRef sweep;
};

/// It needs Lock::releases.
Collection& collection() {
  static auto* const instance = new Collection;
  return *instance;
}

class Sweep : public Task {
 public:
  using Task::Task;

  std::string describe() const override { return "the release of borrowed memory"; }
  bool runs_user_code() const override { return true; }

  void run(const Run& /*run*/) override {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    Collection taken;
    {
      const auto lock = locked(Lock::releases);
      std::swap(taken, collection());
    }
    for (Release& release : taken.releases) {
      if (std::ranges::all_of(release.fences, &Fence::settled)) continue;
      call_when_settled(release.fences, [object = std::move(release.object)] {});
    }
  }
};

}  // namespace

void release_when_settled(Fences fences, std::shared_ptr<const void> object) {
  static Worker& worker = Worker::create_internal(Device::cpu);
  const auto lock = locked(Lock::releases);
  Collection& waiting = collection();
  waiting.releases.push_back({std::move(fences), std::move(object)});
  // A sweep that has passed without taking them was lost to a fork.
  if (!waiting.sweep || waiting.sweep->submitted()) {
    waiting.sweep = worker.push(std::make_unique<Sweep>(worker));
  }
}

}  // namespace mlx_like
