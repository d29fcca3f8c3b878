#pragma once

#include <cstdint>

#include "backend/cpu/libraries/blas.h"
#include "mlx_like/runtime/routines/attention.h"

namespace mlx_like::cpu {

/// A row-major matrix of float32.
inline Matrix matrix_at(float* data, int64_t height, int64_t width, int64_t pitch) {
  return {reinterpret_cast<std::byte*>(data), height, width, pitch, /*is_transposed=*/false};
}

/// The start of the row at this index of the first three axes.
std::byte* row_of(const Tensor& tensor, int64_t i, int64_t j, int64_t k);

/// One of the dtypes is float32.
void convert_row(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, int64_t count);

/// Some of the queries that share a key head, a row for each query of each head, with the keys that
/// any of them sees. Only one such block's scores exist at a time, on each thread.
class AttentionBlock {
 public:
  /// Keys are converted to float32, and multiplied, this many at a time.
  static constexpr int64_t kChunk = 512;

  /// How a run is cut into blocks. It depends on the shapes alone.
  static int64_t rows_per_block(const AttentionRun& run);
  static int64_t blocks_per_key_head(const AttentionRun& run);
  /// The floats that the constructor needs.
  static int64_t memory_size(const AttentionRun& run);

  /// Works out the weights. `sequence` numbers the pairs of an example and a key head.
  AttentionBlock(const AttentionRun& run, int64_t sequence, int64_t number, float* memory);

  int64_t query(int64_t row) const { return (first_row_ + row) / group_; }
  int64_t head(int64_t row) const { return key_head * group_ + (first_row_ + row) % group_; }
  /// Replaces those of a row's values, one for each column, where the bool mask is false.
  void replace_hidden(int64_t row, float* values, float replacement) const;

  /// out = rows of `features` × the transpose of the keys' or values' rows; `out` is like
  /// `weights`.
  void multiply_transposed(float* features, const StoredRows& keys_or_values, float* out) const;
  /// out = `factors`, which are like `weights`, × the keys' or values' rows.
  void multiply(float* factors, const StoredRows& keys_or_values, float* out) const;

  const int64_t example;
  const int64_t key_head;
  int64_t rows = 0;
  int64_t first_key = 0;
  int64_t columns = 0;
  /// rows × width, times the scale.
  float* queries = nullptr;
  /// rows × columns: exp(score − the row's peak).
  float* weights = nullptr;
  /// For each row, its greatest score, and the sum of its weights with the sink's.
  float* peaks = nullptr;
  float* sums = nullptr;

 private:
  Matrix chunk_of(const StoredRows& stored, int64_t column) const;
  const std::byte* mask_of(int64_t row) const;
  void apply_mask(int64_t row);
  void exponentiate(int64_t row);

  const AttentionRun& run_;
  const int64_t group_;
  const int64_t first_row_;
  float* chunk_ = nullptr;
};

}  // namespace mlx_like::cpu
