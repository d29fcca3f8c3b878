// The rows of a state never meet, so each goes through the tokens on its own.
#include "mlx_like/runtime/routines/recurrence.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

using enum RecurrenceRun::Operand;

/// The least number of a state's elements, over all tokens, that repays another thread.
constexpr int64_t kTaskSize = 1 << 16;
/// The rows of one task, which stay in the first-level cache.
constexpr int64_t kRows = 32;

/// The sums are apart so that the loop vectorises.
float dot(const float* a, const float* b, int64_t count) {
  constexpr int64_t kLanes = 16;
  float sums[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 1
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[i % kLanes] += a[i] * b[i];
  return std::reduce(sums, sums + kLanes);
}

void add_multiple(float* to, float factor, const float* row, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * row[i];
}

/// One head of one example.
class Head {
 public:
  Head(const RecurrenceRun& run, int64_t sequence)
      : width(run.options.key_width),
        run_(run),
        example_(sequence / run.heads()),
        head_(sequence % run.heads()) {}

  /// A token's elements, from `first` on, in an operand that has each head.
  std::byte* at(const Tensor& tensor, int64_t token, int64_t first = 0) const {
    return address(tensor, token, head_, first);
  }
  float* floats(const Tensor& tensor, int64_t token) const {
    return reinterpret_cast<float*>(at(tensor, token));
  }
  float* state_row(const Tensor& state, int64_t row) const {
    return reinterpret_cast<float*>(address(state, head_, row, 0));
  }

  /// A token's query or key.
  void widen(RecurrenceRun::Operand operand, int64_t token, float* to) const {
    const Tensor& tensor = run_.input(operand);
    convert(address(tensor, token, head_ / run_.heads_per_key_head(), 0), tensor.dtype, to, float32,
            width);
  }
  float element(const Tensor& tensor, int64_t token, int64_t row) const {
    float value = 0;
    convert(at(tensor, token, row), tensor.dtype, &value, float32);
    return value;
  }
  float rate(int64_t token) const { return *floats(run_.input(kRates), token); }

  void decay(float* row, int64_t token) const {
    const float* const decays = floats(run_.input(kDecays), token);
    if (run_.options.decays_by_channel) {
      for (int64_t i = 0; i < width; ++i) row[i] *= decays[i];
    } else {
      std::for_each(row, row + width, [factor = *decays](float& value) { value *= factor; });
    }
  }

  /// Takes a row past a token, and gives its update before the rate.
  float advance(float* row, int64_t token, const float* key, float value) const {
    decay(row, token);
    const float change = run_.options.corrects ? value - dot(row, key, width) : value;
    add_multiple(row, rate(token) * change, key, width);
    return change;
  }

  const int64_t width;

 private:
  std::byte* address(const Tensor& tensor, int64_t i, int64_t j, int64_t k) const {
    const int64_t offset =
        example_ * tensor.strides[0] + i * tensor.strides[1] + j * tensor.strides[2] + k;
    return tensor.data + offset * static_cast<int64_t>(size_of(tensor.dtype));
  }

  const RecurrenceRun& run_;
  const int64_t example_;
  const int64_t head_;
};

void sweep_rows(const RecurrenceRun& run, const Head& head, int64_t first) {
  const int64_t rows = std::min(kRows, run.options.value_width - first);
  const Dtype dtype = run.result().dtype;
  float* const state = head.state_row(run.last_state(), first);
  std::copy_n(head.state_row(run.input(kState), first), rows * head.width, state);
  float query[RecurrenceOptions::kMaxWidth];
  float key[RecurrenceOptions::kMaxWidth];
  float values[kRows];
  for (int64_t token = 0; token < run.length(); ++token) {
    head.widen(kQueries, token, query);
    head.widen(kKeys, token, key);
    convert(head.at(run.input(kValues), token, first), dtype, values, float32, rows);
    for (int64_t i = 0; i < rows; ++i) {
      float* const row = state + i * head.width;
      head.advance(row, token, key, values[i]);
      values[i] = dot(row, query, head.width);
    }
    convert(values, float32, head.at(run.result(), token, first), dtype, rows);
  }
}

/// A head's cotangents. It keeps every state of one row at a time.
class Gradients {
 public:
  Gradients(const RecurrenceRun& run, int64_t sequence)
      : run_(run),
        head_(run, sequence),
        width_(head_.width),
        queries_(reinterpret_cast<float*>(
            workspace((run.length() + 1) * (3 * width_ + 1) * sizeof(float)))),
        keys_(queries_ + run.length() * width_),
        changes_(keys_ + run.length() * width_),
        states_(changes_ + run.length()) {
    for (int64_t token = 0; token < run.length(); ++token) {
      head_.widen(kQueries, token, queries_ + token * width_);
      head_.widen(kKeys, token, keys_ + token * width_);
      std::fill_n(cotangent(kQueries, token), width_, 0.0f);
      std::fill_n(cotangent(kKeys, token), width_, 0.0f);
      std::fill_n(cotangent(kDecays, token), run.options.decays_by_channel ? width_ : 1, 0.0f);
      *cotangent(kRates, token) = 0;
    }
  }

  void add_row(int64_t row) const {
    std::copy_n(head_.state_row(run_.input(kState), row), width_, states_);
    for (int64_t token = 0; token < run_.length(); ++token) {
      float* const next = states_ + (token + 1) * width_;
      std::copy_n(next - width_, width_, next);
      changes_[token] = head_.advance(next, token, keys_ + token * width_,
                                      head_.element(run_.input(kValues), token, row));
    }
    float* const of_state = head_.state_row(run_.cotangent(kState), row);
    std::copy_n(head_.state_row(run_.last_state(), row), width_, of_state);
    for (int64_t token = run_.length() - 1; token >= 0; --token) go_back(row, token, of_state);
  }

 private:
  float* cotangent(RecurrenceRun::Operand operand, int64_t token) const {
    return head_.floats(run_.cotangent(operand), token);
  }

  /// It uses up the state after the token.
  void go_back(int64_t row, int64_t token, float* of_state) const {
    const float* const key = keys_ + token * width_;
    const float* const before = states_ + token * width_;
    float* const after = states_ + (token + 1) * width_;
    const float of_result = head_.element(run_.result(), token, row);
    add_multiple(cotangent(kQueries, token), of_result, after, width_);
    add_multiple(of_state, of_result, queries_ + token * width_, width_);

    const float of_update = dot(of_state, key, width_);
    const float of_value = head_.rate(token) * of_update;
    cotangent(kValues, token)[row] = of_value;
    *cotangent(kRates, token) += of_update * changes_[token];
    add_multiple(cotangent(kKeys, token), head_.rate(token) * changes_[token], of_state, width_);
    if (run_.options.corrects) {
      float* const decayed = after;
      std::copy_n(before, width_, decayed);
      head_.decay(decayed, token);
      add_multiple(cotangent(kKeys, token), -of_value, decayed, width_);
      add_multiple(of_state, -of_value, key, width_);
    }

    float* const of_decays = cotangent(kDecays, token);
    if (run_.options.decays_by_channel) {
      for (int64_t i = 0; i < width_; ++i) of_decays[i] += of_state[i] * before[i];
    } else {
      *of_decays += dot(of_state, before, width_);
    }
    head_.decay(of_state, token);
  }

  const RecurrenceRun& run_;
  const Head head_;
  const int64_t width_;
  float* const queries_;
  float* const keys_;
  float* const changes_;
  float* const states_;
};

}  // namespace

void run_recurrence(const RoutineRun& routine) {
  const RecurrenceRun run(routine);
  const int64_t parts = ceil_div(int64_t{run.options.value_width}, kRows);
  const int64_t grain = ceil_div(kTaskSize, run.length() * kRows * run.options.key_width);
  parallel_for(run.batch() * run.heads() * parts, grain, [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      sweep_rows(run, Head(run, task / parts), task % parts * kRows);
    }
  });
}

void run_recurrence_gradients(const RoutineRun& routine) {
  const RecurrenceRun run(routine);
  const int64_t rows = run.options.value_width;
  const int64_t grain = ceil_div(kTaskSize, run.length() * rows * run.options.key_width);
  parallel_for(run.batch() * run.heads(), grain, [&](int64_t first, int64_t last) {
    for (int64_t sequence = first; sequence < last; ++sequence) {
      const Gradients gradients(run, sequence);
      for (int64_t row = 0; row < rows; ++row) gradients.add_row(row);
    }
  });
}

}  // namespace mlx_like::cpu
