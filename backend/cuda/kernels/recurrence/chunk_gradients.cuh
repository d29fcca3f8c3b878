// The cotangents of one chunk of one head, once its updates U, their cotangents Λ, the state S that
// enters it and the cotangent G of the state that leaves it are known. With D as in
// chunk_factors.cuh, P = dY Uᵀ ⊙ D, and N the strictly lower part of diag(β) Λ Uᵀ ⊙ D:
//
//   dV = diag(β) Λ
//   dQ = diag(from_start) dY S + P K
//   dK = diag(to_end) U G + Pᵀ Q − diag(from_start) dV S − (N + Nᵀ) K
//
// The last two terms exist only if the rule corrects. Its updates may then be large and all but
// cancel, so U, Λ and P each come with a rest, which is what their rounding has lost.
#pragma once

#include "backend/cuda/kernels/recurrence/fragments.cuh"

namespace mlx_like::cuda::recurrence {

template <class Form>
class ChunkGradients {
 public:
  __forceinline__ explicit ChunkGradients(const ChunkGradientsParameters& g)
      : g_(g),
        p_(g.chunked.recurrence),
        head_(blockIdx.x % p_.heads),
        example_(blockIdx.x / p_.heads / static_cast<uint32_t>(g.chunked.chunks)),
        chunk_(blockIdx.x / p_.heads % static_cast<uint32_t>(g.chunked.chunks)),
        count_(min(p_.length - first(), int64_t{kChunkLength})),
        m_(*reinterpret_cast<Memory*>(chunk_memory)) {}

  __forceinline__ void run() {
    start_copies();
    if (warp::number() == 0) multiply_decays();
    wait_for_copies();
    __syncthreads();
    multiply_tokens();
    store_of_values();
    __syncthreads();
    weigh_pairs();
    __syncthreads();
    store_of_queries_and_keys();
    __syncthreads();
    if (warp::number() == 0) store_of_decays();
    if (warp::number() == 1) store_of_rates();
  }

 private:
  using Element = bfloat16_t;
  using KeyTile = Tile<Form::kKeyWidth>;
  using ValueTile = Tile<Form::kValueWidth>;
  /// Sixteen columns, with a row for each token.
  using Strip = float[2][2][4];

  static constexpr int kWarps = kChunkGradientsWarps;
  static constexpr int kThreads = kWarps * kWarpSize;

  struct Memory {
    Element queries[KeyTile::kSize], keys[KeyTile::kSize];
    Element of_results[ValueTile::kSize], updates[ValueTile::kSize], of_updates[ValueTile::kSize];
    Element updates_rest[ValueTile::kSize], of_updates_rest[ValueTile::kSize];
    Element to_queries_rest[Square::kSize];
    /// P, Pᵀ and −(N + Nᵀ).
    Element to_queries[Square::kSize], from_queries[Square::kSize], from_keys[Square::kSize];
    /// dY Uᵀ and Λ Uᵀ, which weigh_pairs() replaces, and Q Kᵀ, K Kᵀ and D.
    WideSquare of_scores, of_overlaps, scores, overlaps, left;
    float decays[kChunkLength], rates[kChunkLength], from_start[kChunkLength];
    /// For each token, λ · v. Then each warp's share of dy · S q, λ · S k and u · G k, and of G ·
    /// S.
    float with_value[kChunkLength];
    float read[kWarps][kChunkLength], recalled[kWarps][kChunkLength], written[kWarps][kChunkLength];
    float carried[kWarps];
  };
  static_assert(sizeof(Memory) == chunk_gradients_bytes(Form::kKeyWidth, Form::kValueWidth));

  int64_t first() const { return int64_t{chunk_} * kChunkLength; }

  template <class T>
  T* row_of(const TokenRows& rows, int token) const {
    return rows.at<T>(example_, head_) + (first() + token) * rows.stride;
  }

  __forceinline__ void start_copies() const {
    const auto copy = [&](auto tile, const TokenRows& rows, int head) {
      tile.template start_copy<kThreads>(rows.at<Element>(example_, head) + first() * rows.stride,
                                         rows.stride, count_);
    };
    copy(KeyTile{m_.queries}, p_.queries, head_ / p_.heads_per_key_head);
    copy(KeyTile{m_.keys}, p_.keys, head_ / p_.heads_per_key_head);
    copy(ValueTile{m_.of_results}, p_.result, head_);
    copy(ValueTile{m_.updates}, g_.updates[0], head_);
    copy(ValueTile{m_.of_updates}, g_.of_updates[0], head_);
    if constexpr (Form::kCorrects) {
      copy(ValueTile{m_.updates_rest}, g_.updates[1], head_);
      copy(ValueTile{m_.of_updates_rest}, g_.of_updates[1], head_);
    }
    commit_copies();
  }

