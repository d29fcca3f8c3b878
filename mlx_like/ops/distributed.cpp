#include "mlx_like/ops/distributed.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string_view>

#include "mlx_like/base/error.h"

namespace mlx_like::distributed {
namespace {

constexpr std::array<std::string_view, 5> kBackends{"any", "ring", "mpi", "nccl", "jaccl"};

[[noreturn]] void fail_without_peer(std::string_view op, int peer) {
  fail(op, "The group has one member, so there is no other process of rank ", peer, ".");
}

}  // namespace

Group Group::split(int /*color*/, int /*key*/) const {
  fail<std::runtime_error>("split", "A group of ", size_, " cannot be split.");
}

bool is_available(const std::string& /*backend*/) { return false; }

Group init(bool strict, const std::string& backend) {
  if (std::ranges::find(kBackends, backend) == kBackends.end()) {
    fail("init", "The backend is '", backend,
         "', but must be 'any', 'ring', 'mpi', 'nccl' or 'jaccl'.");
  }
  if (strict) {
    fail<std::runtime_error>("init", "No backend connects processes. Without `strict`, the group ",
                             "is this process alone.");
  }
  return {0, 1};
}

array all_sum(const array& x, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) { return x; }

array all_max(const array& x, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) { return x; }

array all_min(const array& x, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) { return x; }

array all_gather(const array& x, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) { return x; }

array sum_scatter(const array& x, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) {
  return x;
}

array send(const array& /*x*/, int dst, const OptionalGroup& /*group*/, StreamOrDevice /*s*/) {
  fail_without_peer("send", dst);
}

array recv(const Shape& /*shape*/, Dtype /*dtype*/, int src, const OptionalGroup& /*group*/,
           StreamOrDevice /*s*/) {
  fail_without_peer("recv", src);
}

array recv_like(const array& x, int src, const OptionalGroup& group, StreamOrDevice s) {
  return recv(x.shape(), x.dtype(), src, group, s);
}

}  // namespace mlx_like::distributed
