// The gradients of attention by tiles. Two kernels each work out the weights again, so that every
// sum has one owner: first a block owns queries and sweeps keys, and then the other way round.
#pragma once

#include "backend/cuda/kernels/attention_tiles.cuh"

namespace mlx_like::cuda::attention {

/// The cotangent of a score, from that of its weight.
template <class Form>
__forceinline__ float through_softmax(float score, float weight, float cotangent, float mean) {
  const bool is_hidden = scalar::kSame<typename Form::Mask, bool> && score == kLowest;
  return is_hidden ? 0 : weight * (cotangent - mean);
}

/// A tile of keys or queries, and one of as many values or cotangents of the result.
template <class Form, int kCount>
struct TilePair {
  using T = typename Form::Element;
  using Features = warp::Tile<T, Form::kWidth>;
  using Values = warp::Tile<T, Form::kValueWidth>;
  static constexpr int kSize = kCount * (Features::kPitch + Values::kPitch);

  explicit TilePair(T* memory) : features{memory}, values{features.at(kCount)} {}

  __forceinline__ void start_copy(const HeadRows& from_features, const HeadRows& from_values,
                                  int example, int head, int first, int end) const {
    constexpr int kThreads = Form::kWarps * kWarpSize;
    features.template start_copy<kCount, kThreads>(from_features.at<T>(example, head, first),
                                                   from_features.stride, end - first);
    values.template start_copy<kCount, kThreads>(from_values.at<T>(example, head, first),
                                                 from_values.stride, end - first);
  }

  Features features;
  Values values;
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
  using Own = TilePair<Form, OwnQueries<Form>::kCount>;
  using Swept = TilePair<Form, Form::kStep>;
  using Scores = warp::Block<Form::kRows, Form::kStep>;
  const AttentionParameters& p = all.attention;
  const OwnQueries<Form> own(p);
  const Scoring<Form> scoring{p};
  T* const memory = reinterpret_cast<T*>(shared_memory);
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

  warp::Block<Form::kRows, Own::Features::kFilled> sums;
  const int row = own.first_of_warp - own.first;
  for (int key = own.first_key, turn = 0; key < own.end_key; key += Form::kStep, turn ^= 1) {
    wait_for_copies();
    __syncthreads();
    if (key + Form::kStep < own.end_key) {
      stage(turn ^ 1).start_copy(p.keys, p.values, own.example, own.key_head, key + Form::kStep,
                                 p.key_count);
      commit_copies();
    }
    const Swept keys = stage(turn);
    Scores scores, cotangents;
    add_product_with_transpose(scores, queries.features.from_row(row), keys.features);
    scoring.template apply<false>(scores, own.example, own.head, own.first_of_warp, key);
    add_product_with_transpose(cotangents, queries.values.from_row(row), keys.values);
    Scores::for_each([&](int i, int j) {
      const float weight = scoring.weight(scores(i, j), peaks[i]);
      totals[i] += weight;
      cotangents(i, j) = through_softmax<Form>(scores(i, j), weight, cotangents(i, j), means[i]);
    });
    add_product(sums, cotangents, keys.features);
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
  using Own = TilePair<Form, kCount>;
  using Swept = TilePair<Form, kStep>;
  using Scores = warp::Block<Form::kRows, kStep>;
  const AttentionParameters& p = all.attention;
  const Scoring<Form> scoring{p};
  const Assignment own(p.batch, p.key_heads, (p.key_count + kCount - 1) / kCount);
  const int row = warp::number() * Form::kRows;
  const int first_key = own.tile * kCount;
  const int first_query = max(first_key - p.last_seen, 0) / kStep * kStep;
  const int end_query = min(first_key + kCount - p.first_seen, p.length);
  const int group = p.heads / p.key_heads;
  const int end_head = (own.head + 1) * group;

  T* const memory = reinterpret_cast<T*>(shared_memory);
  const Own keys(memory);
  const auto stage = [&](int number) { return Swept(memory + Own::kSize + number * Swept::kSize); };
  auto* const summaries = reinterpret_cast<QuerySummary*>(stage(2).features.data);
  const auto start_copy = [&](int turn, int head, int query) {
    stage(turn).start_copy(p.queries, all.cotangent, own.example, head, query, p.length);
    static_assert(kStep <= Form::kWarps * kWarpSize);
    if (threadIdx.x < kStep) {
      copy_async<16>(summaries + turn * kStep + threadIdx.x,
                     all.summaries + (int64_t{own.example} * p.heads + head) * p.length +
                         min(query + static_cast<int>(threadIdx.x), p.length - 1));
    }
    commit_copies();
  };

  warp::Block<Form::kRows, Own::Features::kFilled> key_sums;
  warp::Block<Form::kRows, Own::Values::kFilled> value_sums;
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
    wait_for_copies();
    __syncthreads();
    if (next_head < end_head) start_copy(turn ^ 1, next_head, next_query);

    const Swept queries = stage(turn);
    Scores scores, cotangents;
    add_product_with_transpose(scores, keys.features.from_row(row), queries.features);
    scoring.template apply<true>(scores, own.example, head, query, first_key + row);
    add_product_with_transpose(cotangents, keys.values.from_row(row), queries.values);
    Scores::for_each([&](int i, int j) {
      const QuerySummary& summary = summaries[turn * kStep + Scores::column(j)];
      float weight = scoring.weight(scores(i, j), summary.peak);
      if constexpr (kHasMask<Form>) weight *= summary.correction;
      cotangents(i, j) =
          through_softmax<Form>(scores(i, j), weight, cotangents(i, j), summary.mean);
      scores(i, j) = weight;
    });
    add_product(value_sums, scores, queries.values);
    add_product(key_sums, cotangents, queries.features);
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
