#include "backend/cpu/routines/attention_block.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backend/cpu/loops/loops.h"
#include "backend/cpu/routines/unpacking.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

using Mask = AttentionOptions::Mask;

constexpr float kHidden = std::numeric_limits<float>::lowest();
/// A block's scores should stay in the cache, but with few rows it would read the keys too often.
constexpr int64_t kWantedScores = 1 << 17;
constexpr int64_t kMinRows = 32;
constexpr int64_t kMaxRows = 128;

int64_t rows_per_key_head(const AttentionRun& run) {
  return run.heads() / run.key_heads() * run.length();
}

int64_t chunk_size(const AttentionRun& run) {
  return AttentionBlock::kChunk * std::max(run.options.width, run.options.value_width);
}

float reduce(Reduction reduction, const float* values, int64_t count) {
  alignas(64) float state[Reducer::state_bytes(1) / sizeof(float)];
  best_loops().reducer(reduction, float32).fold_rows(state, values, 1, count, 0);
  return state[0];
}

template <class T>
void add_strided(float* scores, const std::byte* terms, int64_t stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i) scores[i] += reinterpret_cast<const T*>(terms)[i * stride];
}

}  // namespace

std::byte* row_of(const Tensor& tensor, int64_t i, int64_t j, int64_t k) {
  const int64_t offset = i * tensor.strides[0] + j * tensor.strides[1] + k * tensor.strides[2];
  return tensor.data + offset * static_cast<int64_t>(size_of(tensor.dtype));
}

void convert_row(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, int64_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
  } else {
    best_loops().cast(from_dtype, to_dtype)(to, from, nullptr, nullptr, count);
  }
}

int64_t AttentionBlock::rows_per_block(const AttentionRun& run) {
  return std::min(std::clamp(kWantedScores / run.key_count(), kMinRows, kMaxRows),
                  rows_per_key_head(run));
}

int64_t AttentionBlock::blocks_per_key_head(const AttentionRun& run) {
  return ceil_div(rows_per_key_head(run), rows_per_block(run));
}

int64_t AttentionBlock::memory_size(const AttentionRun& run) {
  return chunk_size(run) + rows_per_block(run) * (run.options.width + run.key_count() + 2);
}

AttentionBlock::AttentionBlock(const AttentionRun& run, int64_t sequence, int64_t number,
                               float* memory)
    : example(sequence / run.key_heads()),
      key_head(sequence % run.key_heads()),
      run_(run),
      group_(run.heads() / run.key_heads()),
      first_row_(number * rows_per_block(run)),
      chunk_(memory) {
  const int64_t width = run.options.width;
  rows = std::min(rows_per_block(run), rows_per_key_head(run) - first_row_);
  first_key = std::max<int64_t>(query(0) + run.first_seen(), 0);
  columns = std::min(query(rows - 1) + run.last_seen() + 1, run.key_count()) - first_key;
  queries = memory + chunk_size(run);
  weights = queries + rows * width;
  peaks = weights + rows * columns;
  sums = peaks + rows;

  for (int64_t row = 0; row < rows; ++row) {
    convert_row(row_of(run.queries(), example, head(row), query(row)), run.queries().dtype,
                queries + row * width, float32, width);
  }
  const float scale = run.scale();
  std::for_each(queries, queries + rows * width, [scale](float& feature) { feature *= scale; });
  multiply_transposed(queries, run.stored_keys(), weights);
  for (int64_t row = 0; row < rows; ++row) {
    if (run.options.mask != Mask::none) apply_mask(row);
    exponentiate(row);
  }
}

void AttentionBlock::multiply_transposed(float* features, const StoredRows& keys_or_values,
                                         float* out) const {
  for (int64_t column = 0; column < columns; column += kChunk) {
    const Matrix chunk = chunk_of(keys_or_values, column);
    blas_multiply(float32, matrix_at(features, rows, chunk.width, chunk.width), transposed(chunk),
                  matrix_at(out + column, rows, chunk.height, columns), /*accumulate=*/false);
  }
}

