// One warp's share of decoding: a few rows of queries against some of their keys, Form::kStep at a
// time. Each key is used once, so it goes from global memory straight to registers.
#pragma once

#include "backend/cuda/kernels/attention/scores.cuh"
#include "backend/cuda/kernels/common/order.cuh"

namespace mlx_like::cuda::attention {

/// The rows of one block. They number the queries of the heads that share a key head, head fastest.
template <class Form>
struct DecodeRows {
  using T = typename Form::Element;

  DecodeRows(const AttentionParameters& p, uint32_t number, uint32_t row_blocks)
      : p(p),
        group(p.heads / p.key_heads),
        example(number / row_blocks / p.key_heads),
        key_head(number / row_blocks % p.key_heads),
        first(number % row_blocks * Form::kRows),
        count(min(Form::kRows, group * p.length - first)),
        keys(p.keys.at<T>(example, key_head, 0)),
        values(p.values.at<T>(example, key_head, 0)) {}

  int query(int row) const { return static_cast<uint32_t>(first + row) / group; }
  int head(int row) const { return key_head * group + first + row - query(row) * group; }

  /// The last key stands in for those past it.
  const T* key_at(int key) const { return keys + min(key, p.key_count - 1) * p.keys.stride; }
  const T* value_at(int key) const { return values + min(key, p.key_count - 1) * p.values.stride; }

  const AttentionParameters& p;
  int group, example, key_head, first, count;
  const T* keys;
  const T* values;
};

/// What a lane knows of one row. The last row stands in for those past it.
template <class Form>
struct DecodeRow {
  using Mask = typename Form::Mask;

  DecodeRow() = default;
  DecodeRow(const DecodeRows<Form>& rows, int row) {
    const AttentionParameters& p = rows.p;
    const int query = rows.query(min(row, rows.count - 1));
    const int head = rows.head(min(row, rows.count - 1));
    features = p.queries.at<typename Form::Element>(rows.example, head, query);
    mask = p.mask.at<Mask>(rows.example, head, query);
    first_key = query + p.first_seen;
    last_key = min(query + p.last_seen, p.key_count - 1);
  }

  Mask mask_at(const AttentionParameters& p, int key) const {
    if constexpr (kHasMask<Form>) return mask[min(key, last_key) * p.mask_key_stride];
    return {};
  }

  /// Turns products with the keys `key_of(i)` into weights, and gives the factor by which the sums
  /// so far shrink. The lanes that differ in the bits from kLow up to kHigh have other keys.
  template <int kLow, int kHigh, class KeyOf>
  __forceinline__ float weigh(float (&products)[4], const Mask (&masks)[4], float scale,
                              const KeyOf& key_of) {
    float greatest = peak;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool is_seen = key_of(i) >= first_key && key_of(i) <= last_key;
      products[i] = is_seen ? score_of(products[i], scale, masks[i]) : kMinusInfinity;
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

  const typename Form::Element* features;
  const Mask* mask;
  int first_key, last_key;
  float peak = kLowest;
  /// Of this lane's keys.
  float total = 0;
};

/// Of a row, every kLanes-th vector of 16 bytes from the `first`. Those past its end are zeros.
template <class Vector, class T, int kWidth, int kLanes>
struct Share {
  static constexpr int kInRow = kWidth * sizeof(T) / sizeof(Vector);
  static constexpr int kCount = (kInRow + kLanes - 1) / kLanes;

  static bool has(int i, int first) {
    return (i + 1) * kLanes <= kInRow || i * kLanes + first < kInRow;
  }

  __forceinline__ void load(const T* row, int first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      vectors[i] = {};
      if (has(i, first)) vectors[i] = reinterpret_cast<const Vector*>(row)[i * kLanes + first];
    }
  }

  __forceinline__ void prefetch(const T* row, int first) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (has(i, first)) cuda::prefetch(reinterpret_cast<const Vector*>(row) + i * kLanes + first);
    }
  }

  Vector vectors[kCount];
};

