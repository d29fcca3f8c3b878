#include "mlx_like/transforms/custom_function.h"

#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/transforms/batching/user_rules.h"
#include "mlx_like/transforms/sweep/custom_rules.h"
#include "mlx_like/transforms/vmap.h"

namespace mlx_like {
namespace {

auto adapted(VjpRule rule) {
  return [rule = std::move(rule)](const Arrays& inputs, const Arrays& outputs,
                                  const Tangents& cotangents, const std::vector<bool>& wanted) {
    const Arrays given = rule(inputs, or_zeros(cotangents, outputs), outputs);
    Tangents results(given.begin(), given.end());
    for (size_t i = 0; i < std::min(results.size(), wanted.size()); ++i) {
      if (!wanted[i]) results[i].reset();
    }
    return checked_tangents("vjp", std::move(results), inputs);
  };
}

auto adapted(JvpRule rule) {
  return [rule = std::move(rule)](const Arrays& inputs, const Arrays& outputs,
                                  const Tangents& tangents) {
    Arrays present;
    std::vector<int> positions;
    for (int i = 0; i < std::ssize(tangents); ++i) {
      const std::optional<array>& tangent = tangents[i];
      if (!tangent) continue;
      present.push_back(*tangent);
      positions.push_back(i);
    }
    const Arrays given = rule(inputs, present, positions);
    return checked_tangents("jvp", {given.begin(), given.end()}, outputs);
  };
}

auto adapted(VmapRule rule) {
  return [rule = std::move(rule)](const Arrays& inputs, const std::vector<bool>& mapped,
                                  int64_t size) {
    std::vector<int> in_axes;
    in_axes.reserve(mapped.size());
    for (const bool is_mapped : mapped) in_axes.push_back(is_mapped ? 0 : kUnmapped);
    const auto [outputs, out_axes] = rule(inputs, in_axes);
    return with_batch_in_front(outputs, out_axes, size);
  };
}

}  // namespace

Function custom_function(Function function, std::optional<VjpRule> vjp_rule,
                         std::optional<JvpRule> jvp_rule, std::optional<VmapRule> vmap_rule) {
  if (!vjp_rule && !jvp_rule && !vmap_rule) return function;
  const auto rules = std::make_shared<CustomRules>();
  if (vjp_rule) rules->vjp = adapted(std::move(*vjp_rule));
  if (jvp_rule) rules->jvp = adapted(std::move(*jvp_rule));
  if (vmap_rule) rules->vmap = adapted(std::move(*vmap_rule));
  return [function = std::move(function), rules](const Arrays& inputs) {
    const Arrays values = function(inputs);
    return TransformScope::any_is_active() ? with_rules(rules, inputs, values) : values;
  };
}

Function custom_vjp(Function function, VjpRule rule) {
  return custom_function(std::move(function), std::move(rule));
}

}  // namespace mlx_like