  __forceinline__ void multiply_decays() const {
    const int j = warp::lane();
    const float decay = j < count_ ? *row_of<float>(p_.decays, j) : 1;
    m_.rates[j] = j < count_ ? *row_of<float>(p_.rates, j) : 0;
    m_.decays[j] = decay;
    float from_start = 1;
    float left = 1;
#pragma unroll
    for (int i = 0; i < kChunkLength; ++i) {
      (i <= j ? from_start : left) *= __shfl_sync(warp::kAllLanes, decay, i);
      m_.left.at[i][j] = i < j ? 0 : left;
    }
    m_.from_start[j] = from_start;
  }

  /// Each warp makes the lower triangle of one square.
  __forceinline__ void multiply_tokens() const {
    const bool is_second = warp::number() % 2 == 1;
    if (is_second && !Form::kCorrects) return;
    SquareSums sums = {};
    if (warp::number() < 2) {
      add_square(sums, KeyTile{is_second ? m_.keys : m_.queries}, KeyTile{m_.keys});
      spread(sums, is_second ? m_.overlaps : m_.scores);
    } else {
      const ValueTile cotangents{is_second ? m_.of_updates : m_.of_results};
      if constexpr (Form::kCorrects) add_square(sums, cotangents, ValueTile{m_.updates_rest});
      if (is_second) add_square(sums, ValueTile{m_.of_updates_rest}, ValueTile{m_.updates});
      add_square(sums, cotangents, ValueTile{m_.updates});
      spread(sums, is_second ? m_.of_overlaps : m_.of_scores);
    }
  }

  /// Adds a bᵀ.
  template <int kWidth>
  static __forceinline__ void add_square(SquareSums& sums, Tile<kWidth> a, Tile<kWidth> b) {
#pragma unroll
    for (int k = 0; k < kWidth; k += 16) {
      uint32_t left[2][4], right[2][4];
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        load_down<false>(left[m], a, 16 * m, k);
        load_across<false>(right[m], b, 16 * m, k);
#pragma unroll
        for (int n = 0; n <= m; ++n) add_product(sums[m] + 2 * n, left[m], right[n]);
      }
    }
  }

  /// Four lanes share a token.
  __forceinline__ void store_of_values() const {
    const int token = threadIdx.x / 4;
    float with_value = 0;
    if (token < count_) {
      const Element* const values = row_of<Element>(p_.values, token);
      float* const to = row_of<float>(g_.of.values, token);
      const float rate = m_.rates[token];
#pragma unroll
      for (int start = 0; start < Form::kValueWidth; start += 16) {
        const int column = start + 4 * warp::in_quad();
        float4 of = four_at(ValueTile{m_.of_updates}.at(token, column));
        if constexpr (Form::kCorrects) {
          const float4 rest = four_at(ValueTile{m_.of_updates_rest}.at(token, column));
          of = {of.x + rest.x, of.y + rest.y, of.z + rest.z, of.w + rest.w};
        }
        with_value = warp::add_dot(with_value, of, four_at(values + column));
        *reinterpret_cast<float4*>(to + column) = {rate * of.x, rate * of.y, rate * of.z,
                                                   rate * of.w};
      }
    }
    with_value = warp::sum_across<1, 4>(with_value);
    if (warp::in_quad() == 0) m_.with_value[token] = with_value;
  }

  static __forceinline__ float4 four_at(const Element* first) {
    const uint64_t bits = *reinterpret_cast<const uint64_t*>(first);
    const float2 low = widened(bits), high = widened(bits >> 32);
    return {low.x, low.y, high.x, high.y};
  }

