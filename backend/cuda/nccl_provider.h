#pragma once

#include "mlx_like/runtime/communicator.h"

namespace mlx_like::cuda::nccl {

class Provider : public NcclProvider {
 public:
  void check_nccl() const override;
  int64_t bus_address(int device) const override;
  Id make_nccl_id() override;
  std::shared_ptr<Communicator> connect_by_nccl(int device, const Id& id, int rank,
                                                int size) override;

 protected:
  ~Provider() = default;
};

}  // namespace mlx_like::cuda::nccl
