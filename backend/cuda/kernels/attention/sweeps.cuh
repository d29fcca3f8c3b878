// One warp's share of decoding: a few rows of queries against some of their keys, Form::kStep at a
// time. A Sweep is told to `start` loading one step, and then to `take` each while it loads the
// next.
#pragma once

#include "backend/cuda/kernels/attention/decode_rows.cuh"

namespace mlx_like::cuda::attention {

extern __shared__ __align__(128) float4 shared_memory[];

/// Halves: 16 keys against one or two tiles of 8 rows, on tensor cores. The order of a sum's terms,
/// and of the values' columns, is free, so each lane takes whole runs for its fragments. The scores
/// are q kᵀ, and lie as the second factor of vᵀ pᵀ must.
///
/// The shared memory has a stage for each warp's keys, and one for its values unless they are the
/// keys. After those comes the room in which a team adds up its scores.
template <class Form, bool = sizeof(typename Form::Element) == 2>
class Sweep {
  using T = typename Form::Element;
  using Mask = typename DecodeRow<Form>::Mask;
  using KeySlice = Slice<Form::kWidth, Form::kSlices>;
  using ValueSlice = Slice<Form::kValueWidth, Form::kSlices>;
  using KeyStage = Stage<typename Form::Keys, KeySlice>;
  using ValueStage = Stage<typename Form::Values, ValueSlice>;
  // With two vectors in a run of keys, neighbouring quads read different banks.
  using Key =
      Share<typename Form::Keys, KeySlice, 4, run_for<typename Form::Keys, KeySlice>(4, 32)>;
  using Value = Share<typename Form::Values, ValueSlice, 8>;
  static constexpr int kTiles = Form::kRows / 8;
  static constexpr bool kHasValues = !Form::kValuesAreKeys;
  static constexpr int kStagesSize = KeyStage::kSize + (kHasValues ? ValueStage::kSize : 0);

  /// The keys for which this lane has scores, and so values.
  static int own_key(int i) { return 2 * warp::in_quad() + i / 2 * 8 + i % 2; }

 public:
  __forceinline__ explicit Sweep(const DecodeRows<Form>& rows)
      : block_(rows),
        key_stage_(shared_memory + warp::number() * kStagesSize),
        value_stage_(shared_memory + warp::number() * kStagesSize +
                     (kHasValues ? KeyStage::kSize : 0)) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) rows_[tile] = {rows, 8 * tile + warp::quad()};
  }

  __forceinline__ void prefetch(int key) const {
    KeyStage::prefetch(block_.keys, key, block_.p.key_count - key);
    if constexpr (kHasValues) ValueStage::prefetch(block_.values, key, block_.p.key_count - key);
  }

  __forceinline__ void load_queries() {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      queries_[tile].load(rows_[tile].features, warp::in_quad());
    }
  }

  __forceinline__ void start(int key) {
    start_keys(key);
    commit_copies();
    start_values(key);
    commit_copies();
  }

  /// A stage is filled again as soon as it is in registers, so each copy has a whole step's time.
  __forceinline__ void take(int key, bool has_next, int next) {
    Mask masks[kTiles][4];
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) masks[i / 4][i % 4] = next_masks_[i / 4][i % 4];
#pragma unroll
    for (Key& share : keys_) share.use_groups();
