#include "backend/cuda/nccl_provider.h"

#include <bit>

#include "backend/cuda/libraries/nccl/session.h"
#include "backend/cuda/memory/allocation.h"
#include "backend/cuda/queue.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/fork.h"

namespace mlx_like::cuda::nccl {
namespace {

using Kind = Exchange::Kind;

/// NCCL has no 16-bit integers, so the ops widen those. A complex number is two of its type.
Type type_of(Dtype dtype) {
  // clang-format off
  switch (dtype) {
    case bool_:
    case uint8:    return Type::uint8;
    case uint32:   return Type::uint32;
    case uint64:   return Type::uint64;
    case int8:     return Type::int8;
    case int32:    return Type::int32;
    case int64:    return Type::int64;
    case float16:  return Type::float16;
    case bfloat16: return Type::bfloat16;
    case float64:  return Type::float64;
    default:       return Type::float32;
  }
  // clang-format on
}

Op op_of(Kind kind, Dtype dtype) {
  if (kind == Kind::all_min) return Op::min;
  return kind == Kind::all_max || dtype == bool_ ? Op::max : Op::sum;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Comm& comm, int32_t& fault) : comm_(comm), fault_(fault) {}

  // An aborted kernel ends like any other, with garbage for a result. Only by waiting here can the
  // failure reach the output before anything reads it.
  int32_t run(Queue& queue, const Exchange& exchange) override {
    CUstream stream = static_cast<CudaQueue&>(queue).stream();
    if (exchange.kind == Kind::send) queue.copy(exchange.output, exchange.input, exchange.bytes());
    const auto finish = [&] {
      const std::shared_ptr<Marker> end = queue.mark();
      poll_until([&] { return session_.has_stopped() || end->completed(); });
    };
    // The calls of a group share their launch.
    const auto start_both = [&] {
      api().GroupStart();
      const Result results[] = {start(exchange, stream), start(exchange.of_faults(fault_), stream),
                                api().GroupEnd()};
      for (const Result result : results) check(result, name_of(exchange.kind));
      return results[2];
    };
    session_.call(name_of(exchange.kind), comm_, start_both, finish);
    return fault_;
  }

  std::shared_ptr<Communicator> split(Queue& queue, std::span<const int> members,
                                      int new_rank) override {
    static_cast<CudaQueue&>(queue).gpu().take_thread();
    Comm& part = session_.new_place();
    session_.call("split", comm_,
                  [&] { return api().CommSplit(comm_, members[0], new_rank, &part, nullptr); });
    // The new one may become ready later than its parent.
    session_.call("split", part, [] { return Result::in_progress; });
    return std::make_shared<NcclCommunicator>(part, fault_);
  }

  void skip(std::string_view op) override {
    if (Fork::lost_the_gpu()) return;
    session_.stop(concat('[', op, "] It did not run, since its input or its memory had failed."));
  }

 private:
  Result start(const Exchange& e, CUstream stream) const {
    switch (e.kind) {
      case Kind::send:
        return api().Send(e.input, e.bytes(), Type::uint8, e.peer, comm_, stream);
      case Kind::recv:
        return api().Recv(e.output, e.bytes(), Type::uint8, e.peer, comm_, stream);
      case Kind::all_gather:
        return api().AllGather(e.input, e.output, e.bytes(), Type::uint8, comm_, stream);
      default: {
        const auto reduce = e.kind == Kind::sum_scatter ? api().ReduceScatter : api().AllReduce;
        return reduce(e.input, e.output, e.count * (is_complex(e.dtype) ? 2 : 1), type_of(e.dtype),
                      op_of(e.kind, e.dtype), comm_, stream);
      }
    }
  }

  Session& session_ = Session::get();
  Comm& comm_;
  /// In pinned memory that lasts. One call is under way at a time, so all groups share it.
  int32_t& fault_;
};

}  // namespace

void Provider::check_nccl() const { api(); }

int64_t Provider::bus_address(int device) const {
  const Gpu& gpu = Gpu::at(device);
  return int64_t{gpu.attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)} << 32 |
         gpu.attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) << 16 |
         gpu.attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
}

Provider::Id Provider::make_nccl_id() {
  nccl::Id id{};
  check(api().GetUniqueId(&id), "init");
  return std::bit_cast<Id>(id);
}

std::shared_ptr<Communicator> Provider::connect_by_nccl(int device, const Id& id, int rank,
                                                        int size) {
  const ContextScope scope(Gpu::at(device));
  auto* const fault = static_cast<int32_t*>(allocate_pinned(Gpu::at(device), sizeof(int32_t)));
  if (fault == nullptr) fail<OutOfMemory>("init", "There is no pinned memory left for NCCL.");
  Session& session = Session::get();
  Comm& comm = session.new_place();
  Config config;
  session.call("init", comm, [&] {
    return api().CommInitRankConfig(&comm, size, std::bit_cast<nccl::Id>(id), rank, &config);
  });
  return std::make_shared<NcclCommunicator>(comm, *fault);
}

}  // namespace mlx_like::cuda::nccl
