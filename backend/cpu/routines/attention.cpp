#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/routines/attention_block.h"
#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "backend/cpu/threads/workspace.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

/// The least number of features of keys, over all their queries, that repays another thread.
constexpr int64_t kTaskSize = 1 << 17;

/// Calls `work(task, memory)` for each task, of which each has this many blocks.
template <class Work>
void for_each_task(const AttentionRun& run, int64_t count, int64_t blocks, int64_t floats,
                   const Work& work) {
  const int64_t size =
      blocks * AttentionBlock::rows_per_block(run) * run.key_count() * run.options.width;
  const int64_t grain = blas_is_threaded() ? count : ceil_div(kTaskSize, size);
  parallel_for(count, grain, [&](int64_t first, int64_t last) {
    auto* const memory = reinterpret_cast<float*>(workspace(floats * sizeof(float)));
    for (int64_t task = first; task < last; ++task) work(task, memory);
  });
}

void scale_row(float* row, int64_t count, float factor) {
  std::for_each(row, row + count, [factor](float& value) { value *= factor; });
}

void store_row(const float* row, const Tensor& to, int64_t example, int64_t position,
               int64_t head) {
  convert_row(row, float32, row_of(to, example, position, head), to.dtype, to.shape[3]);
}

void attend(const AttentionRun& run, const AttentionBlock& block, float* results) {
  const int64_t width = run.options.value_width;
  block.multiply(block.weights, run.stored_values(), results);
  for (int64_t row = 0; row < block.rows; ++row) {
    scale_row(results + row * width, width, 1 / block.sums[row]);
    store_row(results + row * width, run.result(), block.example, block.query(row),
              block.head(row));
    if (!run.options.keeps_totals) continue;
    *reinterpret_cast<float*>(
        row_of(run.totals(), block.example, block.head(row), block.query(row))) =
        block.peaks[row] + std::log(block.sums[row]);
  }
}

/// The cotangents of one key head of one example, and of the queries that share it.
class Gradients {
 public:
  static int64_t memory_size(const AttentionRun& run) {
    const int64_t rows = AttentionBlock::rows_per_block(run);
    return (run.key_count() + rows) * (run.options.width + run.options.value_width) +
           rows * run.key_count();
  }

  Gradients(const AttentionRun& run, float* memory)
      : run_(run),
        width_(run.options.width),
        value_width_(run.options.value_width),
        of_keys_(memory),
        of_values_(of_keys_ + run.key_count() * width_),
        of_queries_(of_values_ + run.key_count() * value_width_),
        of_results_(of_queries_ + AttentionBlock::rows_per_block(run) * width_),
        of_scores_(of_results_ + AttentionBlock::rows_per_block(run) * value_width_) {
    std::fill(of_keys_, of_queries_, 0.0f);
  }

  void add(const AttentionBlock& block) {
    const Tensor& cotangent = run_.result_cotangent();
    for (int64_t row = 0; row < block.rows; ++row) {
      convert_row(row_of(cotangent, block.example, block.query(row), block.head(row)),
                  cotangent.dtype, of_results_ + row * value_width_, float32, value_width_);
    }
    block.multiply_transposed(of_results_, run_.stored_values(), of_scores_);
    for (int64_t row = 0; row < block.rows; ++row) pass_through_softmax(block, row);
    add_to_keys(block, block.weights, of_results_, of_values_, value_width_);
    add_to_keys(block, of_scores_, block.queries, of_keys_, width_);
    block.multiply(of_scores_, run_.stored_keys(), of_queries_);
    scale_row(of_queries_, block.rows * width_, run_.scale());
    for (int64_t row = 0; row < block.rows; ++row) {
      store_row(of_queries_ + row * width_, run_.query_cotangent(), block.example, block.query(row),
                block.head(row));
    }
  }

  void store(int64_t example, int64_t key_head) const {
    for (int64_t key = 0; key < run_.key_count(); ++key) {
      store_row(of_keys_ + key * width_, run_.key_cotangent(), example, key, key_head);
      store_row(of_values_ + key * value_width_, run_.value_cotangent(), example, key, key_head);
    }
  }

 private:
  /// Makes the row's weights add up to 1, and turns their cotangents into the scores'.
  void pass_through_softmax(const AttentionBlock& block, int64_t row) const {
    float* const weights = block.weights + row * block.columns;
    float* const cotangents = of_scores_ + row * block.columns;
    scale_row(weights, block.columns, 1 / block.sums[row]);
    const float mean = std::transform_reduce(weights, weights + block.columns, cotangents, 0.0f);
    for (int64_t i = 0; i < block.columns; ++i) cotangents[i] = weights[i] * (cotangents[i] - mean);
    if (run_.options.mask == AttentionOptions::Mask::keeps)
      block.replace_hidden(row, cotangents, 0);
  }

  static void add_to_keys(const AttentionBlock& block, float* factors, float* features, float* sums,
                          int64_t width) {
    blas_multiply(float32, transposed(matrix_at(factors, block.rows, block.columns, block.columns)),
                  matrix_at(features, block.rows, width, width),
                  matrix_at(sums + block.first_key * width, block.columns, width, width),
                  /*accumulate=*/true);
  }

  const AttentionRun& run_;
  const int64_t width_;
  const int64_t value_width_;
  float* const of_keys_;
  float* const of_values_;
  float* const of_queries_;
  float* const of_results_;
  float* const of_scores_;
};

}  // namespace

void run_attention(const RoutineRun& routine) {
  const AttentionRun run(routine);
  const int64_t blocks = AttentionBlock::blocks_per_key_head(run);
  const int64_t results = AttentionBlock::rows_per_block(run) * run.options.value_width;
  for_each_task(run, run.batch() * run.key_heads() * blocks, 1,
                results + AttentionBlock::memory_size(run), [&](int64_t task, float* memory) {
                  attend(run, {run, task / blocks, task % blocks, memory + results}, memory);
                });
}

void run_attention_gradients(const RoutineRun& routine) {
  const AttentionRun run(routine);
  const int64_t blocks = AttentionBlock::blocks_per_key_head(run);
  const int64_t block_size = AttentionBlock::memory_size(run);
  for_each_task(run, run.batch() * run.key_heads(), blocks,
                block_size + Gradients::memory_size(run), [&](int64_t sequence, float* memory) {
                  Gradients gradients(run, memory + block_size);
                  for (int64_t number = 0; number < blocks; ++number) {
                    gradients.add({run, sequence, number, memory});
                  }
                  gradients.store(sequence / run.key_heads(), sequence % run.key_heads());
                });
}

}  // namespace mlx_like::cpu
