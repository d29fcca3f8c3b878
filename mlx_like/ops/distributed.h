// Groups of processes, and the ops between their members. There is no backend that connects
// processes, so every group has one member: a collective is the identity, and there is no peer.
#pragma once

#include <optional>
#include <string>

#include "mlx_like/array/array.h"

namespace mlx_like::distributed {

class Group {
 public:
  /// This process's position, from 0.
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// The members that give the same colour, ordered by key or, where that is negative, by rank.
  Group split(int color, int key = -1) const;

 private:
  Group(int rank, int size) : rank_(rank), size_(size) {}
  friend Group init(bool strict, const std::string& backend);

  int rank_;
  int size_;
};

/// The default is the group of all processes.
using OptionalGroup = std::optional<Group>;

/// Whether this backend, or with "any" some backend, can connect processes.
bool is_available(const std::string& backend = "any");

/// The group of all processes. Without a backend that is this process alone, or if `strict` an
/// error.
Group init(bool strict = false, const std::string& backend = "any");

array all_sum(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
array all_max(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
array all_min(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
/// The members' arrays, joined along the first axis in the order of their ranks.
array all_gather(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});
/// This member's share of the first axis of the members' sum.
array sum_scatter(const array& x, const OptionalGroup& group = {}, StreamOrDevice s = {});

array send(const array& x, int dst, const OptionalGroup& group = {}, StreamOrDevice s = {});
array recv(const Shape& shape, Dtype dtype, int src, const OptionalGroup& group = {},
           StreamOrDevice s = {});
array recv_like(const array& x, int src, const OptionalGroup& group = {}, StreamOrDevice s = {});

}  // namespace mlx_like::distributed