  /// Makes the three factors. `of_scores` becomes the cotangent of D, and `of_overlaps` the terms
  /// of λ · what the state recalls of the chunk's own updates.
  __forceinline__ void weigh_pairs() const {
    const int j = warp::lane();
#pragma unroll
    for (int start = 0; start < kChunkLength; start += kWarps) {
      const int i = start + warp::number();
      const float left = m_.left.at[i][j];
      const float of_score = i < j ? 0 : m_.of_scores.at[i][j];
      const Element rounded = of_score * left;
      *Square{m_.to_queries}.at(i, j) = *Square{m_.from_queries}.at(j, i) = rounded;
      float of_left = of_score * m_.scores.at[i][j];
      if constexpr (Form::kCorrects) {
        *Square{m_.to_queries_rest}.at(i, j) = of_score * left - rounded;
        const float of_overlap = i <= j ? 0 : m_.of_overlaps.at[i][j];
        const float term = of_overlap * m_.overlaps.at[i][j];
        const Square from_keys{m_.from_keys};
        if (i >= j) *from_keys.at(i, j) = *from_keys.at(j, i) = -m_.rates[i] * of_overlap * left;
        of_left = fmaf(-m_.rates[i], term, of_left);
        m_.of_overlaps.at[i][j] = term * left;
      }
      m_.of_scores.at[i][j] = of_left;
    }
  }

