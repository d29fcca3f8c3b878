// A pipeline brings a block's tiles into shared memory. The warps that multiply use it like this:
//
//   pipeline.await_own();
//   do {
//     step = pipeline.next();
//     ... pipeline.features() ... pipeline.release_features();
//     ... pipeline.values() ... pipeline.release_values();
//   } while (!step.is_last);
//   pipeline.release_own();
//
// Between await_turn and end_turn, they start the products that they should not share the tensor
// cores for. hopper/attention/pipeline.cuh has the other pipeline.
#pragma once

#include "backend/cuda/kernels/attention/part_products.cuh"
#include "backend/cuda/kernels/attention/places.cuh"

namespace mlx_like::cuda::attention {

extern __shared__ __align__(1024) char tile_memory[];

/// The summaries of a step's queries, so that a lane reads those of two neighbours at once.
template <int kCount>
struct alignas(8) QuerySummaries {
  /// By threads that are numbered from 0.
  template <int kThreads>
  __forceinline__ void start_copy(int thread, const TileParameters& all, int example,
                                  const Step& step) {
    const AttentionParameters& p = all.attention;
    const QuerySummary* const from =
        all.summaries + (int64_t{example} * p.heads + step.head) * p.length;
#pragma unroll
    for (int first = 0; first < kCount; first += kThreads) {
      const int query = first + thread;
      if (query >= kCount) break;
      const QuerySummary& one = from[min(step.first + query, p.length - 1)];
      copy_async<4>(peaks + query, &one.peak);
      copy_async<4>(means + query, &one.mean);
      copy_async<4>(corrections + query, &one.correction);
    }
  }

  float peaks[kCount], means[kCount], corrections[kCount];
};

/// The block's own tiles, and Form::kStages of those that it sweeps.
template <class Form>
struct Stages {
  template <int kWidth, int kCount>
  using Tile = typename Form::Products::template Tile<typename Form::Element, kWidth, kCount>;
  using OwnFeatures = Tile<Form::kWidth, kOwnCount<Form>>;
  using OwnValues = Tile<Form::kValuePart, kOwnCount<Form>>;
  using Features = Tile<Form::kWidth, Form::kStep>;
  using Values = Tile<Form::kValuePart, Form::kStep>;
  using Summaries = QuerySummaries<Form::kStep>;

  template <class Kind>
  static constexpr int kBytes = Kind::kSize * sizeof(*Kind{}.data);
  static constexpr bool kOwnsValues = Form::kPass != TilePass::result;
  static constexpr int kOwnBytes = kBytes<OwnFeatures> + (kOwnsValues ? kBytes<OwnValues> : 0);
  static constexpr int kStageBytes = kBytes<Features> + kBytes<Values>;

  template <class Kind>
  static Kind at(int offset) {
    return {reinterpret_cast<decltype(Kind::data)>(tile_memory + offset)};
  }
  static OwnFeatures own_features() { return at<OwnFeatures>(0); }
  static OwnValues own_values() { return at<OwnValues>(kBytes<OwnFeatures>); }
  static Features features(int stage) { return at<Features>(kOwnBytes + stage * kStageBytes); }
  static Values values(int stage) {
    return at<Values>(kOwnBytes + stage * kStageBytes + kBytes<Features>);
  }
  static Summaries& summaries(int stage) {
    return reinterpret_cast<Summaries*>(features(Form::kStages).data)[stage];
  }
};

/// A warp's sums for its own rows, as wide as this kind of tile.
template <class Form, class Tile>
using Sums = warp::Block<Form::kRows, Tile::kFilled>;

/// A block has one place, and all its threads copy. With two stages, a step arrives while the one
/// before is used. With one, its features and its values each arrive while the others are used.
template <class Form>
class WarpPipeline {
 public:
  template <class Work>
  static __forceinline__ void run(const TileParameters& all, const Work& work) {
    WarpPipeline pipeline(all);
    work(all, pipeline.place_, pipeline);
  }

  __forceinline__ Step next() {
    step_ = coming_;
    await_copies();
    if (!step_.is_last) coming_ = sweep_.take();
    if constexpr (Form::kStages == 1) {
      copy_values(step_, 0);
    } else {
      stage_ ^= 1;
      if (!step_.is_last) copy_step(coming_, stage_ ^ 1);
    }
    commit_copies();
    return step_;
  }

  auto features() const { return Memory::features(stage_); }
  __forceinline__ auto values() const {
    if constexpr (Form::kStages == 1) {
      await_copies();
      if (!step_.is_last) copy_features(coming_, 0);
      commit_copies();
    }
    return Memory::values(stage_);
  }
  const auto& summaries() const { return Memory::summaries(stage_); }

