#include "mlx_like/transforms/custom_primitive.h"

#include "mlx_like/base/error.h"
#include "mlx_like/ops/nodes/action.h"
#include "mlx_like/transforms/custom_function.h"

namespace mlx_like {
namespace {

using Arrays = std::vector<array>;
using PrimitiveRef = std::shared_ptr<const CustomPrimitive>;

class PrimitiveAction final : public Action {
 public:
  PrimitiveAction(PrimitiveRef primitive, Device device)
      : primitive_(std::move(primitive)), device_(device) {}

  std::string name() const override { return primitive_->name(); }

  void run(Queue& queue, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    primitive_->run(device_, queue, inputs, outputs);
  }

 private:
  PrimitiveRef primitive_;
  Device device_;
};

Stream stream_for(const CustomPrimitive& primitive, StreamOrDevice s) {
  if (!s.is_given() && !primitive.runs_on(default_device())) s = Device::cpu;
  Stream stream = to_stream(s);
  if (!primitive.runs_on(stream.device)) {
    fail(primitive.name(), "It has no kernel for ", stream.device, ". Give it another stream.");
  }
  return stream;
}

Arrays add_nodes(const PrimitiveRef& primitive, const Arrays& inputs, const Stream& stream) {
  std::vector<Shape> shapes;
  std::vector<Dtype> dtypes;
  for (CustomPrimitive::Output& output : primitive->outputs(inputs)) {
    shapes.push_back(std::move(output.shape));
    dtypes.push_back(output.dtype);
  }
  if (shapes.empty()) fail(primitive->name(), "It has no outputs, so it would never run.");
  return apply_action(
      primitive->name(), std::make_shared<PrimitiveAction>(primitive, stream.device), inputs,
      /*row_major_inputs=*/true, shapes, dtypes, stream,
      stream.device.type == Device::cpu ? ActionKind::host_call : ActionKind::plain);
}

[[noreturn]] void lacks_rule(std::string_view rule, const CustomPrimitive& primitive) {
  fail(rule, "The primitive '", primitive.name(), "' has no rule. Override CustomPrimitive::", rule,
       ".");
}

}  // namespace

Arrays CustomPrimitive::vjp(const Arrays& /*inputs*/, const Arrays& /*cotangents*/,
                            const Arrays& /*outputs*/, const Stream& /*s*/) const {
  lacks_rule("vjp", *this);
}

Arrays CustomPrimitive::jvp(const Arrays& /*inputs*/, const Arrays& /*tangents*/,
                            const std::vector<int>& /*positions*/, const Stream& /*s*/) const {
  lacks_rule("jvp", *this);
}

std::pair<Arrays, std::vector<int>> CustomPrimitive::vmap(const Arrays& /*inputs*/,
                                                          const std::vector<int>& /*axes*/,
                                                          const Stream& /*s*/) const {
  lacks_rule("vmap", *this);
}

Arrays apply_primitive(const PrimitiveRef& primitive, const Arrays& inputs, StreamOrDevice s) {
  if (!primitive) fail("apply_primitive", "The primitive is null.");
  const Stream stream = stream_for(*primitive, s);
  const auto rule = [&](auto member) {
    return [primitive, stream, member](const auto&... arguments) {
      return (*primitive.*member)(arguments..., stream);
    };
  };
  const auto forward = [&](const Arrays& given) { return add_nodes(primitive, given, stream); };
  return custom_function(forward, rule(&CustomPrimitive::vjp), rule(&CustomPrimitive::jvp),
                         rule(&CustomPrimitive::vmap))(inputs);
}

}  // namespace mlx_like
