#pragma once

#include <optional>
#include <span>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/communicator.h"

namespace mlx_like::distributed {

/// A group on one library. All of a library's channels share its stream.
struct Channel : Membership {
  /// The lazy output of an exchange, which has no rules for the transforms. Only a recv has no
  /// input.
  array exchange(Exchange::Kind kind, const std::vector<array>& inputs, const Shape& shape,
                 Dtype dtype, int peer = 0) const;

  /// Each member's numbers, in the order of their ranks. It waits for them.
  std::vector<int64_t> share(std::span<const int64_t> numbers) const;

  /// As Communicator::split. It waits for the members.
  Channel split(std::vector<int> members, int new_rank) const;

  Stream stream;
};

/// What a group has. With neither, it is this process alone.
struct Channels {
  /// That of the stream's device if the group has it, else the other one, else null.
  const Channel* choose(StreamOrDevice s) const;

  std::optional<Channel> mpi;
  std::optional<Channel> nccl;
};

}  // namespace mlx_like::distributed
