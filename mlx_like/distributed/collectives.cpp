// A result that is the same on every member counts as one value, and so does its cotangent. So the
// gradient of a sum or a gather needs no communication.
#include "mlx_like/base/error.h"
#include "mlx_like/distributed/channel.h"
#include "mlx_like/distributed/distributed.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/transforms/sweep/custom_rules.h"

namespace mlx_like::distributed {
namespace {

using Kind = Exchange::Kind;

bool is_extreme(Kind kind) { return kind == Kind::all_max || kind == Kind::all_min; }

/// Turns the bits of floats into integers of the same order, and back.
array in_integer_order(const array& bits) {
  const Dtype dtype = bits.dtype();
  const array magnitude = nodes::literal(dtype == int64 ? INT64_MAX : INT32_MAX, dtype);
  return where(less(bits, nodes::literal(0, dtype)), bitwise_xor(bits, magnitude), bits);
}

/// An op of one input on one channel, with its rules.
struct Collective {
  array operator()(const array& x) const {
    auto rules = std::make_shared<CustomRules>();
    rules->vjp = [*this](const Arrays& in, const Arrays& out, const Tangents& cotangents,
                         const std::vector<bool>& /*wanted*/) {
      return Tangents{vjp(in[0], out[0], cotangents[0].value())};
    };
    rules->jvp = [*this](const Arrays& in, const Arrays& out, const Tangents& tangents) {
      return Tangents{jvp(in[0], out[0], tangents[0].value())};
    };
    rules->vmap = [*this](const Arrays& in, const std::vector<bool>& /*mapped*/, int64_t /*size*/) {
      return Arrays{vmap(in[0])};
    };
    return with_rules(std::move(rules), {x}, {value(x)})[0];
  }

  array value(const array& x) const {
    if (is_extreme(kind) && is_floating(x.dtype())) return extreme_of_floats(x);
    Shape shape = x.shape();
    if (kind == Kind::all_gather) {
      if (shape.empty()) shape.push_back(1);
      shape[0] = nodes::checked_product("all_gather", shape[0], channel.size);
    } else if (kind == Kind::sum_scatter) {
      shape[0] /= channel.size;
    }
    // NCCL has no arithmetic on 16-bit integers.
    const bool widens = channel.stream.device.type == Device::gpu && kind != Kind::all_gather &&
                        kind != Kind::send && (x.dtype() == int16 || x.dtype() == uint16);
    const array sent = widens ? astype(x, int32) : x;
    return astype(channel.exchange(kind, {sent}, shape, sent.dtype(), peer), x.dtype());
  }

  /// A library's own comparison may drop a NaN. As an integer it has the place that beats all.
  array extreme_of_floats(const array& x) const {
    const Dtype wide = accumulator_of(x.dtype());
    const Dtype integer = wide == float64 ? int64 : int32;
    const int64_t highest = wide == float64 ? INT64_MAX : INT32_MAX;
    const array nan = nodes::literal(kind == Kind::all_max ? highest : -highest - 1, integer);
    const array keys = where(isnan(x), nan, in_integer_order(view(astype(x, wide), integer)));
    return astype(view(in_integer_order(value(keys)), wide), x.dtype());
  }

  array vjp(const array& x, const array& y, const array& g) const {
    if (is_extreme(kind)) return multiply(g, part_in_extreme(x, y));
    if (kind == Kind::sum_scatter) return other(Kind::all_gather)(g);
    if (kind != Kind::all_gather) return g;
    const int64_t rows = y.shape()[0] / channel.size;
    return reshape(nodes::slice_axis(g, 0, channel.rank * rows, (channel.rank + 1) * rows, {}),
                   x.shape());
  }

  array jvp(const array& x, const array& y, const array& t) const {
    if (is_extreme(kind)) return other(Kind::all_sum)(multiply(t, part_in_extreme(x, y)));
    return kind == Kind::send ? t : (*this)(t);
  }

  array vmap(const array& batch) const {
    if (kind == Kind::send) {
      fail("send", "It cannot be mapped, since a recv has no input that says so. Send the batch.");
    }
    if (kind != Kind::all_gather && kind != Kind::sum_scatter) return (*this)(batch);
    const array by_rows = batch.ndim() == 1 ? expand_dims(batch, 0) : swapaxes(batch, 0, 1);
    return swapaxes((*this)(by_rows), 0, 1);
  }

  /// Members that tie share the derivative.
  array part_in_extreme(const array& x, const array& y) const {
    const array wins = astype(equal(x, y), float32);
    return astype(divide(wins, other(Kind::all_sum)(wins)), x.dtype());
  }

  Collective other(Kind other_kind) const { return {other_kind, channel}; }

  Kind kind;
  Channel channel;
  int peer = 0;
};

std::optional<Channel> channel_of(const OptionalGroup& given, StreamOrDevice s) {
  const Group group = given ? *given : init();
  const Channel* channel = group.channels().choose(s);
  return channel != nullptr ? std::optional(*channel) : std::nullopt;
}

array collective(Kind kind, const array& x, const OptionalGroup& group, StreamOrDevice s) {
  const std::optional<Channel> channel = channel_of(group, s);
  if (!channel) return x;
  if (is_extreme(kind) && is_complex(x.dtype())) {
    fail(name_of(kind), "It takes no complex numbers. Reduce their parts.");
  }
  if (kind == Kind::sum_scatter && (x.ndim() == 0 || x.shape()[0] % channel->size != 0)) {
    fail("sum_scatter", "Shape ", x.shape(), " has no first axis that divides among ",
         channel->size, " members.");
  }
  return Collective{kind, *channel}(x);
}

Channel channel_to(std::string_view op, int peer, const OptionalGroup& group, StreamOrDevice s) {
  const std::optional<Channel> channel = channel_of(group, s);
  if (!channel || channel->size == 1) {
    fail(op, "The group has one member, so there is no other process of rank ", peer, ".");
  }
  if (peer < 0 || peer >= channel->size || peer == channel->rank) {
    fail(op, "Rank ", peer, " is no other member: this is rank ", channel->rank, " of ",
         channel->size, ".");
  }
  return *channel;
}

}  // namespace

array all_sum(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return collective(Kind::all_sum, x, group, s);
}

array all_max(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return collective(Kind::all_max, x, group, s);
}

array all_min(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return collective(Kind::all_min, x, group, s);
}

array all_gather(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return collective(Kind::all_gather, x, group, s);
}

array sum_scatter(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return collective(Kind::sum_scatter, x, group, s);
}

array send(const array& x, int dst, const OptionalGroup& group, StreamOrDevice s) {
  return Collective{Kind::send, channel_to("send", dst, group, s), dst}(x);
}

array recv(const Shape& shape, Dtype dtype, int src, const OptionalGroup& group, StreamOrDevice s) {
  return channel_to("recv", src, group, s).exchange(Kind::recv, {}, shape, dtype, src);
}

array recv_like(const array& x, int src, const OptionalGroup& group, StreamOrDevice s) {
  note_use_of_extents();
  return recv(x.shape(), x.dtype(), src, group, s);
}

}  // namespace mlx_like::distributed
