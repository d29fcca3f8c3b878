// The serial part of the chunked form, on tensor cores. A warp keeps 16 rows of the state S in
// float32, and everything is transposed so that they are the first factor of each product:
//
//   Uᵀ = (Vᵀ − S Kᵀ diag(from_start)) to_updatesᵀ, or Vᵀ if the rule does not correct
//   Yᵀ = S Qᵀ diag(from_start) + Uᵀ to_resultsᵀ
//   S ← the last of from_start × S + Uᵀ diag(to_end) K
#pragma once

#include "backend/cuda/kernels/common/warp_products.cuh"
#include "backend/cuda/kernels/recurrence/parameters.h"

namespace mlx_like::cuda::recurrence {

extern __shared__ float4 chunk_memory[];

template <class Form>
class Chunks {
 public:
  __forceinline__ explicit Chunks(const ChunkParameters& c)
      : c_(c),
        p_(c.recurrence),
        sequence_(blockIdx.x / kBlocks),
        example_(sequence_ / p_.heads),
        head_(sequence_ % p_.heads),
        key_head_(head_ / p_.heads_per_key_head),
        block_row_(blockIdx.x % kBlocks * kBlockRows) {}

  __forceinline__ void run() {
#pragma unroll
    for (int chunk = 0; chunk < Form::kStages - 1; ++chunk) start_copies(chunk, Stage(chunk));
    const int64_t first_row = int64_t{sequence_} * Form::kValueWidth + block_row_ + warp_row();
    state_.for_each([&](int i, int j) {
      state_(i, j) = p_.state[(first_row + state_.row(i)) * kWidth + state_.column(j)];
    });
    int slot = 0;
#pragma unroll 1
    for (int64_t chunk = 0; chunk < c_.chunks; ++chunk) {
      wait_for_copies<Form::kStages - 2>();
      __syncthreads();
      start_copies(chunk + Form::kStages - 1, Stage(slot == 0 ? Form::kStages - 1 : slot - 1));
      advance(chunk, Stage(slot));
      slot = slot + 1 == Form::kStages ? 0 : slot + 1;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      state_.template store_row<kWidth>(i, 1, p_.last_state + (first_row + state_.row(i)) * kWidth);
    }
  }

 private:
  using Element = typename Form::Element;
  static constexpr int kWidth = Form::kKeyWidth;
  static constexpr int kThreads = Form::kWarps * kWarpSize;
  static constexpr int kBlockRows = 16 * Form::kWarps;
  static constexpr int kBlocks = Form::kValueWidth / kBlockRows;

  template <int kColumns>
  using Tile = warp::Tile<Element, kColumns, kChunkLength>;
  using Square = Tile<kChunkLength>;
  /// The warp's rows, with a column for each token.
  using ByToken = warp::Block<16, kChunkLength>;

  /// One chunk's operands in shared memory.
  struct Stage {
    static constexpr int kElements =
        2 * Tile<kWidth>::kSize + Tile<kBlockRows>::kSize + 2 * Square::kSize + 4 * kChunkLength;
    static_assert(kElements * sizeof(Element) == chunk_stage_bytes(kWidth, kBlockRows));

    __forceinline__ explicit Stage(int slot)
        : queries{reinterpret_cast<Element*>(chunk_memory) + slot * kElements},
          keys{queries.at(kChunkLength)},
          values{keys.at(kChunkLength)},
          to_updates{values.at(kChunkLength)},
          to_results{to_updates.at(kChunkLength)},
          from_start(reinterpret_cast<float*>(to_results.at(kChunkLength))),
          to_end(from_start + kChunkLength) {}

    Tile<kWidth> queries, keys;
    Tile<kBlockRows> values;
    Square to_updates, to_results;
    float *from_start, *to_end;
  };

  static int warp_row() { return 16 * warp::number(); }
  int count_of(int64_t chunk) const {
    return min(p_.length - chunk * kChunkLength, int64_t{kChunkLength});
  }

  __forceinline__ void start_copies(int64_t chunk, const Stage& to) const {
    if (chunk < c_.chunks) {
      const auto copy = [&](auto tile, const TokenRows& rows, int head, int column) {
        tile.template start_copy<kThreads>(
            rows.at<Element>(example_, head) + chunk * kChunkLength * rows.stride + column,
            rows.stride, count_of(chunk));
      };
      copy(to.queries, p_.queries, key_head_, 0);
      copy(to.keys, p_.keys, key_head_, 0);
      copy(to.values, p_.values, head_, block_row_);
      const ChunkFactors& factors = c_.factors[sequence_ * c_.chunks + chunk];
      if constexpr (Form::kCorrects) copy_square(to.to_updates, factors.to_updates);
      copy_square(to.to_results, factors.to_results);
      if (threadIdx.x < kChunkLength / 4) {
        copy_async<16>(to.from_start + 4 * threadIdx.x, factors.from_start + 4 * threadIdx.x);
        copy_async<16>(to.to_end + 4 * threadIdx.x, factors.to_end + 4 * threadIdx.x);
      }
    }
    commit_copies();
  }

