#include "mlx_like/ops/host_call.h"

#include "mlx_like/array/eval.h"
#include "mlx_like/array/wrapping.h"
#include "mlx_like/base/error.h"
#include "mlx_like/ops/nodes/action.h"

namespace mlx_like {
namespace {

constexpr std::string_view kOp = "host_call";

array as_array(const Tensor& tensor) {
  if (!tensor.owner) return array::from_writer(tensor.shape, tensor.dtype, [](void*) {});
  return wrap(std::static_pointer_cast<Buffer>(std::const_pointer_cast<void>(tensor.owner)),
              tensor);
}

class HostCall : public Action {
 public:
  HostCall(HostFunction function, std::string name)
      : function_(std::move(function)), name_(std::move(name)) {}

  std::string name() const override { return name_; }

  void run(Queue& /*queue*/, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    std::vector<array> arguments;
    for (const Tensor& input : inputs) arguments.push_back(as_array(input));
    const std::vector<array> results = function_(arguments);
    check(results, outputs);
    async_eval(results);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const array& result = results[i];
      if (result.size() == 0) continue;
      convert(result.bytes(), result.dtype(), outputs[i].data, outputs[i].dtype, result.size());
    }
  }

 private:
  void check(const std::vector<array>& results, std::span<const Tensor> outputs) const {
    if (results.size() != outputs.size()) {
      fail(kOp, "'", name_, "' returned ", results.size(), " arrays, but ", outputs.size(),
           " were declared.");
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (results[i].shape() == outputs[i].shape) continue;
      fail(kOp, "'", name_, "' returned shape ", results[i].shape(), " for output ", i, ", but ",
           outputs[i].shape, " was declared.");
    }
  }

  HostFunction function_;
  std::string name_;
};

}  // namespace

std::vector<array> host_call(HostFunction function, const std::vector<array>& inputs,
                             const std::vector<Shape>& output_shapes,
                             const std::vector<Dtype>& output_dtypes, StreamOrDevice s,
                             std::string name) {
  const Stream stream = to_stream(s.is_given() ? s : Device::cpu);
  if (stream.device.type != Device::cpu) fail(kOp, "It needs a CPU stream, but got ", stream, ".");
  if (!function) fail(kOp, "The function is empty.");
  if (output_shapes.empty()) fail(kOp, "'", name, "' has no outputs, so it would never run.");
  return apply_action(kOp, std::make_shared<HostCall>(std::move(function), std::move(name)), inputs,
                      /*row_major_inputs=*/true, output_shapes, output_dtypes, stream,
                      ActionKind::host_call);
}

}  // namespace mlx_like
