// The serial part of the chunked form, on tensor cores. A warp keeps 16 rows of the state S in
// float32, and everything is transposed so that they are the first factor of each product:
//
//   Uᵀ = (Vᵀ − S Kᵀ diag(from_start)) diag(rates) to_updatesᵀ, or Vᵀ diag(rates) if it does not
//   correct Yᵀ = S Qᵀ diag(from_start) + Uᵀ to_resultsᵀ S ← the last of from_start × S + Uᵀ
//   diag(to_end) K
//
// The state's cotangent goes backwards through the same products.
#pragma once

#include "backend/cuda/kernels/recurrence/fragments.cuh"

namespace mlx_like::cuda::recurrence {

/// With equal keys and rates near 2, corrections are large and all but cancel. The gradients sum
/// their products, so for them (kForGradients) each has a rest, which is what its rounding has
/// lost.
template <class Form, bool kForGradients = false>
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

  /// Stores the results and the last state.
  __forceinline__ void run() {
    sweep<false>(p_.state, p_.values, [&](int64_t chunk, const Stage& in) {
      ByToken results = {}, recalled = {};
      for_each_part([&](int k, const uint32_t(&state)[4]) {
        if constexpr (Form::kCorrects) add_with_transpose(recalled, state, in.keys, k);
        add_with_transpose(results, state, in.queries, k);
      });
      const ByToken updates = updates_of(in, recalled);
      results = scaled(results, in.from_start);
      add_with_lower(results, updates, in.to_results);
      decay(in);
      add_update(scaled(updates, in.to_end), in);
      store(results, p_.result, chunk);
    });
    store_state(p_.last_state);
  }

  /// Stores the updates, and the state that enters each chunk.
  __forceinline__ void keep_states(const ChunkGradientsParameters& g) {
    sweep<false>(p_.state, p_.values, [&](int64_t chunk, const Stage& in) {
      ByToken recalled = {};
      for_each_part([&](int k, const uint32_t(&state)[4]) {
        keep(state, g.states, chunk, k);
        if constexpr (Form::kCorrects) add_with_transpose(recalled, state, in.keys, k);
      });
      const ByToken updates = updates_of(in, recalled);
      decay(in);
      add_update(scaled(updates, in.to_end), in);
      store_parts(updates, g.updates, chunk);
    });
  }

  /// Stores the cotangents of the updates, of the state that leaves each chunk, and of the first.
  __forceinline__ void go_backwards(const ChunkGradientsParameters& g) {
    sweep<true>(p_.last_state, p_.result, [&](int64_t chunk, const Stage& in) {
      ByToken of_updates = {};
      for_each_part([&](int k, const uint32_t(&of_state)[4]) {
        keep(of_state, g.of_states, chunk, k);
        add_with_transpose(of_updates, of_state, in.keys, k);
      });
      const ByToken of_results = values_of(in);
      of_updates = scaled(of_updates, in.to_end);
      warp::start_product(of_updates, of_results, in.to_results);
      decay(in);
      warp::start_product(state_, scaled(of_results, in.from_start), in.queries);
      if constexpr (Form::kCorrects) {
        const ByToken direct = of_updates;
        of_updates = {};
        warp::start_product(of_updates, rest_of(direct), in.to_updates);
        warp::start_product(of_updates, direct, in.to_updates_rest);
        warp::start_product(of_updates, direct, in.to_updates);
        ByToken of_recalled = scaled(of_updates, in.rates);
        of_recalled.for_each(
            [&](int i, int j) { of_recalled(i, j) *= -in.from_start[ByToken::column(j)]; });
        add_update(of_recalled, in);
      }
      store_parts(of_updates, g.of_updates, chunk);
    });
    store_state(g.of.state);
  }

 private:
  using Element = bfloat16_t;
  static constexpr bool kHasRests = kForGradients && Form::kCorrects;
  static constexpr int kWidth = Form::kKeyWidth;
  static constexpr int kThreads = Form::kWarps * kWarpSize;
  static constexpr int kBlockRows = 16 * Form::kWarps;
  static constexpr int kBlocks = Form::kValueWidth / kBlockRows;

  /// The warp's rows, with a column for each token.
  using ByToken = warp::Block<16, kChunkLength>;

  /// One chunk's operands in shared memory.
  struct Stage {
    static constexpr int kElements =
        2 * Tile<kWidth>::kSize + Tile<kBlockRows>::kSize + 3 * Square::kSize + 6 * kChunkLength;
    static_assert(kElements * sizeof(Element) == chunk_stage_bytes(kWidth, kBlockRows));

