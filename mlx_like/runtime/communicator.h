// The contract between `distributed` and the libraries that connect processes.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "mlx_like/base/dtype.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

/// One run of a collective, on row-major memory of the queue's device.
struct Exchange {
  /// A send also copies its input to its output.
  enum class Kind : uint8_t { all_sum, all_max, all_min, all_gather, sum_scatter, send, recv };

  Kind kind;
  Dtype dtype;
  /// The elements of the input or of the output, whichever has fewer. It is not zero.
  int64_t count;
  const std::byte* input;
  std::byte* output;
  /// For send and recv.
  int peer;
  /// This member's rank plus one if a bad index has spoiled its input, and otherwise zero.
  int32_t fault = 0;

  /// Whether it is between two members only.
  bool has_peer() const { return kind == Kind::send || kind == Kind::recv; }
  /// The size of `count` elements.
  size_t bytes() const { return count * size_of(dtype); }
  /// The exchange that goes with it, and leaves in `word` the greatest fault of its sources.
  Exchange of_faults(int32_t& word) const;
};

/// An action that passes bad indices between processes, as kernels pass them between values.
class ExchangingAction : public Action {
 public:
  /// As `run`, which it replaces. It returns the greatest fault of the members that gave an input.
  virtual int32_t exchange(Queue& queue, std::span<const Tensor> inputs,
                           std::span<const Tensor> outputs, bool is_spoiled) const = 0;
  /// With a sound input.
  void run(Queue& queue, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const final {
    exchange(queue, inputs, outputs, /*is_spoiled=*/false);
  }
};

/// The name of its op.
std::string_view name_of(Exchange::Kind kind);

/// One library's link between the members of a group. All of a library's communicators are used by
/// the thread of one stream. A call returns when its work is done, and once one has failed, every
/// later call of that library fails too.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Runs one collective after the work that the queue holds, and returns the greatest fault.
  virtual int32_t run(Queue& queue, const Exchange& exchange) = 0;

  /// Every member calls it, with the ranks that its new group has here, in their new order.
  virtual std::shared_ptr<Communicator> split(Queue& queue, std::span<const int> members,
                                              int new_rank) = 0;

  /// This member has left out a call that the others make, so no later one would meet its match.
  virtual void skip(std::string_view op) = 0;
};

/// A process's place in a group.
struct Membership {
  std::shared_ptr<Communicator> communicator;
  int rank;
  int size;
};

/// How long a member waits for the others: MLX_LIKE_COLLECTIVE_TIMEOUT seconds.
std::chrono::duration<double> collective_timeout();
/// What a member says when that time is up.
std::string timeout_message();

/// Throws, with the reason, unless an MPI library that we support can be opened.
void check_mpi();
/// Joins the processes of the MPI launcher, and waits for them. It is called once.
Membership connect_by_mpi();

/// What a GPU backend that has NCCL also derives from.
class NcclProvider {
 public:
  /// What NCCL calls a unique id.
  using Id = std::array<int64_t, 16>;

  /// Throws, with the reason, unless the library can be opened.
  virtual void check_nccl() const = 0;
  /// Differs between the GPUs of a machine, however each process numbers them.
  virtual int64_t bus_address(int device) const = 0;
  /// One member makes it for all, unless NCCL_COMM_ID is set: each then makes the same.
  virtual Id make_nccl_id() = 0;
  /// Waits for the other members.
  virtual std::shared_ptr<Communicator> connect_by_nccl(int device, const Id& id, int rank,
                                                        int size) = 0;

 protected:
  ~NcclProvider() = default;
};

}  // namespace mlx_like
