// Adds a primitive with two outputs and a gradient, and checks it against the built-in ops.
// With MLX_LIKE_BACKEND naming libtoy_backend.so, all of it runs on that backend's device.
#include <mlx_like/mlx_like.h>

#include <cmath>
#include <exception>
#include <iostream>

namespace mx = mlx_like;
using Arrays = std::vector<mx::array>;

namespace {

/// From the coordinates (x, y) to (radius, angle).
class Polar final : public mx::CustomPrimitive {
 public:
  std::string name() const override { return "polar"; }

  std::vector<Output> outputs(const Arrays& inputs) const override {
    const mx::array &x = inputs.at(0), &y = inputs.at(1);
    if (x.shape() != y.shape() || x.dtype() != mx::float32 || y.dtype() != mx::float32) {
      mx::fail(name(), "It needs float32 arrays of one shape, but got ", x.dtype(), x.shape(),
               " and ", y.dtype(), y.shape(), ".");
    }
    return {{x.shape(), mx::float32}, {x.shape(), mx::float32}};
  }

  /// The toy device runs host code too. For CUDA, `run` would launch a kernel on the queue.
  bool runs_on(mx::Device device) const override {
    return device.type == mx::Device::cpu || mx::backend_of(device).name() == "toy";
  }

  void run(mx::Device /*device*/, mx::Queue& /*queue*/, std::span<const mx::Tensor> inputs,
           std::span<const mx::Tensor> outputs) const override {
    const auto* x = reinterpret_cast<const float*>(inputs[0].data);
    const auto* y = reinterpret_cast<const float*>(inputs[1].data);
    auto* radius = reinterpret_cast<float*>(outputs[0].data);
    auto* angle = reinterpret_cast<float*>(outputs[1].data);
    const int64_t count = mx::element_count(inputs[0].shape);
    for (int64_t i = 0; i < count; ++i) {
      radius[i] = std::hypot(x[i], y[i]);
      angle[i] = std::atan2(y[i], x[i]);
    }
  }

  /// Ordinary ops, so the gradient is fused, and can be differentiated again.
  Arrays vjp(const Arrays& inputs, const Arrays& cotangents, const Arrays& outputs,
             const mx::Stream& s) const override {
    const mx::StreamContext context(s);
    const mx::array &x = inputs[0], &y = inputs[1], &radius = outputs[0];
    const mx::array outward = cotangents[0] / radius;
    const mx::array around = cotangents[1] / (radius * radius);
    return {outward * x - around * y, outward * y + around * x};
  }
};

Arrays custom_polar(const Arrays& xy) { return mx::apply_primitive(std::make_shared<Polar>(), xy); }

Arrays built_in_polar(const Arrays& xy) {
  return {mx::sqrt(xy[0] * xy[0] + xy[1] * xy[1]), mx::arctan2(xy[1], xy[0])};
}

/// A loss that uses both outputs, and its gradients with respect to x and y.
Arrays loss_and_gradients(const mx::Function& polar, const Arrays& xy) {
  const auto loss = [&](const Arrays& point) -> Arrays {
    const Arrays parts = polar(point);
    return {mx::mean(parts[0] * mx::sin(3 * parts[1]))};
  };
  const auto [values, gradients] = mx::value_and_grad(loss, std::vector{0, 1})(xy);
  return {values[0], gradients[0], gradients[1]};
}

}  // namespace

int main() try {
  // Too large for pinned memory, so the runtime copies them from the host to the device.
  const Arrays xy = {mx::linspace(-2, 3, 10000, mx::float32, mx::Device::cpu),
                     mx::linspace(1, 2, 10000, mx::float32, mx::Device::cpu)};
  const Arrays custom = loss_and_gradients(custom_polar, xy);
  const Arrays expected = loss_and_gradients(built_in_polar, xy);

  bool agree = true;
  for (size_t i = 0; i < custom.size(); ++i) {
    agree = agree && mx::allclose(custom[i], expected[i], 1e-4, 1e-8).item<bool>();
  }
  const mx::Device device = mx::device_of(custom_polar(xy)[0]);
  std::cout << "polar ran on the " << mx::backend_of(device).name() << " backend. Its loss, "
            << custom[0].item<float>() << ", and gradients " << (agree ? "match" : "differ from")
            << " those of the built-in ops.\n";
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
