// Trains a two-layer network to tell the points inside a circle from those outside it.
#include <cmath>
#include <exception>
#include <iostream>
#include <vector>

#include "mlx_like/mlx_like.h"

namespace mx = mlx_like;

namespace {

using Arrays = std::vector<mx::array>;

constexpr int kHidden = 32;
constexpr int kBatch = 256;
constexpr int kSteps = 300;
constexpr float kRate = 0.2f;
constexpr float kMomentum = 0.9f;

struct Batch {
  mx::array points;
  mx::array labels;
};

Batch draw(int count) {
  const mx::array points = mx::random::uniform(-1.0f, 1.0f, {count, 2});
  return {points, mx::sum(mx::square(points), 1, /*keepdims=*/true) < 0.6f};
}

/// The parameters are the weight and bias of each layer.
mx::array logits(const Arrays& parameters, const mx::array& points) {
  const mx::array hidden = mx::tanh(mx::addmm(parameters[1], points, parameters[0]));
  return mx::addmm(parameters[3], hidden, parameters[2]);
}

mx::array cross_entropy(const mx::array& scores, const mx::array& labels) {
  return mx::mean(mx::logaddexp(scores, mx::array(0.0f)) - scores * labels);
}

/// One step of gradient descent with momentum. It only builds the graph, and returns the loss.
mx::array step(Arrays& parameters, Arrays& velocities) {
  const Batch batch = draw(kBatch);
  const mx::Function loss = [&](const Arrays& inputs) {
    return Arrays{cross_entropy(logits(inputs, batch.points), batch.labels)};
  };
  const auto [values, gradients] = mx::value_and_grad(loss, {0, 1, 2, 3})(parameters);
  for (size_t i = 0; i < parameters.size(); ++i) {
    velocities[i] = kMomentum * velocities[i] + gradients[i];
    parameters[i] = parameters[i] - kRate * velocities[i];
  }
  return values[0];
}

}  // namespace

int main() try {
  mx::random::seed(0);
  Arrays parameters{mx::random::normal({2, kHidden}), mx::random::normal({kHidden}),
                    mx::random::normal({kHidden, 1}) / std::sqrt(float{kHidden}), mx::zeros({1})};
  Arrays velocities;
  for (const mx::array& parameter : parameters) velocities.push_back(mx::zeros_like(parameter));

  for (int i = 0; i < kSteps; ++i) {
    const mx::array loss = step(parameters, velocities);
    Arrays state = parameters;
    state.insert(state.end(), velocities.begin(), velocities.end());
    state.push_back(loss);
    mx::async_eval(state);
    if (i % 50 == 0) std::cout << "step " << i << ": loss " << loss.item<float>() << '\n';
  }

  const Batch test = draw(2000);
  const mx::array right = mx::equal(logits(parameters, test.points) > 0.0f, test.labels);
  const auto accuracy = mx::mean(right).item<float>();
  std::cout << "accuracy on " << to_string(mx::default_device()) << ": " << accuracy << '\n';
  return accuracy > 0.95f ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
