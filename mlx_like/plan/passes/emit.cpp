#include "mlx_like/plan/passes/emit.h"

#include <algorithm>

#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::plan {
namespace {

using Code = Instruction::Code;

/// Whether two axes can be swept as one by every operand.
bool can_merge(Symbols& symbols, const FusedStep& step, size_t outer, size_t inner) {
  const Sym extent = step.extents[inner];
  const auto is_zero = [&](Sym stride) { return stride == symbols.zero(); };
  const auto differs = [&](const Access& access) {
    return symbols.peek(access.strides[outer]) !=
           symbols.peek(access.strides[inner]) * symbols.peek(extent);
  };
  const auto merges = [&](const Access& access) {
    return symbols.equal(access.strides[outer], symbols.multiply(access.strides[inner], extent));
  };
  // One refusal is enough to guard, and a broadcast's stays true as extents change.
  const Access* witness = nullptr;
  for (const Access& access : step.operands) {
    if (!differs(access)) continue;
    if (witness == nullptr || is_zero(access.strides[outer]) || is_zero(access.strides[inner])) {
      witness = &access;
    }
  }
  if (witness != nullptr) return merges(*witness);
  return std::all_of(step.operands.begin(), step.operands.end(), merges);
}

/// One of each, so that a backend can prepare equal steps once.
class Programs {
 public:
  std::shared_ptr<const Program> share(const Program& program) {
    const auto next = static_cast<uint32_t>(all_.size());
    const uint32_t id = ids_.find_or_add(hash_of(program), next,
                                         [&](uint32_t known) { return *all_[known] == program; });
    if (id == next) all_.push_back(std::make_shared<const Program>(program));
    return all_[id];
  }

 private:
  IdTable ids_;
  std::vector<std::shared_ptr<const Program>> all_;
};

/// For some expressions, an instruction's number. A kernel has too few to repay a table.
class Numbers {
 public:
  std::optional<uint16_t> find(ExprId id) const {
    const ExprId* found = std::ranges::find(ids_, id);
    return found == ids_.end() ? std::nullopt : std::optional(numbers_[found - ids_.begin()]);
  }

  uint16_t add(ExprId id, uint16_t number) {
    ids_.push_back(id);
    numbers_.push_back(number);
    return number;
  }

 private:
  Parts ids_;
  SmallVector<uint16_t, kMaxKernelSize> numbers_;
};

class ProgramWriter {
 public:
  ProgramWriter(Draft& draft, const Kernel& kernel)
      : symbols_(draft.symbols), expressions_(draft.expressions), kernel_(kernel) {
    program_.instructions.reserve(kMaxKernelSize / 2);
    const size_t rank = kernel.space.size();
    axes_ = axes_without(kernel.reduced, rank);
    if (axes_.empty()) axes_.push_back(kNewAxis);
    kept_rank_ = axes_.size();
    const AxisMap row = axes_without(~kernel.reduced, rank);
    axes_.append(row.begin(), row.end());
  }

  FusedStep write(Programs& programs) {
    step_.extents = pick(kernel_.space, axes_, symbols_.one());
    for (const Store& store : kernel_.stores) {
      for (const ExprId id : expressions_.parts({store.value})) {
        if (!number_of_.find(id) && !byte_of_.find(id)) add_value(id);
      }
      add_store(store);
    }
    merge_axes();
    program_.rank = static_cast<int>(step_.extents.size());
    program_.reduced_rank = program_.rank - static_cast<int>(kept_rank_);
    program_.operand_count = static_cast<int>(step_.operands.size());
    program_.scalar_count = static_cast<int>(step_.scalars.size());
    step_.program = programs.share(program_);
    return std::move(step_);
  }

 private:
  void add_value(ExprId id) {
    const Expr& expr = expressions_[id];
    const bool is_bitcast = expr.code == Code::apply && expr.op == Op::bitcast;
    const bool is_byte = expr.dtype == bool_ && (expr.reads_memory() || is_bitcast);
    Instruction instruction{expr.code, is_byte ? uint8 : expr.dtype, expr.op, expr.reduction,
                            kernel_.reduced != 0};
    for (const ExprId input : expr.inputs) {
      const uint16_t number = is_bitcast ? bits_of(input) : value_of(input);
      instruction.inputs[instruction.input_count++] = number;
      if (expr.code != Code::reduce) instruction.per_row &= program_.instructions[number].per_row;
    }
    if (expr.has_layout()) {
      instruction.slot = add_operand(expr.buffer, expr.layout);
      instruction.per_row &= stays_in_row(expr.layout);
    } else if (expr.code == Code::index) {
      const Layout word{symbols_.zero(), Syms(kernel_.space.size(), symbols_.zero())};
      instruction.slot = add_operand(expr.buffer, word);
    } else if (expr.code == Code::scalar) {
      instruction.slot = static_cast<uint16_t>(step_.scalars.size());
      step_.scalars.push_back(expr.layout.offset);
    }
    (is_byte ? byte_of_ : number_of_).add(id, append(instruction));
  }