/// Halves: 8 rows and 16 keys on tensor cores. The order of a sum's terms, and of the values'
/// columns, is free, so each lane takes whole vectors for its fragments. The scores are q kᵀ, and
/// lie as the second factor of vᵀ pᵀ must.
template <class Form, bool = sizeof(typename Form::Element) == 2>
class Sweep {
  using T = typename Form::Element;
  struct alignas(16) Vector {
    uint32_t pairs[4];
  };
  using Features = Share<Vector, T, Form::kWidth, 4>;
  using Values = Share<Vector, T, Form::kValueWidth, 8>;

  static int own_key(int i) { return 2 * warp::in_quad() + i / 2 * 8 + i % 2; }

 public:
  explicit Sweep(const DecodeRows<Form>& rows) : row_(rows, warp::quad()) {}

  __forceinline__ void load_queries() { query_.load(row_.features, warp::in_quad()); }

  /// Calls `visit(share, row, first vector)` for what this lane needs of the step from `first` on.
  template <class Visit>
  __forceinline__ void for_each_share(const DecodeRows<Form>& rows, int first, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      visit(keys_[i], rows.key_at(first + 8 * i + warp::quad()), warp::in_quad());
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) visit(values_[i], rows.value_at(first + own_key(i)), warp::quad());
  }

  /// Takes in the step whose shares are loaded.
  __forceinline__ void add(const DecodeRows<Form>& rows, int first) {
    const auto key_of = [&](int i) { return first + own_key(i); };
    typename Form::Mask masks[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) masks[i] = row_.mask_at(rows.p, key_of(i));

    float products[2][4] = {};
#pragma unroll
    for (int k = 0; k < 2 * Features::kCount; ++k) {
      const uint32_t* const q = query_.vectors[k / 2].pairs + k % 2 * 2;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t* const key = keys_[i].vectors[k / 2].pairs + k % 2 * 2;
        warp::mma<T>(products[i], {q[0], 0, q[1], 0}, key[0], key[1]);
      }
    }
    float weights[4] = {products[0][0], products[0][1], products[1][0], products[1][1]};
    const float shrink = row_.template weigh<1, 4>(weights, masks, rows.p.scale, key_of);
    const float shrinks[2] = {__shfl_sync(warp::kAllLanes, shrink, 8 * warp::in_quad()),
                              __shfl_sync(warp::kAllLanes, shrink, 8 * warp::in_quad() + 4)};
    const uint32_t early = warp::pair_of<T>(weights[0], weights[1]);
    const uint32_t late = warp::pair_of<T>(weights[2], weights[3]);
#pragma unroll
    for (int n = 0; n < 4 * Values::kCount; ++n) {
      uint32_t columns[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums_[n][i] *= shrinks[i % 2];
        columns[i] = __byte_perm(values_[i / 2 * 2].vectors[n / 4].pairs[n % 4],
                                 values_[i / 2 * 2 + 1].vectors[n / 4].pairs[n % 4],
                                 i % 2 == 0 ? 0x5410 : 0x7632);
      }
      warp::mma<T>(sums_[n], columns, early, late);
    }
  }

  /// Writes a partial result for each row, `pitch` floats apart.
  __forceinline__ void store(float* partials, int pitch, int rows) const {
    const float total = warp::sum_across<1, 4>(row_.total);
    if (warp::in_quad() == 0 && warp::quad() < rows) {
      *reinterpret_cast<float2*>(partials + warp::quad() * pitch + Form::kValueWidth) = {row_.peak,
                                                                                         total};
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * warp::in_quad() + i;
#pragma unroll
      for (int n = 0; n < 4 * Values::kCount; n += 2) {
        if (row >= rows || !Values::has(n / 4, warp::quad())) continue;
        const int column = n / 4 * 64 + 8 * warp::quad() + n % 4 * 2;
        *reinterpret_cast<float4*>(partials + row * pitch + column) = {
            sums_[n][i], sums_[n][i + 2], sums_[n + 1][i], sums_[n + 1][i + 2]};
      }
    }
  }

 private:
  DecodeRow<Form> row_;
  Features query_, keys_[2];
  Values values_[4];
  float sums_[4 * Values::kCount][4] = {};
};

