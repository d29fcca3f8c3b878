// The gradients of attention by tiles. Two kernels each work out the weights again, so that every
// sum has one owner: first a block owns queries and sweeps keys, and then the other way round.
#pragma once

#include "backend/cuda/kernels/attention/pipeline.cuh"
#include "backend/cuda/kernels/attention/scoring.cuh"

namespace mlx_like::cuda::attention {

template <class T>
__forceinline__ T* row_to_fill(const HeadRows& output, const Place& place, int position) {
  return const_cast<T*>(output.at<T>(place.example, place.head, position));
}

/// The cotangent of a score, from that of its weight. A key that a bool mask hides has a weight
/// only for a query that sees none, whose scores are constants.
template <class Form>
__forceinline__ float through_softmax(float weight, float cotangent, float peak, float mean) {
  const bool sees_none = scalar::kSame<typename Form::Mask, bool> && peak == kLowest;
  return sees_none ? 0 : weight * (cotangent - mean);
}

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
struct QueryGradients {
  template <class Pipeline>
  __forceinline__ void operator()(const TileParameters& all, const Place& place,
                                  Pipeline& pipeline) const {
    using T = typename Form::Element;
    using Products = typename Form::Products;
    using Memory = Stages<Form>;
    using Block = Scores<Form>;
    const AttentionParameters& p = all.attention;
    const int first_query = place.first + Block::first_row();
    const int64_t first_total = (int64_t{place.example} * p.heads + place.head) * p.length;
    float peaks[Block::kOwnRows];
    float means[Block::kOwnRows];
    float totals[Block::kOwnRows] = {};
#pragma unroll
    for (int i = 0; i < Block::kOwnRows; ++i) {
      const int query = min(first_query + Block::row(i), p.length - 1);
      peaks[i] = Scoring<Form>::peak_from(p.totals[first_total + query]);
      means[i] =
          dot_of_rows<Form::kValueWidth>(all.result.at<T>(place.example, place.head, query),
                                         all.own.values.at<T>(place.example, place.head, query));
    }

    Sums<Form, typename Memory::Features> sums{};
    pipeline.await_own();
    Step step;
    do {
      step = pipeline.next();
      Block scores, cotangents;
      pipeline.await_turn();
      start_product_with_transpose(scores, Memory::own_features(), pipeline.features());
      start_product_with_transpose(cotangents, Memory::own_values(), pipeline.values());
      pipeline.end_turn();
      Products::template finish<1>(scores);
      const Scoring<Form> scoring(all, place, step);
      scoring.apply(scores);
      Block::for_each([&](int i, int j) {
        scores(i, j) = scoring.weight(scores(i, j), peaks[i]);
        totals[i] += scores(i, j);
      });
      pipeline.complete(scores);
      Products::template finish<0>(cotangents);
      pipeline.release_values();
      if (step.is_last) pipeline.release_own();
      Block::for_each([&](int i, int j) {
        scores(i, j) = through_softmax<Form>(scores(i, j), cotangents(i, j), peaks[i], means[i]);
      });
      start_product(sums, scores, pipeline.features());
      Products::template finish<0>(sums);
      pipeline.release_features();
    } while (!step.is_last);

#pragma unroll
    for (int i = 0; i < Block::kOwnRows; ++i) {
      float correction = 1;
      if constexpr (kHasMask<Form>) {
        correction =
            __fdividef(1, warp::sum_across<1, 4>(totals[i]) +
                              Scoring<Form>::ratio(sink_of<Form>(p, place.head), peaks[i]));
      }
      const int query = first_query + Block::row(i);
      store_row<Form::kWidth>(sums, i, p.scale * correction,
                              row_to_fill<T>(all.cotangents.features, place, query),
                              query < p.length);
      if (query < p.length && warp::in_quad() == 0) {
        all.summaries[first_total + query] = {peaks[i], means[i], correction};
      }
    }
  }
};

template <class Form>
struct KeyGradients {
  template <class Pipeline>
  __forceinline__ void operator()(const TileParameters& all, const Place& place,
                                  Pipeline& pipeline) const {
    using T = typename Form::Element;
    using Products = typename Form::Products;
    using Memory = Stages<Form>;
    using Block = Scores<Form>;
    const AttentionParameters& p = all.attention;
    Sums<Form, typename Memory::Features> key_sums{};
    Sums<Form, typename Memory::Values> value_sums{};
    pipeline.await_own();
    Step step;
    do {
      step = pipeline.next();
      Block scores, cotangents;
      pipeline.await_turn();
      start_product_with_transpose(scores, Memory::own_features(), pipeline.features());
      const auto result_cotangents = pipeline.values();
      start_product_with_transpose(cotangents, Memory::own_values(), result_cotangents);
      pipeline.end_turn();
      const auto& queries = pipeline.summaries();
      Products::template finish<1>(scores);
      const Scoring<Form> scoring(all, place, step);
      scoring.apply(scores);
      Block::for_each([&](int i, int j) {
        scores(i, j) = scoring.weight(scores(i, j), queries.peaks[Block::column(j)]);
        if constexpr (kHasMask<Form>) scores(i, j) *= queries.corrections[Block::column(j)];
      });
      start_product(value_sums, scores, result_cotangents);
      Products::template finish<1>(cotangents);
      if (step.is_last) pipeline.release_own();
      Block::for_each([&](int i, int j) {
        const int query = Block::column(j);
        scores(i, j) = through_softmax<Form>(scores(i, j), cotangents(i, j), queries.peaks[query],
                                             queries.means[query]);
      });
      start_product(key_sums, scores, pipeline.features());
      Products::template finish<0>(value_sums, key_sums);
      pipeline.release_features();
      pipeline.release_values();
    } while (!step.is_last);

#pragma unroll
    for (int i = 0; i < Block::kOwnRows; ++i) {
      const int key = place.first + Block::first_row() + Block::row(i);
      store_row<Form::kWidth>(key_sums, i, p.scale,
                              row_to_fill<T>(all.cotangents.features, place, key),
                              key < p.key_count);
      store_row<Form::kValueWidth>(
          value_sums, i, 1, row_to_fill<T>(all.cotangents.values, place, key), key < p.key_count);
    }
  }
};

}  // namespace mlx_like::cuda::attention
