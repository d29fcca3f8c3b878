#include "mlx_like/distributed/channel.h"

#include <algorithm>

#include "mlx_like/array/eval.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/nodes/action.h"

namespace mlx_like::distributed {
namespace {

using Kind = Exchange::Kind;

template <class Base>
class Collective : public Base {
 public:
  Collective(std::string_view op, std::shared_ptr<Communicator> communicator)
      : op_(op), communicator_(std::move(communicator)) {}

  std::string name() const override { return std::string(op_); }
  Action::Role role() const override { return Action::Role::collective; }
  void skip() const override { communicator_->skip(op_); }

 protected:
  std::string_view op_;
  std::shared_ptr<Communicator> communicator_;
};

class ExchangeAction final : public Collective<ExchangingAction> {
 public:
  ExchangeAction(const Membership& member, const Exchange& exchange)
      : Collective(name_of(exchange.kind), member.communicator),
        exchange_(exchange),
        rank_(member.rank) {}

  Role role() const override { return exchange_.has_peer() ? Role::message : Role::collective; }

  int32_t exchange(Queue& queue, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   bool is_spoiled) const override {
    Exchange exchange = exchange_;
    if (!inputs.empty()) exchange.input = inputs[0].data;
    exchange.output = outputs[0].data;
    exchange.fault = is_spoiled ? rank_ + 1 : 0;
    return communicator_->run(queue, exchange);
  }

 private:
  Exchange exchange_;
  int rank_;
};

class SplitAction final : public Collective<Action> {
 public:
  SplitAction(std::shared_ptr<Communicator> communicator, std::vector<int> members, int new_rank)
      : Collective("split", std::move(communicator)),
        members_(std::move(members)),
        new_rank_(new_rank) {}

  void run(Queue& queue, std::span<const Tensor> /*inputs*/,
           std::span<const Tensor> /*outputs*/) const override {
    part = communicator_->split(queue, members_, new_rank_);
  }

  mutable std::shared_ptr<Communicator> part;

 private:
  std::vector<int> members_;
  int new_rank_;
};

array in_order(const std::shared_ptr<const Action>& action, ActionKind kind,
               const std::vector<array>& inputs, const Shape& shape, Dtype dtype,
               const Stream& stream) {
  array output = apply_action(action->name(), action, inputs, /*row_major_inputs=*/true, {shape},
                              {dtype}, stream, kind)[0];
  add_collective(output.node()->inputs[0]);
  return output;
}

}  // namespace

array Channel::exchange(Kind kind, const std::vector<array>& inputs, const Shape& shape,
                        Dtype dtype, int peer) const {
  check_shape(name_of(kind), shape);
  const int64_t count = element_count(shape) / (kind == Kind::all_gather ? size : 1);
  if (count == 0) return zeros(shape, dtype);
  const Exchange unbound{kind, dtype, count, nullptr, nullptr, peer};
  return in_order(std::make_shared<ExchangeAction>(*this, unbound), ActionKind::exchange, inputs,
                  shape, dtype, stream);
}

std::vector<int64_t> Channel::share(std::span<const int64_t> numbers) const {
  const auto count = static_cast<int64_t>(numbers.size());
  const array own(numbers.begin(), {count}, int64);
  return exchange(Kind::all_gather, {own}, {count * size}, int64).to_vector<int64_t>();
}

Channel Channel::split(std::vector<int> members, int new_rank) const {
  const auto new_size = static_cast<int>(members.size());
  const auto action = std::make_shared<SplitAction>(communicator, std::move(members), new_rank);
  const array done = in_order(action, ActionKind::plain, {}, {1}, uint8, stream);
  eval(done);
  return {{action->part, new_rank, new_size}, stream};
}

const Channel* Channels::choose(StreamOrDevice s) const {
  if (nccl && (!mpi || to_stream(s).device.type == Device::gpu)) return &*nccl;
  return mpi ? &*mpi : nullptr;
}

}  // namespace mlx_like::distributed
