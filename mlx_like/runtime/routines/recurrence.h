// Linear attention: the gated delta rule, and Mamba-2's scan. Each head has a state S, of shape
// (value width, key width). With a token's decay g and rate β:
//
//   S ← S diag(g);   u = β (v − S k), or β v if it does not correct;   S ← S + u kᵀ;   y = S q
//
// Routine::recurrence
//   inputs   queries and keys (batch, length, key heads, key width)
//            values  (batch, length, heads, value width)
//            decays  (batch, length, heads), or by channel (batch, length, heads, key width)
//            rates   (batch, length, heads)
//            state   (batch, heads, value width, key width)
//   outputs  the result, as the values are, and the last state
//
// Routine::recurrence_gradients
//   inputs   those above, and then the cotangents of the two outputs
//   outputs  a cotangent in float32 for each of the six inputs. Those of the queries and the keys
//            are (batch, length, heads, key width), still to be summed over the heads that share
//            them
//
// Queries, keys and values lie in rows, and they and the result have one dtype, float32 or a half.
// The rest is float32 and row-major. Consecutive heads share a key head. There are no parameters.
#pragma once

#include <cstdint>

#include "mlx_like/runtime/routine.h"

namespace mlx_like {

/// The options of both routines.
struct RecurrenceOptions {
  /// The widest key or value.
  static constexpr int64_t kMaxWidth = 256;

  int16_t key_width = 0;
  int16_t value_width = 0;
  /// Whether an update takes away what the state recalls for the key, as the delta rule does.
  bool corrects = false;
  bool decays_by_channel = false;
};

/// A run's operands by name.
class RecurrenceRun {
 public:
  /// The place of each input, and of its cotangent among the gradients' outputs.
  enum Operand : uint8_t { kQueries, kKeys, kValues, kDecays, kRates, kState, kOperandCount };

  /// The run must outlive it.
  explicit RecurrenceRun(const RoutineRun& run)
      : options(run.options<RecurrenceOptions>()), run_(run) {}

  /// The input in this place.
  const Tensor& input(Operand operand) const { return run_.inputs[operand]; }
  /// For the gradients, these two are cotangents.
  const Tensor& result() const { return outcome(0); }
  const Tensor& last_state() const { return outcome(1); }
  const Tensor& cotangent(Operand operand) const { return run_.outputs[operand]; }

  /// The extents of the values, and how many of their heads share a key head.
  int64_t batch() const { return input(kValues).shape[0]; }
  int64_t length() const { return input(kValues).shape[1]; }
  int64_t heads() const { return input(kValues).shape[2]; }
  int64_t heads_per_key_head() const { return heads() / input(kKeys).shape[2]; }

  const RecurrenceOptions options;

 private:
  const Tensor& outcome(size_t i) const {
    return run_.step.routine == Routine::recurrence ? run_.outputs[i]
                                                    : run_.inputs[kOperandCount + i];
  }

  const RoutineRun& run_;
};

}  // namespace mlx_like
