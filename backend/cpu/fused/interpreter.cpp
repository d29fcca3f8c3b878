#include "backend/cpu/fused/interpreter.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "backend/cpu/fused/region.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/scalar_functions.h"

namespace mlx_like::cpu {
namespace {

using Kind = Operation::Kind;

static_assert(std::endian::native == std::endian::little, "A scalar is a parameter's first bytes.");

/// Registers a whole number of pages apart would make the CPU take their accesses for overlapping.
constexpr size_t kRegisterPitch = kBlockBytes + 320;
/// One for each input of an operation.
constexpr int kSpareRegisters = 3;

}  // namespace

Interpreter::Interpreter(const Launch& launch)
    : launch_(launch),
      operations_(launch.loop_program.operations.data()),
      stack_depth_(static_cast<int>(std::bit_width<uint64_t>(launch.tiling.pieces.tile_count))) {
  const size_t register_bytes =
      (launch.loop_program.register_count + kSpareRegisters) * kRegisterPitch;
  const size_t stack_bytes = stack_depth_ * launch.partial_bytes();
  const size_t value_bytes = launch.loop_program.operations.size() * sizeof(Value);
  registers_ = workspace(register_bytes + stack_bytes + value_bytes);
  states_ = registers_ + register_bytes;
  values_ = reinterpret_cast<Value*>(states_ + stack_bytes);
}

void Interpreter::run_rows(int64_t number) {
  rows_ = launch_.tiling.rows.tile(number);
  for (const Stage& stage : launch_.loop_program.stages) {
    run(stage.per_row, rows_);
    if (!stage.sweep.empty()) sweep(stage.sweep, 0, launch_.tiling.pieces.tile_count);
  }
}

void Interpreter::run_part(int64_t number, int64_t first, int64_t last, std::byte* partial) {
  rows_ = launch_.tiling.rows.tile(number);
  const Stage& stage = launch_.loop_program.stages[0];
  run(stage.per_row, rows_);
  sweep(stage.sweep, first, last);
  for (const ValueId id : launch_.loop_program.reductions) {
    std::memcpy(partial, values_[id].data, launch_.state_bytes());
    partial += launch_.state_bytes();
  }
}

void Interpreter::finish_parts(int64_t number, const std::byte* partials, int64_t count) {
  rows_ = launch_.tiling.rows.tile(number);
  const LoopProgram& loop_program = launch_.loop_program;
  for (uint64_t leaf = 0; leaf < static_cast<uint64_t>(count); ++leaf) {
    for (const ValueId id : loop_program.reductions) {
      std::memcpy(state(operations_[id], std::popcount(leaf)), partials, launch_.state_bytes());
      merge_finished_subtrees(operations_[id], leaf);
      partials += launch_.state_bytes();
    }
  }
  for (const ValueId id : loop_program.reductions) finish_reduction(id, count);
  for (const Stage& stage : loop_program.stages) run(stage.per_row, rows_);
}

void Interpreter::sweep(Section section, int64_t first, int64_t last) {
  for (int64_t number = first; number < last; ++number) {
    const Tile piece = launch_.tiling.pieces.tile(number);
    leaf_ = number - first;
    piece_size_ = piece.size;
    piece_position_ = piece.position;
    run(section, launch_.tiling.across_rows ? nest(rows_, piece) : nest(piece, rows_));
  }
  for (const ValueId id : launch_.loop_program.reductions) {
    if (id >= section.first && id < section.last) finish_reduction(id, last - first);
  }
}

void Interpreter::run(Section section, const Tile& tile) {
  for (ValueId id = section.first; id < section.last; ++id) {
    const Operation& operation = operations_[id];
    switch (operation.kind) {
      case Kind::load:
        values_[id] = load(operation, tile);
        break;
      case Kind::gather:
        values_[id] = gather(operation, tile);
        break;
      case Kind::iota:
        values_[id] = iota(operation, tile);
        break;
      case Kind::scalar: {
        const int64_t& bits = launch_.arguments.params[launch_.step.scalars[operation.slot]];
        values_[id] = {reinterpret_cast<const std::byte*>(&bits), true};
        break;
      }
      case Kind::apply:
        values_[id] = apply(operation, tile);
        lookahead_.fetch(launch_.streaming.fetched_per_apply);
        break;
      case Kind::index:
        values_[id] = check_index<int64_t>(operation, tile);
        break;
      case Kind::unsigned_index:
        values_[id] = check_index<uint64_t>(operation, tile);
        break;
      case Kind::expand:
        values_[id] = expand(operation, tile);
        break;
      case Kind::reduce:
        reduce(operation, tile);
        break;
      case Kind::store:
        store(operation, tile);
        break;
    }
  }
}

Interpreter::Value Interpreter::load(const Operation& operation, const Tile& tile, int64_t shift) {
  const Region region(launch_.step.operands[operation.slot], tile, launch_.arguments);
  const std::byte* const first = address(operation.slot, region.offset() + shift, operation.size);
  if (launch_.streaming.is_on && region.is_packed() && operation.kind == Kind::load) {
    const size_t bytes = tile.size * operation.size;
    lookahead_.want(first + bytes, bytes);
  }
  if (std::ranges::count(launch_.in_place.copied_loads, operation.slot) != 0) {
    std::byte* const copy = register_at(operation.home);
    region.read(copy, first, operation.size, launch_.loops);
    return {copy, false};
  }
  if (region.is_packed() || region.is_single()) return {first, region.is_single()};
  std::byte* const out = place_for(operation, tile);
  region.read(out, first, operation.size, launch_.loops);
  return {out, false};
}

Interpreter::Value Interpreter::gather(const Operation& operation, const Tile& tile) {
  const Value shifts = values_[operation.inputs[0]];
  if (shifts.is_single)
    return load(operation, tile, *reinterpret_cast<const int64_t*>(shifts.data));
  auto* const positions = reinterpret_cast<int64_t*>(spare_register(0));
  Region(launch_.step.operands[operation.slot], tile, launch_.arguments).list_positions(positions);
  std::byte* const out = place_for(operation, tile);
  launch_.loops.of_size(operation.size)
      .gather(out, address(operation.slot, 0, operation.size), positions, shifts.data, tile.size);
  return {out, false};
}

Interpreter::Value Interpreter::iota(const Operation& operation, const Tile& tile) {
  const Region region(launch_.step.operands[operation.slot], tile, launch_.arguments);
  std::byte* const out = register_at(operation.home);
  if (region.is_single()) {
    *reinterpret_cast<int64_t*>(out) = region.offset();
  } else {
    region.list_positions(reinterpret_cast<int64_t*>(out));
  }
  return {out, region.is_single()};
}

Interpreter::Value Interpreter::apply(const Operation& operation, const Tile& tile) {
  const std::byte* inputs[3] = {};
  int single_count = 0;
  int single = 0;
  for (int i = 0; i < operation.input_count; ++i) {
    const Value input = values_[operation.inputs[i]];
    inputs[i] = input.data;
    if (input.is_single) {
      ++single_count;
      single = i;
    }
  }
  Loop loop = operation.loops.general;
  const bool is_single = single_count == operation.input_count;
  if (single_count > 0 && !is_single) {
    if (operation.input_count == 2 && operation.loops.with_single[single] != nullptr) {
      loop = operation.loops.with_single[single];
    } else {
      for (int i = 0; i < operation.input_count; ++i) inputs[i] = in_full(operation, i, tile);
    }
  }
  std::byte* const out = is_single ? register_at(operation.home) : place_for(operation, tile);
  loop(out, inputs[0], inputs[1], inputs[2], is_single ? 1 : tile.size);
  return {out, is_single};
}

template <class Index>
Interpreter::Value Interpreter::check_index(const Operation& operation, const Tile& tile) {
  const Value indices = values_[operation.inputs[0]];
  const Value extents = values_[operation.inputs[1]];
  const bool is_single = indices.is_single && extents.is_single;
  const int64_t count = is_single ? 1 : tile.size;
  std::byte* const out = register_at(operation.home);
  for (int64_t i = 0; i < count; ++i) {
    const Index index = reinterpret_cast<const Index*>(indices.data)[indices.is_single ? 0 : i];
    const int64_t extent =
        reinterpret_cast<const int64_t*>(extents.data)[extents.is_single ? 0 : i];
    int64_t position = scalar::checked_index(index, extent);
    if (position < 0) [[unlikely]] {
      auto& status = *reinterpret_cast<StatusWord*>(
          launch_.arguments.origin(launch_.step.operands[operation.slot], int64));
      std::atomic_ref(status.index).store(static_cast<int64_t>(index), std::memory_order_relaxed);
      std::atomic_ref(status.failed).store(1, std::memory_order_relaxed);
      position = 0;
    }
    reinterpret_cast<int64_t*>(out)[i] = position;
  }
  return {out, is_single};
}

Interpreter::Value Interpreter::expand(const Operation& operation, const Tile& tile) {
  const Value per_row = values_[operation.inputs[0]];
  if (per_row.is_single || piece_size_ == 1) return per_row;
  const bool across = launch_.tiling.across_rows;
  std::byte* const out = place_for(operation, tile);
  copy_2d(out, per_row.data, {piece_size_, across ? rows_.size : 1, 0},
          {rows_.size, across ? 1 : piece_size_, 1}, launch_.loops.of_size(operation.size));
  return {out, false};
}

void Interpreter::reduce(const Operation& operation, const Tile& tile) {
  const Reducer& reducer = *operation.reducer;
  const bool as_columns = launch_.tiling.across_rows || piece_size_ == 1;
  (as_columns ? reducer.fold_columns : reducer.fold_rows)(
      state(operation, std::popcount(leaf_)), in_full(operation, 0, tile), rows_.size, piece_size_,
      static_cast<uint32_t>(piece_position_));
  merge_finished_subtrees(operation, leaf_);
}

void Interpreter::store(const Operation& operation, const Tile& tile) {
  const Value value = values_[operation.inputs[0]];
  const Region region(launch_.step.operands[operation.slot], tile, launch_.arguments);
  std::byte* const first = address(operation.slot, region.offset(), operation.size);
  if (value.data == first) return;
  if (launch_.writes_past_caches() && region.is_packed() && !value.is_single) {
    write_past_caches(first, value.data, tile.size * operation.size);
  } else {
    region.write(first, value.data, value.is_single, operation.size, launch_.loops);
  }
}

// A reduction keeps a stack of states: one for each set bit of the number of pieces seen so far.
std::byte* Interpreter::state(const Operation& reduction, int depth) const {
  return states_ + (reduction.slot * stack_depth_ + depth) * launch_.state_bytes();
}

void Interpreter::merge_finished_subtrees(const Operation& reduction, uint64_t newest_leaf) {
  for (int top = std::popcount(newest_leaf); (newest_leaf & 1) != 0; newest_leaf >>= 1, --top) {
    reduction.reducer->merge(state(reduction, top - 1), state(reduction, top), rows_.size);
  }
}

void Interpreter::finish_reduction(ValueId id, uint64_t leaf_count) {
  const Operation& reduction = operations_[id];
  for (int top = std::popcount(leaf_count) - 1; top > 0; --top) {
    reduction.reducer->merge(state(reduction, top - 1), state(reduction, top), rows_.size);
  }
  values_[id] = {state(reduction, 0), rows_.size == 1};
}

std::byte* Interpreter::address(uint32_t slot, int64_t position, size_t size) const {
  return launch_.arguments.buffers[launch_.step.operands[slot].buffer] +
         position * static_cast<int64_t>(size);
}

std::byte* Interpreter::register_at(size_t number) const {
  return registers_ + number * kRegisterPitch;
}

std::byte* Interpreter::spare_register(int number) const {
  return register_at(launch_.loop_program.register_count + number);
}

/// Where to make a whole tile of values: in the output, if that saves the store a copy.
std::byte* Interpreter::place_for(const Operation& operation, const Tile& tile) const {
  if (operation.destination && !launch_.writes_past_caches()) {
    const Region region(launch_.step.operands[*operation.destination], tile, launch_.arguments);
    if (region.is_packed()) return address(*operation.destination, region.offset(), operation.size);
  }
  return register_at(operation.home);
}

/// An input with one element for each point. A single value is repeated in a spare register.
const std::byte* Interpreter::in_full(const Operation& operation, int input,
                                      const Tile& tile) const {
  const ValueId id = operation.inputs[input];
  if (!values_[id].is_single) return values_[id].data;
  const CopyAxis repeated{tile.size, 1, 0};
  const CopyAxis once{1, 0, 0};
  std::byte* const spare = spare_register(input);
  launch_.loops.of_size(operations_[id].size).copy(spare, values_[id].data, &repeated, &once);
  return spare;
}

}  // namespace mlx_like::cpu
