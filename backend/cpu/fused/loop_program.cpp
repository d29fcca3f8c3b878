#include "backend/cpu/fused/loop_program.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "mlx_like/base/error.h"

namespace mlx_like::cpu {
namespace {

using Code = Instruction::Code;
using Kind = Operation::Kind;

std::span<const ValueId> inputs_of(const Operation& operation) {
  return {operation.inputs.data(), operation.input_count};
}

int64_t cost_of(const Instruction& instruction) {
  if (instruction.code == Code::scalar) return 0;
  if (instruction.code != Code::apply) return 2;
  return info(instruction.op).cost == OpInfo::Cost::costly ? 12 : 1;
}

/// Turns instructions into operations for which there are loops.
class Lowering {
 public:
  Lowering(const Program& program, const Loops& loops, LoopProgram& loop_program)
      : code_(program.instructions),
        loops_(loops),
        loop_program_(loop_program),
        values_(code_.size()) {}

  Section add_section(std::span<const uint16_t> numbers, bool is_sweep) {
    section_start_ = next_value();
    is_sweep_ = is_sweep;
    expanded_.clear();
    for (const uint16_t number : numbers) {
      values_[number] = add(code_[number]);
      (is_sweep ? loop_program_.cost_per_element : loop_program_.cost_per_row) +=
          cost_of(code_[number]);
    }
    return {section_start_, next_value()};
  }

 private:
  ValueId next_value() const { return loop_program_.operations.size(); }

  ValueId emit(Operation operation, Dtype dtype, std::initializer_list<ValueId> inputs = {}) {
    operation.size = size_of(dtype);
    for (const ValueId input : inputs) operation.inputs[operation.input_count++] = input;
    loop_program_.operations.push_back(operation);
    return next_value() - 1;
  }

  Dtype input_dtype(const Instruction& instruction, int i) const {
    return code_[instruction.inputs[i]].dtype;
  }

  ValueId input(const Instruction& instruction, int i) {
    const uint16_t number = instruction.inputs[i];
    if (!is_sweep_ || !code_[number].per_row) return values_[number];
    const auto [entry, is_new] = expanded_.try_emplace(number);
    if (is_new)
      entry->second = emit({.kind = Kind::expand}, code_[number].dtype, {values_[number]});
    return entry->second;
  }

  ValueId input_as(const Instruction& instruction, int i, Dtype dtype) {
    return cast(input(instruction, i), input_dtype(instruction, i), dtype);
  }

  ValueId cast(ValueId value, Dtype from, Dtype to) {
    if (from == to) return value;
    if (is_half(from)) {
      const auto [entry, is_new] = widened_.try_emplace({value, from});
      if (is_new) entry->second = emit({.loops = {loops_.cast(from, float32)}}, float32, {value});
      value = entry->second;
      from = float32;
    }
    return from == to ? value : emit({.loops = {loops_.cast(from, to)}}, to, {value});
  }

  ValueId add(const Instruction& instruction) {
    const Dtype dtype = instruction.dtype;
    const uint32_t slot = instruction.slot;
    switch (instruction.code) {
      case Code::load:
        return emit({.kind = Kind::load, .slot = slot}, dtype);
      case Code::gather:
        return emit({.kind = Kind::gather, .slot = slot}, dtype, {input(instruction, 0)});
      case Code::iota:
        return cast(emit({.kind = Kind::iota, .slot = slot}, int64), int64, dtype);
      case Code::scalar:
        return emit({.kind = Kind::scalar, .slot = slot}, dtype);
      case Code::apply:
        return add_apply(instruction);
      case Code::index: {
        const bool is_uint64 = input_dtype(instruction, 0) == uint64;
        return emit({.kind = is_uint64 ? Kind::unsigned_index : Kind::index, .slot = slot}, int64,
                    {input_as(instruction, 0, is_uint64 ? uint64 : int64), input(instruction, 1)});
      }
      case Code::reduce:
        return add_reduce(instruction);
      default:
        return add_store(instruction);
    }
  }

  ValueId add_apply(const Instruction& instruction) {
    const Dtype dtype = instruction.dtype;
    if (instruction.op == Op::cast) return input_as(instruction, 0, dtype);
    if (instruction.op == Op::bitcast) {
      return dtype == bool_ ? cast(input(instruction, 0), uint8, bool_) : input(instruction, 0);
    }
    if (instruction.op == Op::select) {
      return emit({.loops = {loops_.of_size(size_of(dtype)).select}}, dtype,
                  {input(instruction, 0), input(instruction, 1), input(instruction, 2)});
    }
    const OpInfo& op = info(instruction.op);
    const Dtype given = input_dtype(instruction, 0);
    const Dtype working = is_half(given) ? float32 : given;
    Operation operation{.loops = loops_.op(instruction.op, working)};
    if (operation.loops.general == nullptr) fail(op.name, "It is not defined for ", given, ".");
    for (int i = 0; i < op.arity; ++i) {
      operation.inputs[operation.input_count++] = input_as(instruction, i, working);
    }
    return cast(emit(operation, op.result_dtype(working)), op.result_dtype(working), dtype);
  }