  /// The warps take strips of columns in turn.
  __forceinline__ void store_of_queries_and_keys() const {
    float read[4] = {}, recalled[4] = {}, written[4] = {};
    float carried = 0;
#pragma unroll 1
    for (int column = 16 * warp::number(); column < Form::kKeyWidth; column += 16 * kWarps) {
      Strip of_queries = {}, of_keys = {}, through_recall = {};
      multiply_states(column, of_queries, through_recall, of_keys, carried);
      add_dots(read, of_queries, KeyTile{m_.queries}, column);
      add_dots(written, of_keys, KeyTile{m_.keys}, column);
      if constexpr (Form::kCorrects) add_dots(recalled, through_recall, KeyTile{m_.keys}, column);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const auto of = [i](Strip& strip) -> float& { return strip[i / 8][i / 4 % 2][i % 4]; };
        const int token = token_of(i / 8 * 2 + i % 4 / 2);
        of(of_queries) *= m_.from_start[token];
        of(of_keys) *= m_.left.at[kChunkLength - 1][token];
        if constexpr (Form::kCorrects) {
          of(of_keys) -= m_.from_start[token] * m_.rates[token] * of(through_recall);
        }
      }
      add_pairs(of_queries, Square{m_.to_queries}, KeyTile{m_.keys}, column);
      add_pairs(of_keys, Square{m_.from_queries}, KeyTile{m_.queries}, column);
      if constexpr (Form::kCorrects) {
        add_pairs(of_queries, Square{m_.to_queries_rest}, KeyTile{m_.keys}, column);
        add_pairs(of_keys, Square{m_.from_keys}, KeyTile{m_.keys}, column);
      }
      store(of_queries, g_.of.queries, column);
      store(of_keys, g_.of.keys, column);
    }
    share(read, m_.read);
    share(recalled, m_.recalled);
    share(written, m_.written);
    carried = warp::sum_across<1, kWarpSize>(carried);
    if (warp::lane() == 0) m_.carried[warp::number()] = carried;
  }

  /// The i-th of this lane's four.
  static int token_of(int i) { return 8 * i + warp::quad(); }

  /// Strips of dY S, Λ S and U G.
  __forceinline__ void multiply_states(int column, Strip& read, Strip& recalled, Strip& written,
                                       float& carried) const {
    constexpr int kRows = Form::kValueWidth / 16;
    constexpr int kColumns = Form::kKeyWidth / 16;
    const int64_t state = (int64_t{example_} * p_.heads + head_) * g_.chunked.chunks + chunk_;
    const int64_t first_part = state * kRows * kColumns + column / 16;
    const auto load = [&](const StatePart* parts, int row) {
      return *reinterpret_cast<const uint4*>(
          parts[first_part + row * kColumns].pairs[warp::lane()]);
    };
    // All loads start before the first product.
    uint4 states[kRows], of_states[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      states[row] = load(g_.states, row);
      of_states[row] = load(g_.of_states, row);
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      uint32_t s[4] = {states[row].x, states[row].y, states[row].z, states[row].w};
      uint32_t g[4] = {of_states[row].x, of_states[row].y, of_states[row].z, of_states[row].w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 a = widened(s[i]), b = widened(g[i]);
        carried = fmaf(a.x, b.x, fmaf(a.y, b.y, carried));
        s[i] = transposed(s[i]);
        g[i] = transposed(g[i]);
      }
      add_part(read, ValueTile{m_.of_results}, 16 * row, s);
      add_part(written, ValueTile{m_.updates}, 16 * row, g);
      if constexpr (Form::kCorrects) {
        add_part(written, ValueTile{m_.updates_rest}, 16 * row, g);
        add_part(recalled, ValueTile{m_.of_updates_rest}, 16 * row, s);
        add_part(recalled, ValueTile{m_.of_updates}, 16 * row, s);
      }
    }
  }

  /// c += 16 columns of a, times b.
  template <int kWidth>
  static __forceinline__ void add_part(Strip& c, Tile<kWidth> a, int column,
                                       const uint32_t (&b)[4]) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      uint32_t left[4];
      load_down<false>(left, a, 16 * m, column);
      add_product(c[m], left, b);
    }
  }

  /// c += a, times a strip of b.
  static __forceinline__ void add_pairs(Strip& c, Square a, KeyTile b, int column) {
#pragma unroll
    for (int k = 0; k < kChunkLength; k += 16) {
      uint32_t right[4];
      load_down<true>(right, b, k, column);
      add_part(c, a, k, right);
    }
  }

  /// For each of this lane's tokens, its share of the product of its rows in a and b.
  static __forceinline__ void add_dots(float (&sums)[4], const Strip& a, KeyTile b, int column) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      uint32_t pairs[4];
      load_down<false>(pairs, b, 16 * m, column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* const own = a[m][i / 2] + i % 2 * 2;
        const float2 other = widened(pairs[i]);
        float& sum = sums[2 * m + i % 2];
        sum = fmaf(own[0], other.x, fmaf(own[1], other.y, sum));
      }
    }
  }

  __forceinline__ void store(const Strip& strip, const TokenRows& rows, int column) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (token_of(i) >= count_) continue;
      float* const to = row_of<float>(rows, token_of(i)) + column + 2 * warp::in_quad();
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const float* const two = strip[i / 2][n] + i % 2 * 2;
        *reinterpret_cast<float2*>(to + 8 * n) = {two[0], two[1]};
      }
    }
  }

  static __forceinline__ void share(const float (&sums)[4], float (&to)[kWarps][kChunkLength]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float sum = warp::sum_across<1, 4>(sums[i]);
      if (warp::in_quad() == 0) to[warp::number()][token_of(i)] = sum;
    }
  }

  static __forceinline__ float total(const float (&shares)[kWarps][kChunkLength], int token) {
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : shares) sum += of_warp[token];
    return sum;
  }

  /// A decay is a factor of D(i, j) wherever j < its token ≤ i, with the entering state as a first
  /// j and the leaving one as a last i. The other factors are multiplied up on both sides of it.
  __forceinline__ void store_of_decays() const {
    const int own = warp::lane();
    float before = total(m_.read, own) - m_.rates[own] * total(m_.recalled, own);
    const float written = total(m_.written, own);
    float before_end = 0;
#pragma unroll
    for (const float of_warp : m_.carried) before_end += of_warp;
    float sum = 0;
#pragma unroll
    for (int t = 0; t < kChunkLength; ++t) {
      m_.scores.at[t][own] = own < t ? 0 : before * m_.left.at[own][t];
      if (t == own) sum = before_end * m_.left.at[kChunkLength - 1][t];
      before = fmaf(before, m_.decays[t], m_.of_scores.at[own][t]);
      before_end = fmaf(before_end, m_.decays[t], __shfl_sync(warp::kAllLanes, written, t));
    }
    __syncwarp();
    sum += row_sum(m_.scores, own);
    if (own < count_) *row_of<float>(g_.of.decays, own) = sum;
  }

  __forceinline__ void store_of_rates() const {
    const int own = warp::lane();
    float sum = m_.with_value[own];
    if constexpr (Form::kCorrects) {
      sum -= m_.from_start[own] * total(m_.recalled, own) + row_sum(m_.of_overlaps, own);
    }
    if (own < count_) *row_of<float>(g_.of.rates, own) = sum;
  }

  static __forceinline__ float row_sum(const WideSquare& square, int row) {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < kChunkLength; ++j) sum += square.at[row][j];
    return sum;
  }

  const ChunkGradientsParameters& g_;
  const RecurrenceParameters& p_;
  const uint32_t head_, example_, chunk_;
  const int count_;
  Memory& m_;
};

}  // namespace mlx_like::cuda::recurrence