    __forceinline__ explicit Stage(int slot)
        : queries{reinterpret_cast<Element*>(chunk_memory) + slot * kElements},
          keys{queries.at(kChunkLength)},
          values{keys.at(kChunkLength)},
          to_updates{values.at(kChunkLength)},
          to_updates_rest{to_updates.at(kChunkLength)},
          to_results{to_updates_rest.at(kChunkLength)},
          from_start(reinterpret_cast<float*>(to_results.at(kChunkLength))),
          to_end(from_start + kChunkLength),
          rates(to_end + kChunkLength) {}

    Tile<kWidth> queries, keys;
    Tile<kBlockRows> values;
    Square to_updates, to_updates_rest, to_results;
    float *from_start, *to_end, *rates;
  };

  static int warp_row() { return 16 * warp::number(); }
  int64_t state_offset(int i) const {
    return (int64_t{sequence_} * Form::kValueWidth + block_row_ + warp_row() + state_.row(i)) *
           kWidth;
  }
  int count_of(int64_t chunk) const {
    return min(p_.length - chunk * kChunkLength, int64_t{kChunkLength});
  }

  /// Calls `work(chunk, stage)` for each chunk, while the copies for the next ones are under way.
  template <bool kBackwards, class Work>
  __forceinline__ void sweep(const float* states, const TokenRows& values, const Work& work) {
    const auto chunk_of = [&](int64_t turn) { return kBackwards ? c_.chunks - 1 - turn : turn; };
    const auto start = [&](int64_t turn, int slot) {
      if (turn < c_.chunks) start_copies(chunk_of(turn), values, Stage(slot));
      commit_copies();
    };
#pragma unroll
    for (int turn = 0; turn < Form::kStages - 1; ++turn) start(turn, turn);
    state_.for_each(
        [&](int i, int j) { state_(i, j) = states[state_offset(i) + state_.column(j)]; });
    int slot = 0;
#pragma unroll 1
    for (int64_t turn = 0; turn < c_.chunks; ++turn) {
      wait_for_copies<Form::kStages - 2>();
      __syncthreads();
      start(turn + Form::kStages - 1, slot == 0 ? Form::kStages - 1 : slot - 1);
      work(chunk_of(turn), Stage(slot));
      slot = slot + 1 == Form::kStages ? 0 : slot + 1;
    }
  }

  __forceinline__ void start_copies(int64_t chunk, const TokenRows& values, const Stage& to) const {
    const auto copy = [&](auto tile, const TokenRows& rows, int head, int column) {
      tile.template start_copy<kThreads>(
          rows.at<Element>(example_, head) + chunk * kChunkLength * rows.stride + column,
          rows.stride, count_of(chunk));
    };
    copy(to.queries, p_.queries, key_head_, 0);
    copy(to.keys, p_.keys, key_head_, 0);
    copy(to.values, values, head_, block_row_);
    const ChunkFactors& factors = c_.factors[sequence_ * c_.chunks + chunk];
    if constexpr (Form::kCorrects) copy_square(to.to_updates, factors.to_updates[0]);
    if constexpr (kHasRests) copy_square(to.to_updates_rest, factors.to_updates[1]);
    copy_square(to.to_results, factors.to_results);
    // The three vectors lie in turn, in both places.
    if (threadIdx.x < 3 * kChunkLength / 4) {
      copy_async<16>(to.from_start + 4 * threadIdx.x,
                     reinterpret_cast<const float4*>(&factors.from_start) + threadIdx.x);
    }
  }

  static __forceinline__ void copy_square(Square to, const Element* from) {
#pragma unroll
    for (int start = 0; start < kChunkLength * kChunkLength; start += 8 * kThreads) {
      const uint32_t place = start + 8 * threadIdx.x;
      copy_async<16>(to.at(place / kChunkLength, place % kChunkLength), from + place);
    }
  }

  /// Calls `use(k, part)` with the state's columns from each 16 k on, as a first factor.
  template <class Use>
  __forceinline__ void for_each_part(const Use& use) const {
#pragma unroll
    for (int k = 0; k < kWidth / 16; ++k) {
      uint32_t part[4];
      state_.template round<Element>(0, k, part);
      use(k, part);
    }
  }

