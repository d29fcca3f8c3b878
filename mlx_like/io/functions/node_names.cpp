#include "mlx_like/io/functions/node_names.h"
#include "mlx_like/graph/mean.h"
#include "mlx_like/graph/ties.h"

#include <cmath>

#include "mlx_like/ops/nodes/attention.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/runtime/routines/convolution.h"
#include "mlx_like/runtime/routines/factorisation.h"
#include "mlx_like/runtime/routines/fourier.h"
#include "mlx_like/runtime/routines/recurrence.h"
#include "mlx_like/runtime/routines/scan.h"
#include "mlx_like/runtime/routines/sort.h"

namespace mlx_like::functions {
namespace {

using Kind = Primitive::Kind;

std::string word(const auto& names, auto enumerator) {
  return std::string(names.at(static_cast<size_t>(enumerator)));
}

Shape axes_in(int64_t mask) {
  Shape axes;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (has_axis(mask, axis)) axes.push_back(axis);
  }
  return axes;
}

Shape list_of(const Integers& numbers) { return {numbers.begin(), numbers.end()}; }

Options slice_options(const Node& node) {
  const int64_t* middle = node.parameters.begin() + node.shape.size();
  return {{"start", Shape(node.parameters.begin(), middle)},
          {"step", Shape(middle, node.parameters.end())}};
}

void name_slice(const Node& node, NamedNode& named) {
  const Integers& section = node.attributes;
  if (section.empty()) {
    named.options = slice_options(node);
    return;
  }
  named.name = "section";
  named.options = {{"axis", section[0]}, {"number", section[1]}, {"count", section[2]}};
}

void name_reshape(const Node& node, NamedNode& named) {
  const auto how = nodes::Regrouping::of(node.attributes);
  if (!how) return;
  named.name = "regroup";
  named.options = {{"first", how->first},
                   {"count", how->count},
                   {"extents", how->extents},
                   {"leading", how->leading},
                   {"trailing", how->trailing}};
}

void name_sort(const RoutineUse& use, NamedNode& named) {
  const auto options = options_from<SortOptions>(use.options);
  if (options.selects()) {
    named.name = "select";
    named.options = {{"positions", options.result == SortResult::positions},
                     {"last", options.part == SortPart::last},
                     {"count", use.parameters[0]}};
    return;
  }
  switch (options.result) {
    case SortResult::values:
      named.name = "sort";
      return;
    case SortResult::positions:
      named.name = "argsort";
      return;
    case SortResult::first_places:
      named.name = "search_left";
      return;
    case SortResult::last_places:
      named.name = "search_right";
      return;
  }
}

/// The totals are left out: they and the method are choices that an import makes again.
void name_attention(const RoutineUse& use, NamedNode& named) {
  const Attention attention = Attention::of(use);
  named.options = {{"scale", attention.scale},
                   {"causal", attention.is_causal},
                   {"window", attention.window == Attention::kNoWindow ? -1 : attention.window},
                   {"mask", attention.mask.has_value()},
                   {"sinks", attention.sinks.has_value()}};
  if (use.routine == Routine::attention) return named.outputs.resize(1);
  const NodeRef cotangent = named.inputs.back();
  named.inputs.resize(named.inputs.size() - 2);
  named.inputs.back() = cotangent;
}

void name_routine(const RoutineUse& use, NamedNode& named) {
  named.name = name_of(use.routine);
  named.outputs.clear();
  for (const auto& output : use.outputs) named.outputs.push_back({output.dtype, output.shape});
  switch (use.routine) {
    case Routine::scan: {
      const auto scan = options_from<ScanOptions>(use.options);
      named.options = {{"kind", word(kScans, scan.kind)},
                       {"axis", -1 - int64_t{scan.later_axes}},
                       {"reverse", scan.reverse},
                       {"inclusive", scan.inclusive}};
      return;
    }
    case Routine::sort:
      return name_sort(use, named);
    case Routine::convolution:
      named.options = {
          {"made", word(kConvolutionParts, options_from<Convolution::Options>(use.options).made)},
          {"stride_padding_dilation", list_of(use.parameters)}};
      return;
    case Routine::fourier: {
      const auto fourier = options_from<FourierOptions>(use.options);
      named.options = {
          {"rank", int64_t{fourier.rank}}, {"inverse", fourier.inverse}, {"real", fourier.real}};
      return;
    }
    case Routine::factorisation: {
      const auto factors = options_from<FactorisationOptions>(use.options);
      named.options = {{"kind", word(kFactorisations, factors.kind)},
                       {"upper", factors.upper},
                       {"unit", factors.unit},
                       {"full", factors.full}};
      return;
    }
    case Routine::attention:
    case Routine::attention_gradients:
      return name_attention(use, named);
    case Routine::recurrence:
    case Routine::recurrence_gradients:
      named.options = {{"corrects", options_from<RecurrenceOptions>(use.options).corrects}};
      return;
    case Routine::projection: {
      const auto product = options_from<ProductOptions>(use.options);
      named.options = {{"mode", word(kEncodings, product.format.encoding)},
                       {"bits", int64_t{product.format.bits}},
                       {"group_size", int64_t{product.format.group_size}},
                       {"transpose", product.along_k},
                       {"selection", word(kSelections, product.selection)}};
      return;
    }
    case Routine::thin_product:
      return;
  }
}

/// A norm has an extent among its inputs. By name, it serves any.
void name_call(const Node& call, NamedNode& named) {
  const std::string_view name = call.primitive->name;
  if (name == "rms_norm" || name == "layer_norm") {
    const std::optional<double> eps = nodes::literal_value(nodes::input(call, 2));
    if (!eps || !std::isfinite(*eps)) return;
    named.name = name;
    named.options = {
        {"eps", *eps}, {"weight", call.attributes[0] != 0}, {"bias", call.attributes[1] != 0}};
    named.inputs.resize(1);
    named.inputs.append(call.inputs.begin() + 3, call.inputs.end());
  }
}

/// What an alias waits for is listed too, so that a side effect among it is refused and not lost.
Inputs inputs_of_alias(const Node& alias) {
  Inputs inputs;
  for (const NodeRef& input : alias.inputs) {
    if (input->primitive->kind != Kind::junction) inputs.push_back(input);
  }
  return inputs;
}

/// Its inputs are the new values and then the earlier ones.
NamedNode name_commit(const Node& commit) {
  NamedNode named{"commit", {}, {}, {}};
  for (const size_t side : {0, 1}) {
    for (const NodeRef& value : commit.inputs) named.inputs.push_back(value->inputs[side]);
  }
  for (const NodeRef& value : commit.inputs) named.outputs.push_back({value->dtype, value->shape});
  return named;
}

}  // namespace