  static __forceinline__ void copy_square(Square to, const Element* from) {
#pragma unroll
    for (int start = 0; start < kChunkLength * kChunkLength; start += 8 * kThreads) {
      const uint32_t place = start + 8 * threadIdx.x;
      copy_async<16>(to.at(place / kChunkLength, place % kChunkLength), from + place);
    }
  }

  __forceinline__ void advance(int64_t chunk, const Stage& in) {
    ByToken results = {}, recalled = {};
#pragma unroll
    for (int k = 0; k < kWidth / 16; ++k) {
      uint32_t state[4];
      state_.template round<Element>(0, k, state);
      if constexpr (Form::kCorrects) add_product(recalled, state, in.keys, k);
      add_product(results, state, in.queries, k);
    }
    ByToken updates = values_of(in.values);
    results.for_each([&](int i, int j) {
      const float left = in.from_start[results.column(j)];
      results(i, j) *= left;
      if constexpr (Form::kCorrects) updates(i, j) = fmaf(-left, recalled(i, j), updates(i, j));
    });
    if constexpr (Form::kCorrects) {
      const ByToken changes = updates;
      updates = {};
      add_lower_product(updates, changes, in.to_updates);
    }
    add_lower_product(results, updates, in.to_results);

    const float left = in.from_start[kChunkLength - 1];
    state_.for_each([&](int i, int j) { state_(i, j) *= left; });
    updates.for_each([&](int i, int j) { updates(i, j) *= in.to_end[updates.column(j)]; });
    warp::start_product(state_, updates, in.keys);
    store(results, chunk);
  }

  /// c += a bᵀ, for 16 columns of b from 16 k on, and its rows from `first` on.
  template <int kColumns>
  static __forceinline__ void add_product(ByToken& c, const uint32_t (&a)[4], Tile<kColumns> b,
                                          int k, int first = 0) {
#pragma unroll
    for (int n = first / 8; n < kChunkLength / 8; n += 2) {
      uint32_t right[4];
      warp::load_matrices<false>(right, corner(b, 8 * n, 16 * k));
      warp::mma<Element>(c.parts[0][n], a, right[0], right[1]);
      warp::mma<Element>(c.parts[0][n + 1], a, right[2], right[3]);
    }
  }

  /// c += a bᵀ, where b is lower triangular.
  static __forceinline__ void add_lower_product(ByToken& c, const ByToken& a, Square b) {
#pragma unroll
    for (int k = 0; k < kChunkLength / 16; ++k) {
      uint32_t left[4];
      a.round<Element>(0, k, left);
      add_product(c, left, b, k, 16 * k);
    }
  }

  /// What this lane names to load the four quarters of 16 × 16 elements, row by row.
  template <int kColumns>
  static const Element* corner(Tile<kColumns> tile, int row, int column) {
    return tile.at(row + warp::lane() % 8 + warp::lane() / 16 * 8, column + (warp::lane() & 8));
  }

  static __forceinline__ ByToken values_of(Tile<kBlockRows> tile) {
    ByToken values;
#pragma unroll
    for (int token = 0; token < kChunkLength; token += 16) {
      uint32_t pairs[4];
      warp::load_matrices<true>(pairs, corner(tile, token, warp_row()));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values(i % 2, token / 4 + i / 2 * 2) = __uint_as_float(pairs[i] << 16);
        values(i % 2, token / 4 + i / 2 * 2 + 1) = __uint_as_float(pairs[i] & 0xFFFF0000);
      }
    }
    return values;
  }

  __forceinline__ void store(const ByToken& results, int64_t chunk) const {
    const int count = count_of(chunk);
    Element* const to = p_.result.at<Element>(example_, head_) + block_row_ + warp_row() +
                        (chunk * kChunkLength + warp::quad()) * p_.result.stride +
                        2 * warp::in_quad();
#pragma unroll
    for (int token = 0; token < kChunkLength; token += 8) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t pair =
            transposed(warp::pair_of<Element>(results(i, token / 4), results(i, token / 4 + 1)));
        if (token + warp::quad() < count) {
          *reinterpret_cast<uint32_t*>(to + token * p_.result.stride + 8 * i) = pair;
        }
      }
    }
  }

  /// Of 8 × 8 halves, of which each lane has a pair.
  static __forceinline__ uint32_t transposed(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
  }

  const ChunkParameters& c_;
  const RecurrenceParameters& p_;
  const uint32_t sequence_, example_, head_, key_head_;
  const int block_row_;
  warp::Block<16, kWidth> state_;
};

}  // namespace mlx_like::cuda::recurrence
