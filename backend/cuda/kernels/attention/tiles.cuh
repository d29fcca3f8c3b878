// Attention by tiles. A block owns some queries, of which each warp has Form::kRows, and sweeps the
// keys that they see, Form::kStep at a time. Form::Products is warp::Alone or warp::InGroups.
#pragma once

#include "backend/cuda/kernels/attention/scores.cuh"
#include "backend/cuda/kernels/hopper/warpgroup_products.cuh"

namespace mlx_like::cuda::attention {

extern __shared__ __align__(1024) char tile_memory[];

template <class Form, int kWidth>
using SweptTile =
    typename Form::Products::template Tile<typename Form::Element, kWidth, Form::kStep>;
template <class Form, int kWidth>
using OwnTile = typename Form::Products::template Tile<typename Form::Element, kWidth,
                                                       Form::kWarps * Form::kRows>;

/// A tile of keys or queries, and one of as many values or cotangents of the result.
template <class Form, template <class, int> class Tile>
struct TilePair {
  using T = typename Form::Element;
  using Features = Tile<Form, Form::kWidth>;
  using Values = Tile<Form, Form::kValueWidth>;
  static constexpr int kSize = Features::kSize + Values::kSize;

  explicit TilePair(T* memory) : features{memory}, values{memory + Features::kSize} {}

  __forceinline__ void start_copy(const HeadRows& from_features, const HeadRows& from_values,
                                  int example, int head, int first, int end) const {
    constexpr int kThreads = Form::kWarps * kWarpSize;
    features.template start_copy<kThreads>(from_features.at<T>(example, head, first),
                                           from_features.stride, end - first);
    values.template start_copy<kThreads>(from_values.at<T>(example, head, first),
                                         from_values.stride, end - first);
  }

  Features features;
  Values values;
};

/// Which head of which example a block works on, and on which tile of it.
///
/// Blocks start in the order of their numbers. They take a few heads at a time, whose operands then
/// share the cache, and of those all the first tiles first, which are to be the longest.
struct Assignment {
  Assignment(int batch, int heads, int tiles) {
    constexpr int kAtATime = 32;
    const int first = blockIdx.x / tiles / kAtATime * kAtATime;
    const int count = min(kAtATime, batch * heads - first);
    const int within = blockIdx.x - first * tiles;
    const int sequence = first + within % count;
    example = sequence / heads;
    head = sequence % heads;
    tile = within / count;
  }

  int example, head, tile;
};

/// The queries of a block, and the keys that any of them sees.
template <class Form>
struct OwnQueries {
  static constexpr int kCount = Form::kWarps * Form::kRows;

  explicit OwnQueries(const AttentionParameters& p) {
    const int tiles = (p.length + kCount - 1) / kCount;
    const Assignment assignment(p.batch, p.heads, tiles);
    example = assignment.example;
    head = assignment.head;
    key_head = head / (p.heads / p.key_heads);
    first = (tiles - 1 - assignment.tile) * kCount;
    first_of_warp = first + warp::Block<Form::kRows, Form::kStep>::first_row();
    first_key = max(first + p.first_seen, 0) / Form::kStep * Form::kStep;
    end_key = min(first + kCount + p.last_seen, p.key_count);
  }

  int example, head, key_head, first, first_of_warp, first_key, end_key;
};

/// Without a mask, scores stay unscaled and peaks are exponents of 2, which makes a weight two
/// instructions. With one, both are as the definition has them.
template <class Form>
struct Scoring {
  static constexpr bool kIsPlain = !kHasMask<Form>;
  static constexpr float kPeaksPerLogit = kIsPlain ? kLog2E : 1;

  float peak_of(float score) const { return kIsPlain ? score * (p.scale * kLog2E) : score; }
  float weight(float score, float peak) const {
    return kIsPlain ? power_of_two(fmaf(score, p.scale * kLog2E, -peak))
                    : exp_of_difference(score, peak);
  }
  static float ratio(float peak, float greater_peak) {
    return kIsPlain ? power_of_two(peak - greater_peak) : exp_of_difference(peak, greater_peak);
  }

