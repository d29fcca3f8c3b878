#include "backend/cuda/driver/peer_access.h"

#include <atomic>
#include <vector>

#include "backend/cuda/driver/per_device.h"

namespace mlx_like::cuda {
namespace {

struct Peers {
  explicit Peers(Gpu& /*gpu*/) : offered(Gpu::count()) {}

  std::vector<std::atomic<bool>> offered;
};

}  // namespace

void offer_peer_access(Gpu& gpu, Gpu& peer) {
  if (per_device<Peers>(gpu).offered[peer.index()].exchange(true)) return;
  int can_reach = 0;
  check(driver().cuDeviceCanAccessPeer(&can_reach, gpu.handle(), peer.handle()),
        "cuDeviceCanAccessPeer");
  if (can_reach == 0) return;
  // Access is between primary contexts, and green ones inherit it.
  const ContextScope scope(gpu);
  // It fails if another framework has enabled it or the device has too many peers, and copies work
  // all the same.
  driver().cuCtxEnablePeerAccess(peer.context(), 0);
}

}  // namespace mlx_like::cuda
