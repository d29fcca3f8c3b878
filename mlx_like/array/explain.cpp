#include "mlx_like/array/explain.h"

#include <set>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/plan/lower/debugging.h"
#include "mlx_like/plan/run/launch.h"
#include "mlx_like/plan/run/pending_work.h"
#include "mlx_like/runtime/product.h"

namespace mlx_like {
namespace {

using plan::Plan;
using Code = Instruction::Code;

std::string counted(size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

void add_to_list(std::string& list, std::string_view item) {
  list += concat(list.empty() ? "" : ", ", item);
}

class Explainer {
 public:
  Explainer(const Plan& plan, const plan::Walk& walk)
      : plan_(plan), walk_(walk), writers_(plan.slots.size()) {}

  std::string explain() {
    explain_recomputation();
    explain_chunks();
    size_t kernels = 0;
    for (size_t number = 0; number < plan_.stages.size(); ++number) {
      const Segment& segment = plan_.stages[number].segment;
      text_ += concat("Segment ", number + 1, " on ", segment.worker->name(), '\n');
      explain_bindings(number);
      for (const Step& step : segment.steps) {
        add_line(std::visit([this](const auto& one) { return describe(one); }, step));
      }
      if (segment.action) {
        add_line(mlx_like::describe(*walk_.entries[segment.action->node].node->action->action,
                                    segment.worker->on_gpu()));
      }
      kernels += segment.action ? 1 : segment.steps.size();
    }
    return concat(text_, counted(kernels, "kernel"), ", ", counted(transfers_, "transfer"), ", ",
                  counted(edges_, "edge"), ", ", counted(plan_.in_place_updates, "in-place update"),
                  '\n');
  }

 private:
  void add_line(const std::string& line) { text_ += concat("  ", line, '\n'); }
  int64_t value(Param param) const { return walk_.parameters[param]; }

  Shape shape_of(const Param* first, const Param* last) const {
    Shape shape;
    for (; first != last; ++first) shape.push_back(value(*first));
    return shape;
  }

  void explain_recomputation() {
    const auto& [values, added_steps] = plan_.rematerialized;
    if (values.empty()) return;
    int64_t bytes = 0;
    for (const Param size : values) bytes += value(size);
    text_ += concat("Recomputes ", counted(values.size(), "value"), " of ", bytes,
                    " bytes in all, with ", counted(added_steps, "kernel"), ", to save memory\n");
  }

  void explain_chunks() {
    for (const auto& [rows, bytes, count] : plan_.chunked_products) {
      text_ += concat("Splits a product of ", value(rows), " rows and ", value(bytes),
                      " bytes into ", count, " chunks, to save memory\n");
    }
  }

  std::string describe(const FusedStep& step) const {
    std::string ops;
    std::string stores;
    for (const Instruction& instruction : step.program->instructions) {
      if (instruction.code == Code::apply) add_to_list(ops, info(instruction.op).name);
      if (instruction.code == Code::reduce) add_to_list(ops, plan::name_of(instruction.reduction));
      if (instruction.code == Code::gather) add_to_list(ops, "gather");
      if (instruction.code == Code::iota) add_to_list(ops, "iota");
      if (instruction.code == Code::index) add_to_list(ops, "check");
      if (instruction.code == Code::store) add_to_list(stores, to_string(instruction.dtype));
    }
    return concat("kernel over ", shape_of(step.extents.begin(), step.extents.end()), ": ",
                  ops.empty() ? "copy" : ops, " -> ", stores);
  }

  std::string describe(const ProductStep& step) const {
    if (step.prologue || step.epilogue || step.weights.size() > 1) {
      std::string text = "product step:";
      for (const Step& part : parts_of(step))
        text += "\n    " + std::visit([this](const auto& one) { return describe(one); }, part);
      return text;
    }
    const ProductStep::Weights& weights = step.weights[0];
    const ProductOptions& options = step.options;
    std::string text = concat("matmul ", Shape{value(step.m), value(step.k)}, " @ ",
                              Shape{value(step.k), value(weights.n)});
    if (!options.format.is_dense()) text += concat(" of ", int{options.format.bits}, " bits");
    if (options.selection == WeightSelection::gathered)
      text += concat(", one of ", value(weights.matrices), ',');
    if (options.selection == WeightSelection::segments) text += ", over a segment,";
    if (!step.batch.empty())
      text += concat(" for each of ", shape_of(step.batch.begin(), step.batch.end()));
    return concat(text, " -> ", step.out_dtype());
  }

  std::string describe(const ScatterStep& step) const {
    return concat("scatter of ", counted(value(step.count), "row"), " into ",
                  Shape{value(step.height), value(step.width)}, " -> ", step.dtype);
  }

  std::string describe(const RoutineStep& step) const {
    const auto listed = [this](const std::vector<RoutineStep::Operand>& operands) {
      std::string text;
      for (const auto& [dtype, shape, access] : operands) {
        text += concat(text.empty() ? "" : ", ", dtype, ' ', shape_of(shape.begin(), shape.end()));
      }
      return text;
    };
    return concat(name_of(step.routine), " of ", listed(step.inputs), " -> ", listed(step.outputs));
  }

  void explain_bindings(size_t number) {
    const Plan::Stage& stage = plan_.stages[number];
    const Worker& worker = *stage.segment.worker;
    std::set<std::string> producers;
    const auto add_edge = [&](const std::string& work, const Worker& producer) {
      if (&producer == &worker) return;
      const std::string line = concat("waits for ", work, " on ", producer.name());
      if (!producers.insert(line).second) return;
      add_line(line);
      ++edges_;
    };
    for (size_t i = 0; i < stage.bindings.size(); ++i) {
      const uint32_t slot = stage.bindings[i].slot;
      Storage* const leaf = leaf_of(slot);
      if (const std::optional<size_t> writer = writers_[slot]) {
        add_edge(concat("segment ", *writer + 1), *plan_.stages[*writer].segment.worker);
      } else if (leaf != nullptr && leaf->home()->ready() && !leaf->home()->ready()->done()) {
        add_edge("earlier work", leaf->home()->ready()->worker());
      }
      const bool reads = stage.segment.uses[i] == Use::read;
      if (reads || leaf != nullptr) explain_transfer(slot, worker.device, reads);
      if (reads) continue;
      if (leaf != nullptr) {
        add_line(concat("updates an array of ", leaf->home()->bytes(), " bytes in place"));
      }
      writers_[slot] = number;
    }
  }

  /// The storage of a leaf that no segment so far has overwritten, or null.
  Storage* leaf_of(uint32_t slot) const {
    const std::optional<uint32_t> leaf = plan_.slots[slot].leaf;
    if (!leaf || writers_[slot]) return nullptr;
    return walk_.entries[*leaf].node->contents.load()->storage.get();
  }

  void explain_transfer(uint32_t number, Device device, bool only_reads) {
    const Plan::Slot& slot = plan_.slots[number];
    Storage* const leaf = leaf_of(number);
    Place home = leaf != nullptr ? leaf->home()->place() : home_of(slot, walk_);
    if (leaf == nullptr && slot.leaf) home = place_of(slot.writer.value());
    const int64_t bytes =
        leaf != nullptr ? static_cast<int64_t>(leaf->home()->bytes()) : value(slot.bytes);
    const auto needs_copy = [&](Device to) {
      const bool is_home =
          to.type == Device::cpu ? home.kind != Place::Kind::device : home == place_of(to);
      if (is_home || (leaf != nullptr && leaf->find(to) != nullptr)) return false;
      return copies_.emplace(number, to.type == Device::cpu ? -1 : to.index).second;
    };
    const auto add_transfer = [&](std::string_view verb) {
      add_line(concat(verb, ' ', bytes, " bytes"));
      ++transfers_;
    };

    if (device.type == Device::gpu && only_reads && home.kind == Place::Kind::pinned &&
        bytes <= kMaxBytesAcrossBus && is_light(slot, walk_) &&
        (leaf == nullptr || leaf->find(device) == nullptr)) {
      return add_line(concat("reads ", bytes, " bytes of pinned memory where they lie"));
    }
    if (!needs_copy(device)) return;
    // From one GPU to another, a value passes through the host.
    if (device.type == Device::cpu || needs_copy(Device::cpu)) add_transfer("downloads");
    if (device.type == Device::gpu) add_transfer("uploads");
  }

  const Plan& plan_;
  const plan::Walk& walk_;
  /// For each slot, the newest segment so far that writes it.
  std::vector<std::optional<size_t>> writers_;
  /// Slots, and the GPUs that they have been copied to; -1 is the host.
  std::set<std::pair<uint32_t, int>> copies_;
  size_t transfers_ = 0;
  size_t edges_ = 0;
  std::string text_;
};

}  // namespace

std::string explain(const std::vector<array>& outputs) {
  SmallVector<Node*> roots;
  for (const array& output : outputs) roots.push_back(output.node().get());
  auto lock = locked(Lock::scheduling);
  plan::Walk walk;
  walk_pending(walk, {roots.data(), roots.size()}, plan::Destination::anywhere, lock);
  if (!walk.has_work()) return "There is nothing left to queue.\n";
  const std::shared_ptr<const Plan> plan = make_plan(walk);
  plan->formulas.run(walk.parameters);
  return Explainer(*plan, walk).explain();
}

}  // namespace mlx_like
