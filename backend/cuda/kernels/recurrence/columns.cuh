// The cotangents that are sums over a state's rows: those of the queries, keys and decays. Once the
// updates and the values' cotangents are known, the columns never meet, so a block takes some.
//
// Going backwards needs each state again. It is worked out from a kept one, since a decay may be
// zero and cannot be undone.
#pragma once

#include "backend/cuda/kernels/recurrence/feed.cuh"
#include "backend/cuda/kernels/recurrence/lines.cuh"

namespace mlx_like::cuda::recurrence {

template <class Form>
class Columns {
  using Element = typename Form::Element;
  using State = Lines<Form>;

  static constexpr int kHeight = Form::kValueWidth;
  static constexpr int kBlockColumns = Place<Form>::kBlockLines;
  static constexpr int kSpan = kStagesPerSpan * Form::kTokens;

  template <class T>
  using ValueFeed = Feed<Form, T, Place<Form>::kPadded>;
  using KeyFeed = Feed<Form, Element, kBlockColumns>;
  using DecayFeed = Feed<Form, float, Form::kDecaysByChannel ? kBlockColumns : 1, /*kFiller=*/1>;

 public:
  struct Memory {
    typename ValueFeed<float>::Memory updates, of_values;
    typename ValueFeed<Element>::Memory of_results;
    typename KeyFeed::Memory queries, keys;
    typename DecayFeed::Memory decays;
  };

  __forceinline__ Columns(const RecurrenceGradientsParameters& g, Memory& memory)
      : g_(g),
        p_(g.recurrence),
        at_(p_),
        count_(min(kBlockColumns, Form::kKeyWidth - at_.block_line)),
        spans_((p_.length + kSpan - 1) / kSpan),
        updates_(value_feed<float>(memory.updates, g.updates)),
        of_values_(value_feed<float>(memory.of_values, g.of.values)),
        of_results_(value_feed<Element>(memory.of_results, p_.result)),
        queries_(key_feed(memory.queries, p_.queries)),
        keys_(key_feed(memory.keys, p_.keys)),
        decays_(memory.decays,
                p_.decays.at<float>(at_.example, at_.head) +
                    (Form::kDecaysByChannel ? at_.block_line : 0),
                p_.decays.stride, count_) {}

  __forceinline__ void run() {
    go_forwards();
    State of_state = given(p_.last_state);
#pragma unroll 1
    for (int64_t span = spans_ - 1; span >= 0; --span) {
      const int64_t begin = span * kSpan;
      const int64_t end = min(begin + kSpan, p_.length);
      const auto slot_of = [&](int64_t first) { return spans_ + (first - begin) / Form::kTokens; };
      State state = kept(span);
      const auto repeat = [&](int64_t first, int) {
        keep(slot_of(first), state);
#pragma unroll
        for (int t = 0; t < Form::kTokens; ++t) advance(state, t);
      };
      for_each_stage<Form, false>(begin, end, repeat, updates_, keys_, decays_);
      const auto undo = [&](int64_t first, int count) {
        go_back(kept(slot_of(first)), of_state, first, count);
      };
      if constexpr (Form::kCorrects) {
        for_each_stage<Form, true>(begin, end, undo, updates_, keys_, decays_, of_results_,
                                   queries_, of_values_);
      } else {
        for_each_stage<Form, true>(begin, end, undo, updates_, keys_, decays_, of_results_,
                                   queries_);
      }
    }
  }

 private:
  /// Stores the queries' cotangents, and keeps the state that enters each span.
  __forceinline__ void go_forwards() {
    State state = given(p_.state);
    const auto work = [&](int64_t first, int count) {
      if (first % kSpan == 0) keep(first / kSpan, state);
      Sums<Form> of_queries;
#pragma unroll
      for (int t = 0; t < Form::kTokens; ++t) {
        advance(state, t);
        const Part<Form> of_result(of_results_[t]);
#pragma unroll
        for (int i = 0; i < Form::kLines; ++i) of_queries(t, i) = state.dot(i, of_result.own);
      }
      store(of_queries, g_.of.queries, first, count);
    };
    for_each_stage<Form, false>(0, p_.length, work, updates_, keys_, decays_, of_results_);
  }

