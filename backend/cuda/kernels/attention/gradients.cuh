// The gradients of attention by tiles. Two kernels each work out the weights again, so that every
// sum has one owner: first a block owns queries and sweeps keys, and then the other way round.
#pragma once

#include "backend/cuda/kernels/attention/tiles.cuh"

namespace mlx_like::cuda::attention {

/// The cotangent of a score, from that of its weight.
template <class Form>
__forceinline__ float through_softmax(float score, float weight, float cotangent, float mean) {
  const bool is_hidden = scalar::kSame<typename Form::Mask, bool> && score == kLowest;
  return is_hidden ? 0 : weight * (cotangent - mean);
}

/// The summaries of some queries, so that a lane reads those of two neighbours at once.
template <int kCount>
struct alignas(8) QuerySummaries {
  __forceinline__ void start_copy(int query, const QuerySummary& from) {
    copy_async<4>(peaks + query, &from.peak);
    copy_async<4>(means + query, &from.mean);
    copy_async<4>(corrections + query, &from.correction);
  }

  float peaks[kCount], means[kCount], corrections[kCount];
};

/// By the four lanes of a quad.
template <int kWidth, class T>
__forceinline__ float dot_of_rows(const T* a, const T* b) {
  struct alignas(16) Vector {
    T elements[16 / sizeof(T)];
  };
  float sum = 0;
#pragma unroll
  for (int first = 0; first < kWidth * sizeof(T) / 16; first += 4) {
    const int at = first + warp::in_quad();
    if (at >= kWidth * sizeof(T) / 16) break;
    const Vector x = reinterpret_cast<const Vector*>(a)[at];
    const Vector y = reinterpret_cast<const Vector*>(b)[at];
#pragma unroll
    for (int i = 0; i < 16 / sizeof(T); ++i) sum = fmaf(x.elements[i], y.elements[i], sum);
  }
  return warp::sum_across<1, 4>(sum);
}

template <class Form>
__forceinline__ void query_gradients(const AttentionGradientsParameters& all) {
  using T = typename Form::Element;
  using Products = typename Form::Products;
  using Own = TilePair<Form, OwnTile>;
  using Swept = TilePair<Form, SweptTile>;
  using Scores = warp::Block<Form::kRows, Form::kStep>;
  const AttentionParameters& p = all.attention;
  const OwnQueries<Form> own(p);
  const Scoring<Form> scoring{p};
  T* const memory = reinterpret_cast<T*>(tile_memory);
  const Own queries(memory);
  const auto stage = [&](int number) { return Swept(memory + Own::kSize + number * Swept::kSize); };

  queries.start_copy(p.queries, all.cotangent, own.example, own.head, own.first, p.length);
  stage(0).start_copy(p.keys, p.values, own.example, own.key_head, own.first_key, p.key_count);
  commit_copies();

  const int64_t first_total = (int64_t{own.example} * p.heads + own.head) * p.length;
  float peaks[Scores::kOwnRows];
  float means[Scores::kOwnRows];
  float totals[Scores::kOwnRows] = {};
#pragma unroll
  for (int i = 0; i < Scores::kOwnRows; ++i) {
    const int query = min(own.first_of_warp + Scores::row(i), p.length - 1);
    peaks[i] = p.totals[first_total + query] * scoring.kPeaksPerLogit;
    means[i] = dot_of_rows<Form::kValueWidth>(all.result.at<T>(own.example, own.head, query),
                                              all.cotangent.at<T>(own.example, own.head, query));
  }

  warp::Block<Form::kRows, Swept::Features::kFilled> sums{};
  for (int key = own.first_key, turn = 0; key < own.end_key; key += Form::kStep, turn ^= 1) {
    Products::wait_for_tiles();
    const Swept keys = stage(turn);
    Scores scores, weights, cotangents;
    start_product_with_transpose(scores, queries.features, keys.features);
    if (key + Form::kStep < own.end_key) {
      stage(turn ^ 1).start_copy(p.keys, p.values, own.example, own.key_head, key + Form::kStep,
                                 p.key_count);
      commit_copies();
    }
    start_product_with_transpose(cotangents, queries.values, keys.values);
    Products::template finish<1>(scores);
    scoring.template apply<false>(scores, own.example, own.head, own.first_of_warp, key);
    Scores::for_each([&](int i, int j) {
      weights(i, j) = scoring.weight(scores(i, j), peaks[i]);
      totals[i] += weights(i, j);
    });
    Products::template finish<0>(weights, cotangents);
    Scores::for_each([&](int i, int j) {
      weights(i, j) =
          through_softmax<Form>(scores(i, j), weights(i, j), cotangents(i, j), means[i]);
    });
    start_product(sums, weights, keys.features);
    Products::template finish<0>(sums);
  }

#pragma unroll
  for (int i = 0; i < Scores::kOwnRows; ++i) {
    float correction = 1;
    if constexpr (kHasMask<Form>) {
      correction = __fdividef(1, warp::sum_across<1, 4>(totals[i]) +
                                     scoring.ratio(sink_of<Form>(p, own.head), peaks[i]));
    }
    const int query = own.first_of_warp + Scores::row(i);
    if (query >= p.length) continue;
    sums.template store_row<Form::kWidth>(
        i, p.scale * correction,
        static_cast<T*>(all.query_cotangent) +
            result_row(p, own.example, own.head, query) * Form::kWidth);
    if (warp::in_quad() == 0) all.summaries[first_total + query] = {peaks[i], means[i], correction};
  }
}

template <class Form>
__forceinline__ void key_gradients(const AttentionGradientsParameters& all) {
  constexpr int kCount = Form::kWarps * Form::kRows;
  constexpr int kStep = Form::kStep;
  using T = typename Form::Element;
  using Products = typename Form::Products;
  using Own = TilePair<Form, OwnTile>;
  using Swept = TilePair<Form, SweptTile>;
  using Scores = warp::Block<Form::kRows, kStep>;
  const AttentionParameters& p = all.attention;
  const Scoring<Form> scoring{p};
  const Assignment own(p.batch, p.key_heads, (p.key_count + kCount - 1) / kCount);
  const int row = Scores::first_row();
  const int first_key = own.tile * kCount;
  const int first_query = max(first_key - p.last_seen, 0) / kStep * kStep;
  const int end_query = min(first_key + kCount - p.first_seen, p.length);
  const int group = p.heads / p.key_heads;
  const int end_head = (own.head + 1) * group;

  T* const memory = reinterpret_cast<T*>(tile_memory);
  const Own keys(memory);
  const auto stage = [&](int number) { return Swept(memory + Own::kSize + number * Swept::kSize); };
  auto* const summaries = reinterpret_cast<QuerySummaries<kStep>*>(stage(2).features.data);
  const auto start_copy = [&](int turn, int head, int query) {
    stage(turn).start_copy(p.queries, all.cotangent, own.example, head, query, p.length);
    static_assert(kStep <= Form::kWarps * kWarpSize);
    if (threadIdx.x < kStep) {
      const int64_t first = (int64_t{own.example} * p.heads + head) * p.length;
      const int own_query = min(query + static_cast<int>(threadIdx.x), p.length - 1);
      summaries[turn].start_copy(threadIdx.x, all.summaries[first + own_query]);
    }
    commit_copies();
  };

  warp::Block<Form::kRows, Swept::Features::kFilled> key_sums{};
  warp::Block<Form::kRows, Swept::Values::kFilled> value_sums{};
  // A window may hide these keys from every query.
  int head = first_query < end_query ? own.head * group : end_head;
  if (head < end_head) {
    keys.start_copy(p.keys, p.values, own.example, own.head, first_key, p.key_count);
    start_copy(0, head, first_query);
  }
  for (int query = first_query, turn = 0; head < end_head; turn ^= 1) {
    const bool ends_head = query + kStep >= end_query;
    const int next_head = ends_head ? head + 1 : head;
    const int next_query = ends_head ? first_query : query + kStep;
    Products::wait_for_tiles();
    const Swept queries = stage(turn);
    const QuerySummaries<kStep>& summary = summaries[turn];
    Scores scores, weights, cotangents;
    start_product_with_transpose(scores, keys.features, queries.features);
    if (next_head < end_head) start_copy(turn ^ 1, next_head, next_query);
    start_product_with_transpose(cotangents, keys.values, queries.values);
    Products::template finish<1>(scores);
    scoring.template apply<true>(scores, own.example, head, query, first_key + row);
    Scores::for_each([&](int i, int j) {
      weights(i, j) = scoring.weight(scores(i, j), summary.peaks[Scores::column(j)]);
      if constexpr (kHasMask<Form>) weights(i, j) *= summary.corrections[Scores::column(j)];
    });
    start_product(value_sums, weights, queries.values);
    Products::template finish<1>(cotangents);
    Scores::for_each([&](int i, int j) {
      weights(i, j) = through_softmax<Form>(scores(i, j), weights(i, j), cotangents(i, j),
                                            summary.means[Scores::column(j)]);
    });
    start_product(key_sums, weights, queries.features);
    Products::template finish<0>(value_sums, key_sums);
    head = next_head;
    query = next_query;
  }

#pragma unroll
  for (int i = 0; i < Scores::kOwnRows; ++i) {
    const int key = first_key + row + Scores::row(i);
    if (key >= p.key_count) continue;
    const int64_t at = (int64_t{own.example} * p.key_count + key) * p.key_heads + own.head;
    key_sums.template store_row<Form::kWidth>(
        i, p.scale, static_cast<T*>(all.key_cotangent) + at * Form::kWidth);
    value_sums.template store_row<Form::kValueWidth>(
        i, 1, static_cast<T*>(all.value_cotangent) + at * Form::kValueWidth);
  }
}

}  // namespace mlx_like::cuda::attention