#pragma unroll
    for (Value& share : values_) share.use_groups();

    with_oldest_copy([&] {
#pragma unroll
      for (int i = 0; i < 2; ++i) keys_[i].read(key_stage_, warp::quad(), 8 * i, warp::in_quad());
      if constexpr (!kHasValues) read_values();
    });
    if (has_next) start_keys(next);
    commit_copies();

    float weights[kTiles][4], shrinks[kTiles];
    multiply(weights);
    if constexpr (Form::kSlices > 1) sum_over_slices(weights);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      shrinks[tile] = rows_[tile].template weigh<1, 4>(weights[tile], masks[tile], block_.p,
                                                       [&](int i) { return key + own_key(i); });
    }

    if constexpr (kHasValues) with_oldest_copy([&] { read_values(); });
    if (has_next) start_values(next);
    commit_copies();
    add(weights, shrinks);
  }

  /// The team writes a partial result for each row, `pitch` floats apart.
  __forceinline__ void store(float* partials, int pitch) const {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile, partials += 8 * pitch) {
      const int rows = block_.count - 8 * tile;
      const float2 extras{rows_[tile].peak, warp::sum_across<1, 4>(rows_[tile].total)};
      if (KeySlice::number() == 0 && warp::in_quad() == 0 && warp::quad() < rows) {
        *reinterpret_cast<float2*>(partials + warp::quad() * pitch + Form::kValueWidth) = extras;
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = 2 * warp::in_quad() + i;
        const auto& sums = sums_[tile];
#pragma unroll
        for (int n = 0; n < Value::kSize / 2; n += 2) {
          if (row >= rows || !Value::has(2 * n, warp::quad())) continue;
          *reinterpret_cast<float4*>(partials + row * pitch +
                                     Value::column(2 * n, warp::quad())) = {
              sums[n][i], sums[n][i + 2], sums[n + 1][i], sums[n + 1][i + 2]};
        }
      }
    }
  }

 private:
  /// With all else that is loaded into registers, which is then waited for in one place.
  __forceinline__ void start_keys(int key) {
    key_stage_.start_copy(block_.keys, key, block_.p.key_count - key);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      keys_[i].load_groups(block_.key_at(key + 8 * i + warp::quad()), warp::in_quad());
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values_[i].load_groups(block_.value_at(key + own_key(i)), warp::quad());
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        next_masks_[tile][i] = rows_[tile].mask_at(block_.p, key + own_key(i));
      }
    }
  }

  __forceinline__ void start_values(int key) const {
    if constexpr (kHasValues) value_stage_.start_copy(block_.values, key, block_.p.key_count - key);
  }

  /// Two are under way.
  template <class Read>
  static __forceinline__ void with_oldest_copy(const Read& read) {
    wait_for_copies<1>();
    __syncwarp();
    read();
    __syncwarp();
  }

  __forceinline__ void read_values() {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values_[i].read(value_stage_, own_key(0), i / 2 * 8 + i % 2, warp::quad());
  }

  /// A product has 16 rows. A lone tile fills them with four features more instead of with zeros,
  /// which would take registers, and keeps one half of each of two products.
  __forceinline__ void multiply(float (&scores)[kTiles][4]) const {
    constexpr int kHalves = 2 / kTiles;
    float products[2][kHalves][4] = {};
#pragma unroll
    for (int k = 0; k < Key::kSize / 2; k += 2) {
      const int half = k / 2 % kHalves;
      const int upper = k - 2 * half;
      const int lower = upper + 2 * (kHalves - 1);
      const uint32_t queries[4] = {queries_[0].pair(upper), queries_[kTiles - 1].pair(lower),
                                   queries_[0].pair(upper + 1),
                                   queries_[kTiles - 1].pair(lower + 1)};
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        warp::mma<T>(products[i][half], queries, keys_[i].pair(k), keys_[i].pair(k + 1));
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float upper = products[i / 2][0][i % 2];
      const float lower = products[i / 2][kHalves - 1][2 + i % 2];
      scores[0][i] = kTiles == 1 ? upper + lower : upper;
      if constexpr (kTiles == 2) scores[1][i] = lower;
    }
  }

  /// Steps take two places in turn, which saves a barrier.
  __forceinline__ void sum_over_slices(float (&scores)[kTiles][4]) {
    constexpr int kThreads = Form::kWarps * kWarpSize;
    float4* const own =
        shared_memory + Form::kWarps * kStagesSize + turn_ * kTiles * kThreads + threadIdx.x;
    turn_ ^= 1;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      own[tile * kThreads] = {scores[tile][0], scores[tile][1], scores[tile][2], scores[tile][3]};
    }
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warp::number() / Form::kSlices),
                 "n"(Form::kSlices * kWarpSize)
                 : "memory");
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      float* const four = scores[tile];
      four[0] = four[1] = four[2] = four[3] = 0;