/// Floats: teams of kLanes lanes split the features, and each team takes four keys.
template <class Form>
class Sweep<Form, false> {
  static constexpr int kRows = Form::kRows;
  static constexpr int kTeams = Form::kStep / 4;
  static constexpr int kLanes = kWarpSize / kTeams;
  using Features = Share<float4, float, Form::kWidth, kLanes>;
  using Values = Share<float4, float, Form::kValueWidth, kLanes>;

  static int in_team() { return threadIdx.x % kLanes; }
  static int own_key(int i) { return i * kTeams + warp::lane() / kLanes; }

 public:
  explicit Sweep(const DecodeRows<Form>& rows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows_[row] = {rows, row};
  }

  __forceinline__ void load_queries() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) queries_[row].load(rows_[row].features, in_team());
  }

  template <class Visit>
  __forceinline__ void for_each_share(const DecodeRows<Form>& rows, int first, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(keys_[i], rows.key_at(first + own_key(i)), in_team());
      visit(values_[i], rows.value_at(first + own_key(i)), in_team());
    }
  }

  __forceinline__ void add(const DecodeRows<Form>& rows, int first) {
    const auto key_of = [&](int i) { return first + own_key(i); };
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row > 0 && row >= rows.count) break;
      float weights[4];
      typename Form::Mask masks[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        masks[i] = rows_[row].mask_at(rows.p, key_of(i));
        float product = 0;
#pragma unroll
        for (int k = 0; k < Features::kCount; ++k) {
          product = warp::add_dot(product, queries_[row].vectors[k], keys_[i].vectors[k]);
        }
        weights[i] = warp::sum_across<1, kLanes>(product);
      }
      const float shrink =
          rows_[row].template weigh<kLanes, kWarpSize>(weights, masks, rows.p.scale, key_of);
#pragma unroll
      for (int n = 0; n < Values::kCount; ++n) {
        float4& sum = sums_[row][n];
        sum = {sum.x * shrink, sum.y * shrink, sum.z * shrink, sum.w * shrink};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 value = values_[i].vectors[n];
          sum = {fmaf(weights[i], value.x, sum.x), fmaf(weights[i], value.y, sum.y),
                 fmaf(weights[i], value.z, sum.z), fmaf(weights[i], value.w, sum.w)};
        }
      }
    }
  }

  __forceinline__ void store(float* partials, int pitch, int rows) const {
    const auto of_all = [](float value) { return warp::sum_across<kLanes, kWarpSize>(value); };
#pragma unroll
    for (int row = 0; row < kRows; ++row, partials += pitch) {
      if (row >= rows) break;
      const float2 extras{rows_[row].peak, of_all(rows_[row].total)};
      if (warp::lane() == 0) *reinterpret_cast<float2*>(partials + Form::kValueWidth) = extras;
#pragma unroll
      for (int n = 0; n < Values::kCount; ++n) {
        const float4 own = sums_[row][n];
        const float4 sum{of_all(own.x), of_all(own.y), of_all(own.z), of_all(own.w)};
        if (warp::lane() < kLanes && Values::has(n, in_team())) {
          reinterpret_cast<float4*>(partials)[n * kLanes + in_team()] = sum;
        }
      }
    }
  }

 private:
  DecodeRow<Form> rows_[kRows];
  Features queries_[kRows], keys_[4];
  Values values_[4];
  float4 sums_[kRows][Values::kCount] = {};
};

}  // namespace mlx_like::cuda::attention