  /// Through one stage, which this state enters.
  __forceinline__ void go_back(const State& entering, State& of_state, int64_t first, int count) {
    State before[Form::kTokens];
    before[0] = entering;
#pragma unroll
    for (int t = 1; t < Form::kTokens; ++t) {
      before[t] = before[t - 1];
      advance(before[t], t - 1);
    }
    Sums<Form> of_keys, of_decays;
#pragma unroll
    for (int t = Form::kTokens - 1; t >= 0; --t) {
      const Part<Form> of_result(of_results_[t]), update(updates_[t]), of_value(of_values_[t]);
#pragma unroll
      for (int i = 0; i < Form::kLines; ++i) {
        of_state.add(i, queries_[t][at_.line(i)], of_result);
        of_keys(t, i) = of_state.dot(i, update.own);
        if constexpr (Form::kCorrects) {
          of_keys(t, i) = fmaf(-decay(t, i), before[t].dot(i, of_value.own), of_keys(t, i));
          of_state.add(i, -keys_[t][at_.line(i)], of_value);
        }
        of_decays(t, i) = of_state.dot(i, before[t].own[i]);
      }
      of_state.for_each([&](int i, int j) { of_state.own[i][j] *= decay(t, i); });
    }
    store(of_keys, g_.of.keys, first, count);
    store(of_decays, g_.of.decays, first, count);
  }

  float decay(int t, int i) const { return decays_[t][Form::kDecaysByChannel ? at_.line(i) : 0]; }

  __forceinline__ void advance(State& state, int t) const {
    const Part<Form> update(updates_[t]);
    state.for_each([&](int i, int j) { state.own[i][j] *= decay(t, i); });
#pragma unroll
    for (int i = 0; i < Form::kLines; ++i) state.add(i, keys_[t][at_.line(i)], update);
  }

  __forceinline__ void store(const Sums<Form>& sums, const TokenRows& to, int64_t first,
                             int count) const {
    float* const own = to.at<float>(at_.example, at_.head) + first * to.stride + at_.block_line;
    sums.finish(count, count_,
                [&](int t, int column, float sum) { own[t * to.stride + column] = sum; });
  }

  __forceinline__ State given(const float* states) const {
    const float* const own = states + at_.state_offset() + at_.block_line;
    State state;
    state.for_each([&](int i, int j) {
      const bool exists = at_.line(i) < count_ && at_.element(j) < kHeight;
      state.own[i][j] = exists ? own[at_.element(j) * Form::kKeyWidth + at_.line(i)] : 0;
    });
    return state;
  }

  /// Only the thread that keeps an element reads it again.
  float4& kept_four(int64_t slot, int i, int j) const {
    const int64_t state = blockIdx.x * (spans_ + kStagesPerSpan) + slot;
    const int64_t four = (state * Form::kLines + i) * (Form::kOwn / 4) + j / 4;
    return reinterpret_cast<float4*>(g_.kept_states)[four * Form::kThreads + threadIdx.x];
  }

  __forceinline__ void keep(int64_t slot, const State& state) const {
    state.for_each([&](int i, int j) {
      if (j % 4 == 0) kept_four(slot, i, j) = reinterpret_cast<const float4&>(state.own[i][j]);
    });
  }

  __forceinline__ State kept(int64_t slot) const {
    State state;
    state.for_each([&](int i, int j) {
      if (j % 4 == 0) reinterpret_cast<float4&>(state.own[i][j]) = kept_four(slot, i, j);
    });
    return state;
  }

  template <class T>
  ValueFeed<T> value_feed(typename ValueFeed<T>::Memory& memory, const TokenRows& rows) const {
    return {memory, rows.at<T>(at_.example, at_.head), rows.stride, kHeight};
  }

  KeyFeed key_feed(typename KeyFeed::Memory& memory, const TokenRows& rows) const {
    return {memory, rows.at<Element>(at_.example, at_.key_head) + at_.block_line, rows.stride,
            count_};
  }

  const RecurrenceGradientsParameters& g_;
  const RecurrenceParameters& p_;
  const Place<Form> at_;
  /// The block's columns that exist.
  const int count_;
  const int64_t spans_;
  ValueFeed<float> updates_, of_values_;
  ValueFeed<Element> of_results_;
  KeyFeed queries_, keys_;
  DecayFeed decays_;
};

}  // namespace mlx_like::cuda::recurrence
