// Computes a gradient on the default device, or with any argument on the GPU, and sums it on a CPU
// stream.
#include <mlx_like/mlx_like.h>

#include <exception>
#include <iostream>
#include <string>
#include <type_traits>

namespace mx = mlx_like;

// Programs pass these as values, so they can have no overload and no further parameter.
static_assert(std::is_invocable_v<decltype(&mx::load_safetensors), std::string>);
static_assert(std::is_function_v<decltype(mx::fast::scaled_dot_product_attention)>);

int main(int argc, char** /*argv*/) try {
  if (argc > 1) mx::set_default_device(mx::Device::gpu);
  const auto loss = [](const mx::array& w) { return mx::sum(mx::matmul(w, w) * 0.5); };
  const mx::array gradient = mx::grad(loss)(mx::array({1.0f, 2.0f, 3.0f, 4.0f}, {2, 2}));
  const mx::array total = mx::sum(gradient, mx::new_stream(mx::Device::cpu));
  mx::async_eval(total);
  std::cout << "The gradient on " << to_string(mx::default_device()) << " sums to "
            << total.item<float>() << ".\n";
  return total.item<float>() == 20 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