  void await_own() {}
  void release_own() {}
  void release_features() {}
  void release_values() {}
  /// Has the scores worked out before the next wait for products.
  void complete(Scores<Form>&) {}
  void await_turn() {}
  void end_turn() {}

 private:
  using Memory = Stages<Form>;
  static constexpr int kThreads = Form::kWarps * kWarpSize;
  static_assert(Form::kStages == 2 || (Form::kStages == 1 && Form::kPass == TilePass::result));

  __forceinline__ explicit WarpPipeline(const TileParameters& all)
      : all_(all), place_(Place::of<Form>(all, blockIdx.x)), sweep_(all, place_) {
    const int count = kOwnsKeys<Form> ? all.attention.key_count : all.attention.length;
    copy(Memory::own_features(), all.own.features, place_.corner(), count);
    if constexpr (Memory::kOwnsValues) {
      copy(Memory::own_values(), all.own.values, place_.corner(), count);
    }
    coming_ = sweep_.take();
    Form::kStages == 1 ? copy_features(coming_, 0) : copy_step(coming_, 0);
    commit_copies();
  }

  static __forceinline__ void await_copies() {
    wait_for_copies();
    __syncthreads();
  }

  template <class T, int kWidth, int kCount>
  __forceinline__ void copy(warp::Tile<T, kWidth, kCount> tile, const HeadRows& rows,
                            const Corner& from, int end) const {
    tile.template start_copy<kThreads>(
        rows.at<T>(from.example, from.head, from.position) + from.column, rows.stride,
        end - from.position);
  }

  template <int kWidth, int kCount>
  __forceinline__ void copy(warp::TileOfParts<kWidth, kCount> tile, const HeadRows& rows,
                            Corner from, int end) const {
#pragma unroll
    for (int part = 0; part < split::kParts; ++part, from.example += all_.attention.batch) {
      copy(tile.part(part), rows, from, end);
    }
  }

  int swept_count() const {
    return kOwnsKeys<Form> ? all_.attention.length : all_.attention.key_count;
  }
  __forceinline__ void copy_features(const Step& step, int stage) const {
    copy(Memory::features(stage), all_.swept.features, step.of_features(place_), swept_count());
  }
  __forceinline__ void copy_values(const Step& step, int stage) const {
    copy(Memory::values(stage), all_.swept.values, step.of_values(place_), swept_count());
  }
  __forceinline__ void copy_step(const Step& step, int stage) const {
    copy_features(step, stage);
    copy_values(step, stage);
    if constexpr (kOwnsKeys<Form>) {
      Memory::summaries(stage).template start_copy<kThreads>(threadIdx.x, all_, place_.example,
                                                             step);
    }
  }

  const TileParameters& all_;
  const Place place_;
  Sweep<Form> sweep_;
  Step step_, coming_;
  int stage_ = Form::kStages - 1;
};

/// Writes a lane's part of its i-th row, times a factor, if that row exists. The lanes of a quad
/// trade halves first, so that each stores whole vectors.
template <int kWidth, int kRows, int kColumns, class T>
__forceinline__ void store_row(const warp::Block<kRows, kColumns>& sums, int i, float factor, T* to,
                               bool exists) {
  if constexpr (sizeof(T) == 4) {
    if (exists) sums.template store_row<kWidth>(i, factor, to);
  } else {
#pragma unroll
    for (int first = 0; first < kWidth; first += 32) {
      uint32_t pairs[4] = {};
#pragma unroll
      for (int n = 0; n < 4 && first + 8 * n < kWidth; ++n) {
        const int j = first / 4 + 2 * n;
        pairs[n] = warp::pair_of<T>(sums(i, j) * factor, sums(i, j + 1) * factor);
      }
#pragma unroll
      for (int trade = 0; trade < 4; ++trade) {
        const int bit = 1 + trade / 2;
        const int low = trade % 2 * (3 - bit);
        const bool is_high = (warp::in_quad() & bit) != 0;
        const uint32_t got =
            __shfl_xor_sync(warp::kAllLanes, is_high ? pairs[low] : pairs[low + bit], bit);
        pairs[low] = is_high ? got : pairs[low];
        pairs[low + bit] = is_high ? pairs[low + bit] : got;
      }
      if (exists && first + 8 * warp::in_quad() < kWidth) {
        reinterpret_cast<uint4*>(to + first)[warp::in_quad()] = {pairs[0], pairs[1], pairs[2],
                                                                 pairs[3]};
      }
    }
  }
}

}  // namespace mlx_like::cuda::attention
