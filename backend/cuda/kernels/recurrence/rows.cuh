// Token by token, forwards or backwards. The rows of a state never meet, so a block takes some.
#pragma once

#include "backend/cuda/kernels/common/order.cuh"
#include "backend/cuda/kernels/recurrence/feed.cuh"
#include "backend/cuda/kernels/recurrence/lines.cuh"

namespace mlx_like::cuda::recurrence {

template <class Form>
class Rows {
 public:
  using Element = typename Form::Element;

  __forceinline__ explicit Rows(const RecurrenceParameters& p)
      : p_(p), at_(p), count_(min(kBlockRows, Form::kValueWidth - at_.block_line)) {}

  /// Comes before the wait, for which it sees itself. A token's state is mostly the last one's.
  __forceinline__ void load_state(Order order) {
    if (p_.is_state_settled == 0) {
      if (threadIdx.x == 0) prefetch(own_rows(p_.state), count_ * kWidth * sizeof(float));
      await_earlier(order);
    }
    load(p_.state);
  }

  /// Follows `load_state`. Stores the results and the last state.
  __forceinline__ void run() {
    Element* const results = own<Element>(p_.result);
    go_forwards([&](int64_t token, int row, float, float result) {
      results[token * p_.result.stride + row] = result;
    });
    store(p_.last_state);
  }

  /// Stores the updates before their rates: the values, less what the state recalls.
  __forceinline__ void find_updates(const TokenRows& to) {
    float* const updates = own<float>(to);
    load(p_.state);
    go_forwards</*kRecalls=*/true>([&](int64_t token, int row, float value, float recalled) {
      updates[token * to.stride + row] = value - recalled;
    });
  }

  /// Stores the cotangents of the values, the rates and the first state, and the whole updates.
  __forceinline__ void go_backwards(const RecurrenceGradientsParameters& g) {
    using Change = scalar::Choose<Form::kCorrects, float, Element>;
    const TokenRows& change_rows = Form::kCorrects ? g.updates : p_.values;
    __shared__ typename RowFeed<Element>::Memory of_results_memory;
    __shared__ typename RowFeed<Change>::Memory changes_memory;
    RowFeed<Element> of_results(of_results_memory, own<Element>(p_.result), p_.result.stride,
                                count_);
    RowFeed<Change> changes(changes_memory, own<Change>(change_rows), change_rows.stride, count_);
    Operands in = operands();
    load(p_.last_state);
    const auto work = [&](int64_t first, int count) {
      Sums<Form> of_updates;
#pragma unroll
      for (int t = Form::kTokens - 1; t >= 0; --t) {
        const Part<Form> query(in.queries[t]), key(in.keys[t]);
#pragma unroll
        for (int i = 0; i < Form::kLines; ++i) {
          state_.add(i, of_results[t][at_.line(i)], query);
          of_updates(t, i) = state_.dot(i, key.own);
          if constexpr (Form::kCorrects)
            state_.add(i, -*in.rates[t] * whole(of_updates(t, i)), key);
        }
        decay(in.decays[t]);
      }
      of_updates.finish(count, count_, [&](int t, int row, float of_update) {
        const int64_t place = (first + t) * g.updates.stride + row;
        own<float>(g.of.values)[place] = of_update * *in.rates[t];
        own<float>(g.of.rates)[place] = of_update * changes[t][row];
        own<float>(g.updates)[place] = changes[t][row] * *in.rates[t];
      });
    };
    for_each_stage<Form, true>(0, p_.length, work, in.queries, in.keys, in.decays, in.rates,
                               of_results, changes);
    store(g.of.state);
  }

 private:
  static constexpr int kWidth = Form::kKeyWidth;
  static constexpr int kPadded = Place<Form>::kPadded;
  static constexpr int kBlockRows = Place<Form>::kBlockLines;

  template <class T>
  using RowFeed = Feed<Form, T, kBlockRows>;
  using KeyFeed = Feed<Form, Element, kPadded>;
  using DecayFeed = Feed<Form, float, Form::kDecaysByChannel ? kPadded : 1, /*kFiller=*/1>;
  using RateFeed = Feed<Form, float, 1>;

  struct Operands {
    KeyFeed queries, keys;
    DecayFeed decays;
    RateFeed rates;
  };