  static __forceinline__ ByToken updates_of(const Stage& in, const ByToken& recalled) {
    ByToken changes = values_of(in);
    if constexpr (!Form::kCorrects) return scaled(changes, in.rates);
    changes.for_each([&](int i, int j) {
      changes(i, j) = fmaf(-in.from_start[ByToken::column(j)], recalled(i, j), changes(i, j));
    });
    ByToken updates = {};
    changes = scaled(changes, in.rates);
    if constexpr (kHasRests) {
      add_with_lower(updates, rest_of(changes), in.to_updates);
      add_with_lower(updates, changes, in.to_updates_rest);
    }
    add_with_lower(updates, changes, in.to_updates);
    return updates;
  }

  __forceinline__ void decay(const Stage& in) {
    const float left = in.from_start[kChunkLength - 1];
    state_.for_each([&](int i, int j) { state_(i, j) *= left; });
  }

  /// S += a K
  __forceinline__ void add_update(const ByToken& a, const Stage& in) {
    if constexpr (kHasRests) warp::start_product(state_, rest_of(a), in.keys);
    warp::start_product(state_, a, in.keys);
  }

  static __forceinline__ ByToken scaled(ByToken a, const float* by_token) {
    a.for_each([&](int i, int j) { a(i, j) *= by_token[ByToken::column(j)]; });
    return a;
  }

  static __forceinline__ ByToken rest_of(ByToken a) {
    a.for_each([&](int i, int j) { a(i, j) -= static_cast<Element>(a(i, j)); });
    return a;
  }

  /// c += a bᵀ, for 16 columns of b from 16 k on, and its rows from `first` on.
  template <int kColumns>
  static __forceinline__ void add_with_transpose(ByToken& c, const uint32_t (&a)[4],
                                                 Tile<kColumns> b, int k, int first = 0) {
#pragma unroll
    for (int row = first; row < kChunkLength; row += 16) {
      uint32_t right[4];
      load_across<false>(right, b, row, 16 * k);
      add_product(c.parts[0] + row / 8, a, right);
    }
  }

  /// c += a bᵀ, where b is lower triangular.
  static __forceinline__ void add_with_lower(ByToken& c, const ByToken& a, Square b) {
#pragma unroll
    for (int k = 0; k < kChunkLength / 16; ++k) {
      uint32_t left[4];
      a.round<Element>(0, k, left);
      add_with_transpose(c, left, b, k, 16 * k);
    }
  }

  static __forceinline__ ByToken values_of(const Stage& in) {
    ByToken values;
#pragma unroll
    for (int token = 0; token < kChunkLength; token += 16) {
      uint32_t pairs[4];
      load_across<true>(pairs, in.values, token, warp_row());
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 two = widened(pairs[i]);
        values(i % 2, token / 4 + i / 2 * 2) = two.x;
        values(i % 2, token / 4 + i / 2 * 2 + 1) = two.y;
      }
    }
    return values;
  }

  __forceinline__ void store(const ByToken& a, const TokenRows& rows, int64_t chunk) const {
    const int count = count_of(chunk);
    Element* const to = rows.at<Element>(example_, head_) + block_row_ + warp_row() +
                        (chunk * kChunkLength + warp::quad()) * rows.stride + 2 * warp::in_quad();
#pragma unroll
    for (int token = 0; token < kChunkLength; token += 8) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t pair =
            transposed(warp::pair_of<Element>(a(i, token / 4), a(i, token / 4 + 1)));
        if (token + warp::quad() < count) {
          *reinterpret_cast<uint32_t*>(to + token * rows.stride + 8 * i) = pair;
        }
      }
    }
  }

  __forceinline__ void store_parts(const ByToken& a, const TokenRows (&parts)[2],
                                   int64_t chunk) const {
    store(a, parts[0], chunk);
    if constexpr (kHasRests) store(rest_of(a), parts[1], chunk);
  }

  __forceinline__ void keep(const uint32_t (&part)[4], StatePart* states, int64_t chunk,
                            int k) const {
    const int64_t row =
        (sequence_ * c_.chunks + chunk) * Form::kValueWidth + block_row_ + warp_row();
    *reinterpret_cast<uint4*>(states[row / 16 * (kWidth / 16) + k].pairs[warp::lane()]) = {
        part[0], part[1], part[2], part[3]};
  }

  __forceinline__ void store_state(float* states) const {
    state_.template store_row<kWidth>(0, 1, states + state_offset(0));
    state_.template store_row<kWidth>(1, 1, states + state_offset(1));
  }

  const ChunkParameters& c_;
  const RecurrenceParameters& p_;
  const uint32_t sequence_, example_, head_, key_head_;
  const int block_row_;
  warp::Block<16, kWidth> state_;
};

}  // namespace mlx_like::cuda::recurrence
