#include <algorithm>

#include "mlx_like/base/error.h"
#include "mlx_like/distributed/channel.h"
#include "mlx_like/distributed/distributed.h"

namespace mlx_like::distributed {

int Group::rank() const {
  const Channel* channel = channels_->choose(Device::cpu);
  return channel != nullptr ? channel->rank : 0;
}

int Group::size() const {
  const Channel* channel = channels_->choose(Device::cpu);
  return channel != nullptr ? channel->size : 1;
}

Group Group::split(int color, int key) const {
  const Channel* channel = channels_->choose(Device::cpu);
  if (channel == nullptr) {
    fail<std::runtime_error>("split", "A process that nothing connects has no group to split.");
  }
  const int64_t own[] = {color, key < 0 ? channel->rank : key};
  const std::vector<int64_t> all = channel->share(own);
  std::vector<int> members;
  for (int member = 0; member < channel->size; ++member) {
    if (all[size_t{2} * member] == color) members.push_back(member);
  }
  std::ranges::stable_sort(members, {}, [&](int member) { return all[size_t{2} * member + 1]; });
  const auto new_rank =
      static_cast<int>(std::ranges::find(members, channel->rank) - members.begin());

  const auto parts = std::make_shared<Channels>();
  if (channels_->mpi) parts->mpi = channels_->mpi->split(members, new_rank);
  if (channels_->nccl) parts->nccl = channels_->nccl->split(members, new_rank);
  return Group(parts);
}

}  // namespace mlx_like::distributed