bool is_result_of_commit(const Node& node) {
  return node.primitive == &primitives::committed && node.inputs[1]->contents.load() == nullptr;
}

NamedNode name_node(const Node& node) {
  if (node.primitive == &primitives::commit) return name_commit(node);
  if (is_result_of_commit(node)) return {{}, {}, {node.inputs[1]}, {}};
  NamedNode named{std::string(node.primitive->name), {}, node.inputs, {{node.dtype, node.shape}}};
  switch (node.primitive->kind) {
    case Kind::literal:
      named.options = {{"bits", node.parameters[0]}};
      break;
    case Kind::elementwise:
      named.options = {{"function", std::string(info(static_cast<Op>(node.attributes[0])).name)}};
      break;
    case Kind::alias:
      if (node.primitive != &primitives::stop_gradient) named.name.clear();
      named.inputs = inputs_of_alias(node);
      break;
    case Kind::transpose:
      named.options = {{"axes", list_of(node.attributes)}};
      break;
    case Kind::squeeze:
    case Kind::expand_dims:
      named.options = {{"axes", axes_in(node.attributes[0])}};
      break;
    case Kind::reshape:
      name_reshape(node, named);
      break;
    case Kind::slice:
      name_slice(node, named);
      break;
    case Kind::slice_update:
      named.options = slice_options(node);
      break;
    case Kind::concatenate:
      named.options = {{"axis", node.attributes[0]}};
      break;
    case Kind::reduce:
      if (node.primitive == &primitives::mean) {
        named.options = {{"axes", axes_in(node.attributes[1])}, {"keepdims", true}};
        break;
      }
      named.options = {{"kind", word(kReductions, node.attributes[0])},
                       {"axes", axes_in(node.attributes[1])}};
      break;
    case Kind::scatter:
      named.options = {{"combine", word(kCombines, node.attributes[0])}};
      break;
    case Kind::routine:
      name_routine(RoutineUse::of(node), named);
      break;
    case Kind::output:
      named.name.clear();
      break;
    case Kind::call:
      named.name.clear();
      name_call(node, named);
      break;
    case Kind::iota:
    case Kind::contiguous:
    case Kind::broadcast:
    case Kind::gather:
    case Kind::matmul:
      break;
    case Kind::input:
    case Kind::action:
    case Kind::junction:
      fail<std::logic_error>("export_function", "A file has no ", node.primitive->name, ".");
  }
  return named;
}

}  // namespace mlx_like::functions