void AttentionBlock::multiply(float* factors, const StoredRows& keys_or_values, float* out) const {
  for (int64_t column = 0; column < columns; column += kChunk) {
    const Matrix chunk = chunk_of(keys_or_values, column);
    blas_multiply(float32, matrix_at(factors + column, rows, chunk.height, columns), chunk,
                  matrix_at(out, rows, chunk.width, chunk.width), /*accumulate=*/column > 0);
  }
}

Matrix AttentionBlock::chunk_of(const StoredRows& stored, int64_t column) const {
  const int64_t count = std::min(kChunk, columns - column);
  const int64_t width = stored.width;
  const Tensor& tensor = stored.rows;
  const auto row = [&](const Tensor& of, int64_t key) {
    return row_of(of, example, key_head, first_key + column + key);
  };
  if (!stored.format.is_dense()) {
    for (int64_t key = 0; key < count; ++key) {
      unpack_weights({stored.format, stored.scales->dtype, row(tensor, key),
                      row(*stored.scales, key), row(*stored.biases, key)},
                     0, width, chunk_ + key * width);
    }
    return matrix_at(chunk_, count, width, width);
  }
  const int64_t pitch = tensor.strides[2];
  if (tensor.dtype == float32 && pitch >= width && pitch <= std::numeric_limits<int>::max()) {
    return {row(tensor, 0), count, width, pitch, /*is_transposed=*/false};
  }
  const int64_t at_once = pitch == width ? count : 1;
  for (int64_t key = 0; key < count; key += at_once) {
    convert_row(row(tensor, key), tensor.dtype, chunk_ + key * width, float32, at_once * width);
  }
  return matrix_at(chunk_, count, width, width);
}

const std::byte* AttentionBlock::mask_of(int64_t row) const {
  const int64_t offset = example * run_.mask_stride(0) + head(row) * run_.mask_stride(1) +
                         query(row) * run_.mask_stride(2);
  return run_.mask().data + offset * static_cast<int64_t>(size_of(run_.mask().dtype));
}

void AttentionBlock::replace_hidden(int64_t row, float* values, float replacement) const {
  const std::byte* const keeps = mask_of(row);
  const int64_t stride = run_.mask_stride(3);
  for (int64_t i = 0; i < columns; ++i) {
    values[i] = keeps[i * stride] == std::byte{0} ? replacement : values[i];
  }
}

void AttentionBlock::apply_mask(int64_t row) {
  float* const scores = weights + row * columns;
  const Dtype dtype = run_.mask().dtype;
  if (dtype == bool_) return replace_hidden(row, scores, kHidden);
  const auto add = dtype == float32   ? add_strided<float>
                   : dtype == float16 ? add_strided<float16_t>
                                      : add_strided<bfloat16_t>;
  add(scores, mask_of(row), run_.mask_stride(3), columns);
}

void AttentionBlock::exponentiate(int64_t row) {
  float* const scores = weights + row * columns;
  const int64_t first = std::max<int64_t>(query(row) + run_.first_seen() - first_key, 0);
  const int64_t end = std::min(query(row) + run_.last_seen() + 1 - first_key, columns);
  std::fill(scores, scores + first, 0.0f);
  std::fill(scores + end, scores + columns, 0.0f);

  float sink = -std::numeric_limits<float>::infinity();
  if (run_.options.has_sinks) {
    const Tensor& sinks = run_.sinks();
    const auto size = static_cast<int64_t>(size_of(sinks.dtype));
    convert(sinks.data + head(row) * sinks.strides[0] * size, sinks.dtype, &sink, float32);
  }
  float peak = sink;
  for (int64_t at = first; at < end; at += kChunk) {
    peak = std::max(peak, reduce(Reduction::max, scores + at, std::min(kChunk, end - at)));
  }
  const Loops& loops = best_loops();
  float sum = std::exp(sink - peak);
  for (int64_t at = first; at < end; at += kChunk) {
    const int64_t count = std::min(kChunk, end - at);
    loops.op(Op::subtract, float32).with_single[1](chunk_, scores + at, &peak, nullptr, count);
    loops.op(Op::exp, float32).general(scores + at, chunk_, nullptr, nullptr, count);
    sum += reduce(Reduction::sum, scores + at, count);
  }
  peaks[row] = peak;
  sums[row] = sum;
}

}  // namespace mlx_like::cpu