  /// Turns a warp's products into scores. Its rows are queries, or keys if kKeysDown.
  template <bool kKeysDown, int kRows, int kColumns>
  __forceinline__ void apply(warp::Block<kRows, kColumns>& scores, int example, int head,
                             int first_query, int first_key) const {
    const auto query = [&](int i, int j) {
      return first_query + (kKeysDown ? scores.column(j) : scores.row(i));
    };
    const auto key = [&](int i, int j) {
      return first_key + (kKeysDown ? scores.row(i) : scores.column(j));
    };
    if constexpr (kHasMask<Form>) {
      const auto* const mask = p.mask.at<typename Form::Mask>(example, head, 0);
      scores.for_each([&](int i, int j) {
        const auto* const row = mask + min(query(i, j), p.length - 1) * p.mask.stride;
        scores(i, j) = score_of(scores(i, j), p.scale,
                                row[min(key(i, j), p.key_count - 1) * p.mask_key_stride]);
      });
    }
    const int last_query = first_query + (kKeysDown ? kColumns - 1 : scores.kSpan);
    const int last_key = first_key + (kKeysDown ? scores.kSpan : kColumns - 1);
    if (first_key >= last_query + p.first_seen && last_key <= first_query + p.last_seen &&
        (kKeysDown ? last_query < p.length : last_key < p.key_count)) {
      return;
    }
    // Rows past the end are never stored, so only the columns need cutting off.
    const int columns = kKeysDown ? p.length - first_query : p.key_count - first_key;
    scores.for_each([&](int i, int j) {
      const int level = kKeysDown ? key(i, 0) - first_query : query(i, 0) - first_key;
      const int first = level + (kKeysDown ? -p.last_seen : p.first_seen);
      const int last = min(level + (kKeysDown ? -p.first_seen : p.last_seen), columns - 1);
      const int own = scores.column(j) - scores.column(0);
      if (own < first - scores.column(0) || own > last - scores.column(0)) {
        scores(i, j) = kMinusInfinity;
      }
    });
  }

  const AttentionParameters& p;
};

/// One step's keys and values arrive while those of the step before are used.
template <class Form>
__forceinline__ void attend_by_tiles(const AttentionParameters& p) {
  using T = typename Form::Element;
  using Products = typename Form::Products;
  using Swept = TilePair<Form, SweptTile>;
  using Scores = warp::Block<Form::kRows, Form::kStep>;
  const OwnQueries<Form> own(p);
  const Scoring<Form> scoring{p};
  const OwnTile<Form, Form::kWidth> queries{reinterpret_cast<T*>(tile_memory)};
  const auto stage = [&](int number) {
    return Swept(reinterpret_cast<T*>(tile_memory) + queries.kSize + number * Swept::kSize);
  };

  stage(0).start_copy(p.keys, p.values, own.example, own.key_head, own.first_key, p.key_count);
  queries.template start_copy<Form::kWarps * kWarpSize>(
      p.queries.at<T>(own.example, own.head, own.first), p.queries.stride, p.length - own.first);
  commit_copies();

  warp::Block<Form::kRows, Swept::Values::kFilled> sums{};
  float peaks[Scores::kOwnRows];
  float totals[Scores::kOwnRows] = {};
#pragma unroll
  for (float& peak : peaks) peak = kLowest;

  for (int key = own.first_key, turn = 0; key < own.end_key; key += Form::kStep, turn ^= 1) {
    Products::wait_for_tiles();
    const Swept keys = stage(turn);
    Scores scores;
    start_product_with_transpose(scores, queries, keys.features);
    if (key + Form::kStep < own.end_key) {
      stage(turn ^ 1).start_copy(p.keys, p.values, own.example, own.key_head, key + Form::kStep,
                                 p.key_count);
      commit_copies();
    }
    Products::template finish<0>(scores);
    scoring.template apply<false>(scores, own.example, own.head, own.first_of_warp, key);
#pragma unroll
    for (int i = 0; i < Scores::kOwnRows; ++i) {
      float greatest = scores(i, 0);
#pragma unroll
      for (int j = 1; j < Scores::kOwnColumns; ++j) greatest = fmaxf(greatest, scores(i, j));
      const float peak = fmaxf(peaks[i], scoring.peak_of(warp::max_across<1, 4>(greatest)));
      const float shrink = scoring.ratio(peaks[i], peak);
      peaks[i] = peak;
      totals[i] *= shrink;
#pragma unroll
      for (int j = 0; j < sums.kOwnColumns; ++j) sums(i, j) *= shrink;
#pragma unroll
      for (int j = 0; j < Scores::kOwnColumns; ++j) {
        scores(i, j) = scoring.weight(scores(i, j), peak);
        totals[i] += scores(i, j);
      }
    }
    start_product(sums, scores, keys.values);
    Products::template finish<0>(sums);
  }

  const float sink = sink_of<Form>(p, own.head) * scoring.kPeaksPerLogit;
#pragma unroll
  for (int i = 0; i < Scores::kOwnRows; ++i) {
    const float peak = fmaxf(peaks[i], sink);
    const float shrink = scoring.ratio(peaks[i], peak);
    const float total = fmaf(warp::sum_across<1, 4>(totals[i]), shrink, scoring.ratio(sink, peak));
    const int query = own.first_of_warp + sums.row(i);
    if (query >= p.length) continue;
    sums.template store_row<Form::kValueWidth>(
        i, __fdividef(shrink, total),
        static_cast<T*>(p.result) +
            result_row(p, own.example, own.head, query) * Form::kValueWidth);
    if (p.totals != nullptr && warp::in_quad() == 0) {
      p.totals[(int64_t{own.example} * p.heads + own.head) * p.length + query] =
          fmaf(peak, 1 / scoring.kPeaksPerLogit, __logf(total));
    }
  }
}

}  // namespace mlx_like::cuda::attention