  uint16_t append(const Instruction& instruction) {
    program_.instructions.push_back(instruction);
    return static_cast<uint16_t>(program_.instructions.size() - 1);
  }

  /// What a store or a bitcast takes.
  uint16_t bits_of(ExprId id) const {
    const std::optional<uint16_t> byte = byte_of_.find(id);
    return byte ? *byte : number_of_.find(id).value();
  }

  /// What everything else takes.
  uint16_t value_of(ExprId id) {
    if (const auto known = number_of_.find(id)) return *known;
    const uint16_t byte = byte_of_.find(id).value();
    Instruction truth{Code::apply, bool_, Op::cast};
    truth.per_row = program_.instructions[byte].per_row;
    truth.inputs[truth.input_count++] = byte;
    return number_of_.add(id, append(truth));
  }

  void add_store(const Store& store) {
    const uint16_t value = bits_of(store.value);
    Instruction instruction{Code::store, program_.instructions[value].dtype};
    instruction.per_row = kernel_.reduced != 0 && stays_in_row(store.layout);
    instruction.slot = add_operand(store.buffer, store.layout);
    instruction.inputs[instruction.input_count++] = value;
    program_.instructions.push_back(instruction);
  }

  uint16_t add_operand(BufferId buffer, const Layout& layout) {
    step_.operands.push_back({buffer, layout.offset, pick(layout.strides, axes_, symbols_.zero())});
    return static_cast<uint16_t>(step_.operands.size() - 1);
  }

  bool stays_in_row(const Layout& layout) const {
    return std::all_of(axes_.begin() + kept_rank_, axes_.end(),
                       [&](int axis) { return layout.strides[axis] == symbols_.zero(); });
  }

  void merge_axes() {
    for (size_t inner = step_.extents.size() - 1; inner > 0; --inner) {
      const size_t outer = inner - 1;
      if (inner == kept_rank_ || !can_merge(symbols_, step_, outer, inner)) continue;
      step_.extents[inner] = symbols_.multiply(step_.extents[inner], step_.extents[outer]);
      step_.extents.erase(step_.extents.begin() + outer);
      for (Access& access : step_.operands) access.strides.erase(access.strides.begin() + outer);
      if (inner < kept_rank_) --kept_rank_;
    }
  }

  Symbols& symbols_;
  Expressions& expressions_;
  const Kernel& kernel_;
  /// The kernel's axes in the program's order: the kept ones, then the row's.
  AxisMap axes_;
  size_t kept_rank_;
  Program program_;
  FusedStep step_;
  Numbers number_of_;
  /// A bool from memory or from a bitcast may be any byte, and is true unless that is zero. The
  /// program moves it as uint8, and converts it only to compute with it.
  Numbers byte_of_;
};

/// A kernel whose reductions have all been dropped is a plain sweep again.
bool reduces(Draft& draft, const Kernel& kernel) {
  return std::any_of(kernel.stores.begin(), kernel.stores.end(), [&](const Store& store) {
    const Parts parts = draft.expressions.parts({store.value});
    return std::any_of(parts.begin(), parts.end(),
                       [&](ExprId id) { return draft.expressions[id].code == Code::reduce; });
  });
}

}  // namespace

std::vector<PlacedStep> emit(Draft& draft) {
  std::vector<bool> needed(draft.buffers.size());
  for (const Result& result : draft.results) needed[result.buffer] = true;
  for (const BufferId buffer : draft.kept) needed[buffer] = true;

  Programs programs;
  std::vector<PlacedStep> steps;
  steps.reserve(draft.steps.size());
  for (size_t i = draft.steps.size(); i-- > 0;) {
    auto& work = draft.steps[i].work;
    if (Kernel* kernel = std::get_if<Kernel>(&work)) {
      std::erase_if(kernel->stores, [&](const Store& store) { return !needed[store.buffer]; });
      if (kernel->stores.empty()) continue;
      if (kernel->reduced != 0 && !reduces(draft, *kernel)) kernel->reduced = 0;
      work = Work(ProgramWriter(draft, *kernel).write(programs));
    }
    Work& step = std::get<Work>(work);
    bool is_needed = false;
    for_each_access(step, [&](const Access& access, Use use) {
      is_needed |= use == Use::write && needed[access.buffer];
    });
    if (!is_needed) continue;
    for_each_access(step, [&](const Access& access, Use) { needed[access.buffer] = true; });
    steps.push_back({draft.steps[i].stream, std::move(step), draft.steps[i].node});
  }
  std::reverse(steps.begin(), steps.end());
  return steps;
}

}  // namespace mlx_like::plan