#pragma unroll
      for (int slice = 0; slice < Form::kSlices; ++slice) {
        const float4 part = own[tile * kThreads + (slice - KeySlice::number()) * kWarpSize];
        four[0] += part.x;
        four[1] += part.y;
        four[2] += part.z;
        four[3] += part.w;
      }
    }
  }

  __forceinline__ void add(const float (&weights)[kTiles][4], const float (&shrinks)[kTiles]) {
    uint32_t pairs[kTiles][2];
    float factors[kTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const float* const two = weights[i / 2] + i % 2 * 2;
      pairs[i / 2][i % 2] = warp::pair_of<T>(two[0], two[1]);
      factors[i / 2][i % 2] =
          __shfl_sync(warp::kAllLanes, shrinks[i / 2], 8 * warp::in_quad() + i % 2 * 4);
    }
#pragma unroll
    for (int n = 0; n < Value::kSize / 2; ++n) {
      uint32_t columns[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        columns[i] = __byte_perm(values_[i / 2 * 2].pair(n), values_[i / 2 * 2 + 1].pair(n),
                                 i % 2 == 0 ? 0x5410 : 0x7632);
      }
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums_[tile][n][i] *= factors[tile][i % 2];
        warp::mma<T>(sums_[tile][n], columns, pairs[tile][0], pairs[tile][1]);
      }
    }
  }

  const DecodeRows<Form> block_;
  const KeyStage key_stage_;
  const ValueStage value_stage_;
  DecodeRow<Form> rows_[kTiles];
  typename Key::Dense queries_[kTiles];
  Key keys_[2];
  Value values_[4];
  Mask next_masks_[kTiles][4];
  float sums_[kTiles][Value::kSize / 2][4] = {};
  int turn_ = 0;
};

/// Floats go straight to registers. Groups of kLanes lanes split the features, and each group takes
/// four keys.
template <class Form>
class Sweep<Form, false> {
  static constexpr int kRows = Form::kRows;
  static constexpr int kGroups = Form::kStep / 4;
  static constexpr int kLanes = kWarpSize / kGroups;
  using Key = Share<typename Form::Keys, Slice<Form::kWidth, 1>, kLanes>;
  using Value = Share<typename Form::Values, Slice<Form::kValueWidth, 1>, kLanes>;

  static int in_group() { return threadIdx.x % kLanes; }
  static int own_key(int i) { return i * kGroups + warp::lane() / kLanes; }

 public:
  __forceinline__ explicit Sweep(const DecodeRows<Form>& rows) : block_(rows) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows_[row] = {rows, row};
  }

  __forceinline__ void prefetch(int key) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      Key::prefetch(block_.key_at(key + own_key(i)), in_group());
      Value::prefetch(block_.value_at(key + own_key(i)), in_group());
    }
  }

  __forceinline__ void load_queries() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) queries_[row].load(rows_[row].features, in_group());
  }

  __forceinline__ void start(int key) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      keys_[i].load(block_.key_at(key + own_key(i)), in_group());
      values_[i].load(block_.value_at(key + own_key(i)), in_group());
    }
  }

  __forceinline__ void take(int key, bool has_next, int next) {
    const auto key_of = [&](int i) { return key + own_key(i); };
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row > 0 && row >= block_.count) break;
      float weights[4];
      typename DecodeRow<Form>::Mask masks[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        masks[i] = rows_[row].mask_at(block_.p, key_of(i));
        float product = 0;
#pragma unroll
        for (int k = 0; k < Key::kSize; ++k) {
          product = fmaf(queries_[row].value(k), keys_[i].value(k), product);
        }
        weights[i] = warp::sum_across<1, kLanes>(product);
      }
      const float shrink =
          rows_[row].template weigh<kLanes, kWarpSize>(weights, masks, block_.p, key_of);
#pragma unroll
      for (int n = 0; n < Value::kSize; ++n) {
        float& sum = sums_[row][n];
        sum *= shrink;
#pragma unroll
        for (int i = 0; i < 4; ++i) sum = fmaf(weights[i], values_[i].value(n), sum);
      }
    }
    if (has_next) start(next);
  }

  __forceinline__ void store(float* partials, int pitch) const {
    const auto of_all = [](float value) { return warp::sum_across<kLanes, kWarpSize>(value); };
#pragma unroll
    for (int row = 0; row < kRows; ++row, partials += pitch) {
      if (row >= block_.count) break;
      const float2 extras{rows_[row].peak, of_all(rows_[row].total)};
      if (warp::lane() == 0) *reinterpret_cast<float2*>(partials + Form::kValueWidth) = extras;
#pragma unroll
      for (int n = 0; n < Value::kSize; n += 4) {
        const float* const own = sums_[row] + n;
        const float4 sum{of_all(own[0]), of_all(own[1]), of_all(own[2]), of_all(own[3])};
        if (warp::lane() < kLanes && Value::has(n, in_group())) {
          *reinterpret_cast<float4*>(partials + Value::column(n, in_group())) = sum;
        }
      }
    }
  }

 private:
  const DecodeRows<Form> block_;
  DecodeRow<Form> rows_[kRows];
  typename Key::Dense queries_[kRows];
  Key keys_[4];
  Value values_[4];
  float sums_[kRows][Value::kSize] = {};
};

}  // namespace mlx_like::cuda::attention
