// Arrays pass through two staging blocks, a piece at a time. So no count passes MPI's 32 bits,
// halves are reduced as float32, and a call that is given up can touch no array's memory.
#include "mlx_like/runtime/communicator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "backend/cpu/mpi/combiners.h"
#include "backend/cpu/mpi/session.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/error.h"

namespace mlx_like::mpi {
namespace {

using Kind = Exchange::Kind;

constexpr size_t kStagingBytes = size_t{4} << 20;

struct Staging {
  alignas(64) std::byte out[kStagingBytes];
  alignas(64) std::byte in[kStagingBytes];
};

Staging& staging() {
  static auto* const blocks = new Staging;
  return *blocks;
}

void transcribe(const std::byte* from, Dtype from_dtype, std::byte* to, Dtype dtype, size_t count) {
  if (from_dtype != dtype) return convert(from, from_dtype, to, dtype, count);
  std::memcpy(to, from, count * size_of(dtype));
}

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(Comm comm, std::vector<int> members)
      : comm_(comm), members_(std::move(members)) {}

  int32_t run(Queue& /*queue*/, const Exchange& exchange) override {
    const int32_t fault = agree_on(exchange);
    pass(name_of(exchange.kind), exchange);
    return fault;
  }

  std::shared_ptr<Communicator> split(Queue& /*queue*/, std::span<const int> members,
                                      int new_rank) override {
    // MPI_Comm_split cannot time out, so it is called only once all are known to be there.
    session_.call("split", members_,
                  [&](Request* request) { return mpi_.Ibarrier(comm_, request); });
    Comm part = nullptr;
    session_.call_briefly("split",
                          [&] { return mpi_.Comm_split(comm_, members[0], new_rank, &part); });
    std::vector<int> in_world;
    for (const int member : members) in_world.push_back(members_[member]);
    return std::make_shared<MpiCommunicator>(part, std::move(in_world));
  }

  void skip(std::string_view op) override {
    session_.stop(concat('[', op, "] It did not run, since its input or its memory had failed."));
  }

 private:
  /// Returns the greatest fault. It throws unless all mean the same exchange, which MPI takes on
  /// trust: members agree if each has the greatest of a number, and of its negation.
  int32_t agree_on(const Exchange& exchange) {
    const auto kind = static_cast<int64_t>(exchange.has_peer() ? Kind::send : exchange.kind);
    const auto dtype = static_cast<int64_t>(exchange.dtype);
    const std::array<int64_t, 7> own{exchange.fault, kind,           -kind,          dtype,
                                     -dtype,         exchange.count, -exchange.count};
    std::array<int64_t, 7> greatest = own;
    auto* const words = reinterpret_cast<std::byte*>(greatest.data());
    const std::string_view op = name_of(exchange.kind);
    pass(op, {exchange.has_peer() ? exchange.kind : Kind::all_max, int64, std::ssize(own), words,
              words, exchange.peer});
    if (std::equal(own.begin() + 1, own.end(), greatest.begin() + 1))
      return static_cast<int32_t>(greatest[0]);
    const std::string reason =
        concat('[', op, "] This member has ", exchange.count, " elements of ", exchange.dtype,
               ", but another has a different op, dtype or size.");
    session_.stop(reason);
    throw std::runtime_error(reason);
  }

  void pass(std::string_view op, const Exchange& exchange) {
    if (exchange.has_peer()) return pass_message(exchange);
    const bool reduces = exchange.kind != Kind::all_gather;
    const Dtype wire = reduces && is_half(exchange.dtype) ? float32 : exchange.dtype;
    // The input or the output may have a share for each member, and a piece takes from them all.
    const size_t inputs = exchange.kind == Kind::sum_scatter ? members_.size() : 1;
    const size_t outputs = reduces ? 1 : members_.size();
    const size_t most = kStagingBytes / size_of(wire) / (inputs * outputs);
    const auto total = static_cast<size_t>(exchange.count);
    for (size_t first = 0; first < total; first += most) {
      const size_t count = std::min(most, total - first);
      const auto offset = [&](size_t share) {
        return (share * total + first) * size_of(exchange.dtype);
      };
      const size_t piece = count * size_of(wire);
      for (size_t i = 0; i < inputs; ++i) {
        transcribe(exchange.input + offset(i), exchange.dtype, out_ + i * piece, wire, count);
      }
      session_.call(op, members_, [&](Request* request) {
        return start(exchange.kind, wire, static_cast<int>(count), request);
      });
      for (size_t i = 0; i < outputs; ++i) {
        transcribe(in_ + i * piece, wire, exchange.output + offset(i), exchange.dtype, count);
      }
    }
  }

  int start(Kind kind, Dtype dtype, int count, Request* request) const {
    Datatype word = mpi_.word_of(size_of(dtype));
    if (kind == Kind::all_gather) {
      return mpi_.Iallgather(out_, count, word, in_, count, word, comm_, request);
    }
    const auto reduce = kind == Kind::sum_scatter ? mpi_.Ireduce_scatter_block : mpi_.Iallreduce;
    return reduce(out_, in_, count, word, op_for(kind, dtype), comm_, request);
  }

  void pass_message(const Exchange& exchange) {
    const std::span<const int> partner(&members_[exchange.peer], 1);
    Datatype byte = mpi_.word_of(1);
    for (size_t first = 0; first < exchange.bytes(); first += kStagingBytes) {
      const size_t bytes = std::min(kStagingBytes, exchange.bytes() - first);
      if (exchange.kind == Kind::send) {
        std::memcpy(out_, exchange.input + first, bytes);
        session_.call("send", partner, [&](Request* request) {
          return mpi_.Isend(out_, static_cast<int>(bytes), byte, exchange.peer, Session::kTag,
                            comm_, request);
        });
      } else {
        session_.call("recv", partner, [&](Request* request) {
          return mpi_.Irecv(in_, kStagingBytes, byte, exchange.peer, Session::kTag, comm_, request);
        });
      }
      std::memcpy(exchange.output + first, exchange.kind == Kind::send ? out_ : in_, bytes);
    }
  }

  const Library& mpi_ = library();
  Session& session_ = Session::get();
  std::byte* const out_ = staging().out;
  std::byte* const in_ = staging().in;
  Comm comm_;
  /// Their ranks in the world.
  std::vector<int> members_;
};

}  // namespace
}  // namespace mlx_like::mpi

mlx_like::Membership mlx_like::connect_by_mpi() {
  const mpi::Session& session = mpi::Session::get();
  std::vector<int> members(session.size());
  std::iota(members.begin(), members.end(), 0);
  return {std::make_shared<mpi::MpiCommunicator>(session.world(), std::move(members)),
          session.rank(), session.size()};
}
