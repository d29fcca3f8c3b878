// Attention by tiles.
#pragma once

#include "backend/cuda/kernels/attention/pipeline.cuh"
#include "backend/cuda/kernels/attention/scoring.cuh"

namespace mlx_like::cuda::attention {

/// The softmax of a warp's queries over the steps so far, and their sums of weighted values.
template <class Form>
class RunningSoftmax {
 public:
  __forceinline__ RunningSoftmax(const TileParameters& all, const Place& place)
      : all_(all), place_(place) {
#pragma unroll
    for (float& peak : peaks_) peak = kLowest;
  }

  /// Turns a step's products into weights. It leaves the sums alone.
  __forceinline__ void weigh(Scores<Form>& scores, const Step& step) {
    const Scoring<Form> scoring(all_, place_, step);
    scoring.apply(scores);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      float greatest = scores(i, 0);
#pragma unroll
      for (int j = 1; j < scores.kOwnColumns; ++j) greatest = fmaxf(greatest, scores(i, j));
      const float peak = fmaxf(peaks_[i], scoring.peak_of(warp::max_across<1, 4>(greatest)));
      shrinks_[i] = scoring.ratio(peaks_[i], peak);
      peaks_[i] = peak;
      float total = 0;
#pragma unroll
      for (int j = 0; j < scores.kOwnColumns; ++j) {
        scores(i, j) = scoring.weight(scores(i, j), peak);
        total = j == 0 ? scores(i, j) : total + scores(i, j);
      }
      totals_[i] = fmaf(totals_[i], shrinks_[i], total);
    }
  }

  /// Brings the sums to the peaks of the step that was weighed last.
  __forceinline__ void shrink_sums() {
    sums.for_each([&](int i, int j) { sums(i, j) *= shrinks_[i]; });
  }

  __forceinline__ void store() const {
    using Units = Scoring<Form>;
    const AttentionParameters& p = all_.attention;
    const float sink = sink_of<Form>(p, place_.head) * Units::kPeaksPerLogit;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const float peak = fmaxf(peaks_[i], sink);
      const float shrink = Units::ratio(peaks_[i], peak);
      const float total =
          fmaf(warp::sum_across<1, 4>(totals_[i]), shrink, Units::ratio(sink, peak));
      const int query = place_.first + sums.first_row() + sums.row(i);
      const int64_t row = result_row(p, place_.example, place_.head, query);
      store_row<Form::kValuePart>(sums, i, __fdividef(shrink, total),
                                  static_cast<typename Form::Element*>(p.result) +
                                      row * Form::kValueWidth + place_.value_column,
                                  query < p.length);
      if (p.totals != nullptr && query < p.length && warp::in_quad() == 0) {
        p.totals[(int64_t{place_.example} * p.heads + place_.head) * p.length + query] =
            Units::log_total(peak, total);
      }
    }
  }

  Sums<Form, typename Stages<Form>::Values> sums{};

 private:
  static constexpr int kOwnRows = Scores<Form>::kOwnRows;

  const TileParameters& all_;
  const Place& place_;
  float peaks_[kOwnRows], shrinks_[kOwnRows];
  float totals_[kOwnRows] = {};
};

template <class Form>
struct Attend {
  template <class Pipeline>
  __forceinline__ void operator()(const TileParameters& all, const Place& place,
                                  Pipeline& pipeline) const {
    RunningSoftmax<Form> softmax(all, place);
    pipeline.await_own();
    Step step;
    do {
      step = pipeline.next();
      Scores<Form> scores;
      pipeline.await_turn();
      start_product_with_transpose(scores, Stages<Form>::own_features(), pipeline.features());
      pipeline.end_turn();
      Form::Products::template finish<0>(scores);
      pipeline.release_features();
      if (step.is_last) pipeline.release_own();
      softmax.weigh(scores, step);
      softmax.shrink_sums();
      start_product(softmax.sums, scores, pipeline.values());
      Form::Products::template finish<0>(softmax.sums);
      pipeline.release_values();
    } while (!step.is_last);
    softmax.store();
  }
};

}  // namespace mlx_like::cuda::attention
