#include "mlx_like/transforms/batching/batched_rules.h"

#include "mlx_like/ops/reductions.h"
#include "mlx_like/transforms/batching/batching.h"

namespace mlx_like {
namespace {

using Rule = std::function<Tangents(const Arrays& inputs, const Arrays& outputs, const Tangents&)>;

/// Applies a rule to each example. What it gives has the batch's axis.
Tangents for_each_example(const Rule& rule, Batch batch, const Arrays& outputs, Tangents given,
                          const std::vector<bool>& is_given_mapped) {
  const auto input_count = std::ssize(batch.arrays);
  batch.arrays.insert(batch.arrays.end(), outputs.begin(), outputs.end());
  batch.mapped.resize(batch.arrays.size(), true);
  for (size_t i = 0; i < given.size(); ++i) {
    const std::optional<array>& tangent = given[i];
    if (!tangent) continue;
    batch.arrays.push_back(*tangent);
    batch.mapped.push_back(is_given_mapped[i]);
  }

  Tangents results;
  const Function on_example = [&](const Arrays& all) {
    const auto own_outputs = all.begin() + input_count;
    const auto own_tangents = own_outputs + std::ssize(outputs);
    auto next = own_tangents;
    for (std::optional<array>& tangent : given) {
      if (tangent) tangent = *next++;
    }
    results = rule({all.begin(), own_outputs}, {own_outputs, own_tangents}, given);
    Arrays present;
    for (const std::optional<array>& result : results) {
      if (result) present.push_back(*result);
    }
    return present;
  };
  const Batch batched = apply_to_batch(on_example, batch);
  size_t next = 0;
  for (std::optional<array>& result : results) {
    if (result) result = batched.full(next++);
  }
  return results;
}

}  // namespace

std::shared_ptr<const CustomRules> batched_rules(const std::shared_ptr<const CustomRules>& rules,
                                                 const std::vector<bool>& mapped, int64_t size) {
  auto batched = std::make_shared<CustomRules>();
  batched->of_example = rules;
  const CustomRules* const one = rules.get();
  if (rules->vjp) {
    batched->vjp = [=](const Arrays& inputs, const Arrays& outputs, const Tangents& cotangents,
                       const std::vector<bool>& wanted) {
      const Rule rule = [&](const Arrays& x, const Arrays& y, const Tangents& g) {
        return one->vjp(x, y, g, wanted);
      };
      Tangents parts = for_each_example(rule, {size, inputs, mapped}, outputs, cotangents,
                                        std::vector(outputs.size(), true));
      for (size_t i = 0; i < parts.size(); ++i) {
        std::optional<array>& part = parts[i];
        if (part && !mapped[i]) part = sum(*part, 0);
      }
      return parts;
    };
  }
  if (rules->jvp) {
    batched->jvp = [=](const Arrays& inputs, const Arrays& outputs, const Tangents& tangents) {
      return for_each_example(one->jvp, {size, inputs, mapped}, outputs, tangents, mapped);
    };
  }
  return batched;
}

}  // namespace mlx_like
