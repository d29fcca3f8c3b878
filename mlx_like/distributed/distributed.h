// Groups of processes, and the ops between their members: on NCCL for a GPU, and on MPI for the
// CPU.
//
// The ops are lazy, and run on a stream of their own in the order in which the process built them.
// Evaluating one runs all the earlier ones first, also those whose results were dropped.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "mlx_like/array/array.h"

namespace mlx_like::distributed {

struct Channels;

/// Processes that take part in the same collectives. Copies are cheap.
class Group {
 public:
  /// For `init` and `split`.
  explicit Group(std::shared_ptr<const Channels> channels) : channels_(std::move(channels)) {}

  /// This process's position, from 0.
  int rank() const;
  /// The number of members.
  int size() const;
  /// The members that give the same colour, ordered by key or, where that is negative, by rank.
  /// Every member must call it, and it waits for them.
  Group split(int color, int key = -1) const;

  /// For the collectives.
  const Channels& channels() const { return *channels_; }

 private:
  std::shared_ptr<const Channels> channels_;
};

/// The default is `init()`.
using OptionalGroup = std::optional<Group>;

/// Whether the library of "mpi" or "nccl", or with "any" either, can be used.
bool is_available(const std::string& backend = "any");

/// The group of all the processes that mpirun, torchrun or srun started; the first call waits for
/// them. It throws if there are several and nothing connects them. A process that is alone is a
/// group of one, or if `strict` an error. Once a
/// backend has connected them, "any" gives that group.
Group init(bool strict = false, const std::string& backend = "any");

// In a group that has both libraries, the device of `s` chooses between them.

/// The members' arrays combined element by element. Every member gets the result.
array all_sum(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
array all_max(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
array all_min(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
/// The members' arrays, joined along the first axis in the order of their ranks.
array all_gather(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
/// This member's share of the first axis of the members' sum.
array sum_scatter(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});

/// `x`, once it has been sent. Later collectives may wait until `dst` has received it.
array send(const array& x, int dst, const OptionalGroup& group = {}, StreamOrDevice s = {});
/// What `src` sends. The shape and dtype, or those of `x`, must be the ones that it sent.
array recv(const Shape& shape, Dtype dtype, int src, const OptionalGroup& group = {},
           StreamOrDevice s = {});
array recv_like(const array& x, int src, const OptionalGroup& group = {}, StreamOrDevice s = {});

}  // namespace mlx_like::distributed