  ValueId add_reduce(const Instruction& instruction) {
    const Dtype given = input_dtype(instruction, 0);
    const Reducer& reducer = loops_.reducer(instruction.reduction, given);
    if (reducer.merge == nullptr) fail("reduce", "It is not defined for ", given, ".");
    const auto slot = static_cast<uint32_t>(loop_program_.reductions.size());
    loop_program_.reductions.push_back(
        emit({.kind = Kind::reduce, .slot = slot, .reducer = &reducer}, instruction.dtype,
             {input(instruction, 0)}));
    return loop_program_.reductions.back();
  }

  ValueId add_store(const Instruction& instruction) {
    const ValueId value = input(instruction, 0);
    if (value >= section_start_) loop_program_.operations[value].destination = instruction.slot;
    return emit({.kind = Kind::store, .slot = instruction.slot}, instruction.dtype, {value});
  }

  const std::vector<Instruction>& code_;
  const Loops& loops_;
  LoopProgram& loop_program_;
  std::vector<ValueId> values_;  // of each instruction, when it last ran
  std::map<uint16_t, ValueId> expanded_;
  std::map<std::pair<ValueId, Dtype>, ValueId> widened_;
  ValueId section_start_ = 0;
  bool is_sweep_ = false;
};

/// The program's passes, with the first one's per-row stores put off to the end.
std::vector<Pass> schedule(const Program& program) {
  const std::vector<Instruction>& code = program.instructions;
  const auto is_per_row = [](const Instruction& instruction) { return instruction.per_row; };
  if (program.reduced_rank == 0 && std::ranges::none_of(code, is_per_row)) {
    Pass only;
    for (size_t i = 0; i < code.size(); ++i) only.before.push_back(i);
    return {only};
  }
  std::vector<Pass> passes = passes_of(program);
  Pass last;
  std::vector<uint16_t> first;
  for (const uint16_t i : passes[0].before) {
    (code[i].code == Code::store ? last.before : first).push_back(i);
  }
  passes[0].before = std::move(first);
  if (!last.before.empty()) passes.push_back(std::move(last));
  return passes;
}

/// Hands out the most recently freed register first, since it is still in the cache.
void assign_registers(LoopProgram& loop_program) {
  std::vector<Operation>& operations = loop_program.operations;
  std::vector<ValueId> last_use(operations.size());
  for (const Stage& stage : loop_program.stages) {
    for (ValueId i = stage.per_row.first; i < stage.sweep.last; ++i) {
      last_use[i] = i;
      for (const ValueId input : inputs_of(operations[i])) {
        last_use[input] = i;
        if (operations[input].kind != Kind::expand) continue;
        // An expansion may stay in its source's register, and is made anew for each piece of a row.
        last_use[operations[input].inputs[0]] = stage.sweep.last - 1;
      }
    }
  }
  std::vector<std::vector<uint32_t>> freed_after(operations.size());
  std::vector<uint32_t> vacant;
  for (ValueId i = 0; i < operations.size(); ++i) {
    const Kind kind = operations[i].kind;
    operations[i].last_use = last_use[i];
    if (kind != Kind::scalar && kind != Kind::reduce && kind != Kind::store) {
      if (vacant.empty()) vacant.push_back(loop_program.register_count++);
      operations[i].home = vacant.back();
      vacant.pop_back();
      freed_after[last_use[i]].push_back(operations[i].home);
    }
    vacant.insert(vacant.end(), freed_after[i].begin(), freed_after[i].end());
  }
}

}  // namespace

LoopProgram lower(const Program& program, const Loops& loops, bool keep_values) {
  LoopProgram loop_program;
  Lowering lowering(program, loops, loop_program);
  std::vector<bool> is_kept(program.instructions.size());
  for (Pass& pass : schedule(program)) {
    std::erase_if(pass.sweep, [&](uint16_t number) { return is_kept[number]; });
    for (const uint16_t number : pass.sweep) is_kept[number] = keep_values;
    loop_program.stages.push_back({lowering.add_section(pass.before, /*is_sweep=*/false),
                                   lowering.add_section(pass.sweep, /*is_sweep=*/true)});
    if (!pass.sweep.empty()) ++loop_program.sweep_count;
  }
  assign_registers(loop_program);

  size_t widest = 1;
  for (const Operation& operation : loop_program.operations) {
    // A scalar fills a register only beside another value of its size.
    if (operation.kind != Kind::scalar) widest = std::max<size_t>(widest, operation.size);
  }
  loop_program.tile_capacity = static_cast<int64_t>(kBlockBytes / widest);
  for (const Instruction& instruction : program.instructions) {
    const bool moves = instruction.code == Code::load || instruction.code == Code::store;
    if (moves && !instruction.per_row) loop_program.streamed_operands.push_back(instruction.slot);
  }
  for (ValueId id = 0; program.reduced_rank == 0 && id < loop_program.operations.size(); ++id) {
    const Kind kind = loop_program.operations[id].kind;
    if (kind == Kind::load) loop_program.loads.push_back(id);
    if (kind == Kind::store) loop_program.stores.push_back(id);
  }
  return loop_program;
}

}  // namespace mlx_like::cpu
