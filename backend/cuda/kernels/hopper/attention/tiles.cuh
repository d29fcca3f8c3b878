// Attention by tiles on compute capability 9.0, with all that its kernels need.
#pragma once

#include "backend/cuda/kernels/attention/gradients.cuh"
#include "backend/cuda/kernels/attention/tiles.cuh"
#include "backend/cuda/kernels/hopper/attention/part_products.cuh"
#include "backend/cuda/kernels/hopper/attention/pipeline.cuh"

namespace mlx_like::cuda::attention {

/// As `Attend`, but a step is weighed while the values of the one before are added up.
template <class Form>
struct AttendOverlapped {
  static_assert(Form::kStages > 1, "The next keys are awaited while the last values are held.");

  __forceinline__ void operator()(const TileParameters& all, const Place& place,
                                  GroupPipeline<Form>& pipeline) const {
    using Weights = warp::Rounded<typename Form::Element, Form::kStep>;
    const auto queries = Stages<Form>::own_features();
    RunningSoftmax<Form> softmax(all, place);
    Scores<Form> scores;
    Step step = pipeline.next();
    // It ends in a loop, above which the assembler cannot move the next wait for products.
    const auto weigh_and_go_on = [&] {
      pipeline.release_features();
      if (step.is_last) pipeline.release_own();
      softmax.weigh(scores, step);
      warp::pin(scores);
      if (step.is_last) return false;
      step = pipeline.next();
      return true;
    };

    pipeline.await_own();
    start_product_with_transpose(scores, queries, pipeline.features());
    warp::finish_products<0>(scores);
    bool has_more = weigh_and_go_on();
    Weights weights(scores);
    while (has_more) {
      pipeline.await_turn();
      start_product_with_transpose(scores, queries, pipeline.features());
      start_product(softmax.sums, weights, pipeline.values());
      pipeline.end_turn();
      warp::finish_products<1>(scores);
      has_more = weigh_and_go_on();
      warp::finish_products<0>(softmax.sums, scores);
      pipeline.release_values();
      softmax.shrink_sums();
      weights = Weights(scores);
    }
    start_product(softmax.sums, weights, pipeline.values());
    warp::finish_products<0>(softmax.sums);
    pipeline.release_values();
    softmax.store();
  }
};

}  // namespace mlx_like::cuda::attention