  __forceinline__ Operands operands() const {
    __shared__ typename KeyFeed::Memory queries, keys;
    __shared__ typename DecayFeed::Memory decays;
    __shared__ typename RateFeed::Memory rates;
    return {{queries, p_.queries.at<Element>(at_.example, at_.key_head), p_.queries.stride, kWidth},
            {keys, p_.keys.at<Element>(at_.example, at_.key_head), p_.keys.stride, kWidth},
            {decays, p_.decays.at<float>(at_.example, at_.head), p_.decays.stride, kWidth},
            {rates, p_.rates.at<float>(at_.example, at_.head), p_.rates.stride}};
  }

  /// Calls `use(token, row, value, sum)`, where the sum is the result, or else what is recalled.
  template <bool kRecalls = false, class Use>
  __forceinline__ void go_forwards(const Use& use) {
    __shared__ typename RowFeed<Element>::Memory values_memory;
    RowFeed<Element> values(values_memory, own<Element>(p_.values), p_.values.stride, count_);
    Operands in = operands();
    const auto work = [&](int64_t first, int count) {
      Sums<Form> sums;
#pragma unroll
      for (int t = 0; t < Form::kTokens; ++t) {
        const Part<Form> query(in.queries[t]), key(in.keys[t]);
        decay(in.decays[t]);
#pragma unroll
        for (int i = 0; i < Form::kLines; ++i) {
          const float recalled = state_.dot(i, key.own);
          float change = values[t][at_.line(i)];
          if constexpr (Form::kCorrects) change -= whole(recalled);
          state_.add(i, change * *in.rates[t], key);
          sums(t, i) = kRecalls ? recalled : state_.dot(i, query.own);
        }
      }
      sums.finish(count, count_,
                  [&](int t, int row, float sum) { use(first + t, row, values[t][row], sum); });
    };
    if constexpr (kRecalls) {
      for_each_stage<Form, false>(0, p_.length, work, in.keys, in.decays, in.rates, values);
    } else {
      for_each_stage<Form, false>(0, p_.length, work, in.queries, in.keys, in.decays, in.rates,
                                  values);
    }
  }

  static __forceinline__ float whole(float share) {
    return warp::sum_across<1, Form::kLanes>(share);
  }

  __forceinline__ void decay(const float* decays) {
    if constexpr (Form::kDecaysByChannel) {
      const Part<Form> factors(decays);
      state_.for_each([&](int i, int j) { state_.own[i][j] *= factors.own[j]; });
    } else {
      state_.for_each([&](int i, int j) { state_.own[i][j] *= *decays; });
    }
  }

  /// The block's part of the first token, in an array that lies as the values do.
  template <class T>
  T* own(const TokenRows& rows) const {
    return rows.at<T>(at_.example, at_.head) + at_.block_line;
  }

  template <class T>
  T* own_rows(T* states) const {
    return states + at_.state_offset() + at_.block_line * kWidth;
  }

  /// Calls `move(in registers, offset)` for each float or float4 of this thread that exists.
  template <class Move>
  __forceinline__ void for_each_piece(const Move& move) {
    using Piece = scalar::Choose<kWidth % 4 == 0, float4, float>;
    state_.for_each([&](int i, int j) {
      if (j * sizeof(float) % sizeof(Piece) != 0) return;
      if (at_.line(i) >= count_ || at_.element(j) >= kWidth) return;
      move(reinterpret_cast<Piece&>(state_.own[i][j]), at_.line(i) * kWidth + at_.element(j));
    });
  }

  __forceinline__ void load(const float* states) {
    state_ = {};
    for_each_piece([&]<class Piece>(Piece& piece, int offset) {
      piece = *reinterpret_cast<const Piece*>(own_rows(states) + offset);
    });
  }

  __forceinline__ void store(float* states) {
    for_each_piece([&]<class Piece>(const Piece& piece, int offset) {
      *reinterpret_cast<Piece*>(own_rows(states) + offset) = piece;
    });
  }

  const RecurrenceParameters& p_;
  const Place<Form> at_;
  /// The block's rows that exist.
  const int count_;
  Lines<Form> state_;
};

}  // namespace mlx_like::cuda::recurrence
