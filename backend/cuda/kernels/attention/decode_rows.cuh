// The queries that one block decodes.
//
// Beside what scores.cuh names, a Form gives the projection::Formats Keys and Values,
// kValuesAreKeys, and kSlices: so many warps are a team, which takes the same keys and splits their
// features.
#pragma once

#include "backend/cuda/kernels/attention/scores.cuh"
#include "backend/cuda/kernels/attention/shares.cuh"
#include "backend/cuda/kernels/common/division.cuh"

namespace mlx_like::cuda::attention {

/// The rows of one block. They number the queries of the heads that share a key head, head fastest.
template <class Form>
struct DecodeRows {
  DecodeRows(const DecodeParameters& all, uint32_t number)
      : p(all.attention),
        group(all.group),
        sequence(quotient(number, all.row_blocks)),
        example(quotient(sequence, all.key_heads)),
        key_head(sequence - example * p.key_heads),
        first((number - sequence * static_cast<uint32_t>(all.row_blocks.extent)) * Form::kRows),
        count(min(Form::kRows, members() * p.length - first)),
        keys(p.keys, all.key_groups, example, key_head),
        values(p.values, all.value_groups, example, key_head) {}

  int members() const { return static_cast<int>(group.extent); }
  int query(int row) const { return quotient<uint32_t>(first + row, group); }
  int head(int row) const { return (key_head - query(row)) * members() + first + row; }

  /// The last key stands in for those that do not exist.
  uint32_t clamped(uint32_t key) const { return min(key, p.key_count - 1U); }
  auto key_at(int key) const { return keys.at(clamped(key)); }
  auto value_at(int key) const { return values.at(clamped(key)); }

  const AttentionParameters& p;
  const Axis& group;
  uint32_t sequence;
  int example, key_head, first, count;
  Lines<typename Form::Keys> keys;
  Lines<typename Form::Values> values;
};

/// What a lane knows of one row. The last row stands in for those past it.
template <class Form>
struct DecodeRow {
  using T = typename Form::Element;
  /// As a byte, a bool is not tested, and so not waited for, as soon as it is loaded.
  using Mask =
      scalar::Choose<scalar::kSame<typename Form::Mask, bool>, uint8_t, typename Form::Mask>;

  DecodeRow() = default;
  DecodeRow(const DecodeRows<Form>& rows, int row) {
    const AttentionParameters& p = rows.p;
    const int query = rows.query(min(row, rows.count - 1));
    const int head = rows.head(min(row, rows.count - 1));
    features.codes = reinterpret_cast<const char*>(p.queries.at<T>(rows.example, head, query));
    mask = p.mask.at<Mask>(rows.example, head, query);
    first_key = query + p.first_seen;
    last_key = min(query + p.last_seen, p.key_count - 1);
  }

  Mask mask_at(const AttentionParameters& p, uint32_t key) const {
    if constexpr (kHasMask<Form>) return mask[min(key, p.key_count - 1U) * p.mask_key_stride];
    return {};
  }

  /// Turns products with the keys `key_of(i)` into weights, and gives the factor by which the sums
  /// so far shrink. The lanes that differ in the bits from kLow up to kHigh have other keys.
  template <int kLow, int kHigh, class KeyOf>
  __forceinline__ float weigh(float (&products)[4], const Mask (&masks)[4],
                              const AttentionParameters& p, const KeyOf& key_of) {
    float greatest = peak;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool is_seen = kHasMask<Form> ? key_of(i) < p.key_count
                                          : key_of(i) >= first_key && key_of(i) <= last_key;
      const float score =
          score_of(products[i], p.scale, static_cast<typename Form::Mask>(masks[i]));
      products[i] = is_seen ? score : kMinusInfinity;
      greatest = fmaxf(greatest, products[i]);
    }
    greatest = warp::max_across<kLow, kHigh>(greatest);
    const float shrink = exp_of_difference(peak, greatest);
    peak = greatest;
#pragma unroll
    for (float& product : products) product = exp_of_difference(product, peak);
    total = fmaf(total, shrink, (products[0] + products[1]) + (products[2] + products[3]));
    return shrink;
  }

  typename projection::Dense<T>::Line features;
  const Mask* mask;
  int first_key, last_key;
  float peak = kLowest;
  /// Of this lane's keys.
  float total = 0;
};

}  // namespace mlx_like::cuda::attention
