// The inner loops of the CPU backend. Each is compiled for several instruction sets, and but for
// the payload of a NaN, all versions of a loop give the same bits.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "mlx_like/base/elementwise.h"

namespace mlx_like::cpu {

/// The most bytes that a reducer's fold takes in one call.
inline constexpr size_t kBlockBytes = 4096;

/// out[i] = f(a[i], b[i], c[i]), as far as f has arguments. `out` overlaps no input.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, size_t count);

struct OpLoops {
  Loop general = nullptr;
  /// Where they exist, versions in which the first, or the second, input is a single value.
  Loop with_single[2] = {};
};

/// Reduces `rows` rows at once. Their state starts with their results, as an array.
struct Reducer {
  /// Sets the state from `length` elements of each row, of which the first is at `position`.
  using Fold = void (*)(void* state, const void* in, size_t rows, size_t length, uint32_t position);

  Fold fold_rows = nullptr;     ///< for elements laid out row after row
  Fold fold_columns = nullptr;  ///< for the transpose of that
  /// Adds to a state the one of the elements that follow.
  void (*merge)(void* state, const void* later, size_t rows) = nullptr;

  /// Enough for any reducer: a value and a position for each row, in whole cache lines.
  static constexpr size_t state_bytes(size_t rows) { return (12 * rows + 4 + 63) / 64 * 64; }
};

/// One axis of a strided copy. Strides count elements.
struct CopyAxis {
  int64_t extent;
  int64_t to_stride;
  int64_t from_stride;
};

/// The loops that move elements of one size, whatever their dtype.
struct Movers {
  void (*copy)(void* to, const void* from, const CopyAxis* inner, const CopyAxis* outer) = nullptr;
  Loop select = nullptr;
  /// out[i] = a[b[i] + c[i]], where b and c are int64.
  Loop gather = nullptr;
};

/// Half types have only casts: from any other dtype, and to float32.
struct Loops {
  OpLoops ops[static_cast<int>(Op::cast)][kDtypeCount];
  Loop casts[kDtypeCount][kDtypeCount] = {};
  Reducer reducers[static_cast<int>(Reduction::argmin) + 1][kDtypeCount];
  Movers movers[4];

  OpLoops& op(Op op, Dtype dtype) { return ops[number(op)][number(dtype)]; }
  const OpLoops& op(Op op, Dtype dtype) const { return ops[number(op)][number(dtype)]; }
  Loop& cast(Dtype from, Dtype to) { return casts[number(from)][number(to)]; }
  Loop cast(Dtype from, Dtype to) const { return casts[number(from)][number(to)]; }
  Reducer& reducer(Reduction kind, Dtype dtype) { return reducers[number(kind)][number(dtype)]; }
  const Reducer& reducer(Reduction kind, Dtype dtype) const {
    return reducers[number(kind)][number(dtype)];
  }
  Movers& of_size(size_t bytes) { return movers[std::countr_zero(bytes)]; }
  const Movers& of_size(size_t bytes) const { return movers[std::countr_zero(bytes)]; }

 private:
  template <class Enum>
  static constexpr int number(Enum value) {
    return static_cast<int>(value);
  }
};

/// Each includes those before it.
enum class InstructionSet : uint8_t { baseline, avx2, avx512 };

InstructionSet best_instruction_set();
std::string_view name_of(InstructionSet set);

Loops make_loops(InstructionSet set);

/// The loops for this machine.
const Loops& best_loops();

// The parts of `make_loops`. The first fills the table, and the others replace what they speed up.
void install_baseline_loops(Loops& loops);
void install_avx2_loops(Loops& loops);
void install_avx512_loops(Loops& loops);
void install_f16c_loops(Loops& loops);

}  // namespace mlx_like::cpu
