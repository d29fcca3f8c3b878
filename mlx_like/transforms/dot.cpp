#include "mlx_like/transforms/dot.h"

#include <ostream>

#include "mlx_like/graph/function_call.h"
#include "mlx_like/graph/mean.h"
#include "mlx_like/graph/routine_node.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/plan/lower/debugging.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

/// Text for a quoted label, in which Graphviz finds no escape and no entity of the user's.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '\n') {
      result += "\\n";
    } else if (c == '&') {
      result += "&amp;";
    } else {
      if (c == '"' || c == '\\') result += '\\';
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

bool is_pending(const Node& node) {
  return node.contents.load() == nullptr && node.stream.state() != nullptr;
}

std::string title_of(const array& a) {
  const Node& node = *a.node();
  const std::optional<double> number = nodes::literal_value(a);
  if (number && !is_complex(node.dtype)) return number_to_string(*number);
  if (!is_pending(node)) return "input";
  switch (node.primitive->kind) {
    case Kind::elementwise:
      return std::string(info(static_cast<Op>(node.attributes[0])).name);
    case Kind::reduce:
      if (node.primitive == &primitives::mean) return "mean";
      return std::string(plan::name_of(static_cast<Reduction>(node.attributes[0])));
    case Kind::routine:
      return std::string(name_of(RoutineForm::of(node).routine));
    case Kind::action:
      return node.action->action->name();
    default:
      return std::string(node.primitive->name);
  }
}

std::string label_of(const array& a, const std::string& name) {
  const Node& node = *a.node();
  std::string label =
      concat(name, name.empty() ? "" : " = ", title_of(a), '\n', a.dtype(), ' ', a.shape());
  if (is_pending(node)) label += concat('\n', node.stream);
  return escaped(label);
}

std::string graph_of(const NodeNamer& namer, const std::vector<array>& outputs) {
  // Another thread's evaluation would drop the inputs that are read.
  const auto lock = locked(Lock::scheduling);
  CallViewer viewer;
  std::vector<Node*> nodes;
  std::vector<std::string> names;
  std::unordered_map<const Node*, size_t> numbers;
  const auto number_of = [&](const NodeRef& given) {
    Node* node = viewer.see(given);
    const auto [entry, is_new] = numbers.emplace(node, nodes.size());
    if (is_new) {
      nodes.push_back(node);
      names.push_back(namer.get_name(array(given)));
    }
    return entry->second;
  };
  for (const array& output : outputs) number_of(output.node());
  const size_t output_count = nodes.size();

  std::string text = "digraph {\n";
  for (size_t number = 0; number < nodes.size(); ++number) {
    const array a = array(NodeRef(nodes[number]));
    const bool is_op = is_pending(*a.node());
    text += concat("  n", number, " [label=\"", label_of(a, names[number]),
                   "\", shape=", is_op ? "box" : "ellipse",
                   number < output_count ? ", peripheries=2" : "", "];\n");
    if (!is_op) continue;
    for (const NodeRef& input : a.node()->inputs) {
      text += concat("  n", number_of(input), " -> n", number, ";\n");
    }
  }
  return text + "}\n";
}

}  // namespace

void NodeNamer::set_name(const array& a, std::string name) {
  names_.insert_or_assign(a.node().get(), std::pair(a, std::move(name)));
}

std::string NodeNamer::get_name(const array& a) const {
  const auto found = names_.find(a.node().get());
  return found == names_.end() ? "" : found->second.second;
}

void export_to_dot(std::ostream& out, const NodeNamer& namer, const std::vector<array>& outputs) {
  out << graph_of(namer, outputs);
}

void export_to_dot(std::ostream& out, const std::vector<array>& outputs) {
  export_to_dot(out, NodeNamer(), outputs);
}

}  // namespace mlx_like
