// A loop that is planned once and stamped out, against the same loop planned item by item.
#include <catch2/catch.hpp>
#include <cstdlib>
#include <map>
#include <random>

#include "mlx_like/base/integers.h"
#include "mlx_like/plan/assemble/plan.h"
#include "mlx_like/plan/loops/step_fields.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/transforms/commit.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using plan::Loops;
using plan::Plan;

namespace {

using Arrays = std::vector<array>;
using Numbers = std::vector<int64_t>;

/// All that a run does, with every symbol replaced by its value.
struct Listing {
  const Numbers& values;
  Numbers words = {};

  void word(int64_t value) { words.push_back(value); }
  void symbol(Param id) { word(values[id]); }
  void buffer(uint32_t id) { word(id); }
  void program(const Program& program) { word(static_cast<int64_t>(hash_of(program))); }

  void add(const Plan::Stage& stage) {
    const Segment& segment = stage.segment;
    word(segment.worker->index);
    plan::visit_fields(segment.steps, *this);
    plan::visit_fields(segment.uses, *this);
    plan::visit_fields(segment.temporary_bytes, *this);
    for (const Plan::Binding& binding : stage.bindings) word(binding.slot * 2 + binding.is_last);
    for (const Plan::Rollbacks& group : stage.rollbacks) {
      word(group.commit);
      word(group.worker->index);
      for (const plan::Rollback& value : group.values) {
        words.insert(words.end(), {value.position, value.target, value.earlier, value.is_scalar});
        symbol(value.earlier_offset);
      }
    }
  }

  void add(const plan::StatusFlow& flow) {
    for (const auto& one : flow.instructions)
      words.insert(words.end(), {static_cast<int64_t>(one.code), one.a, one.b});
    words.insert(words.end(), flow.of_entry.begin(), flow.of_entry.end());
  }

  void add(const Plan& plan) {
    for (const Plan::Stage& stage : plan.stages) add(stage);
    std::map<uint32_t, const plan::Result*> results;
    for (const plan::Result& result : plan.results) results[result.node] = &result;
    for (const auto& [node, result] : results) {
      word(node);
      word(plan.slots[result->buffer].leaf.value_or(result->buffer));
      symbol(plan.slots[result->buffer].bytes);
      symbol(result->layout.offset);
      plan::visit_fields(result->layout.strides, *this);
    }
    for (const Plan::Stage& stage : plan.stages) {
      for (const Plan::Binding& binding : stage.bindings) {
        word(plan.slots[binding.slot].leaf.value_or(-1));
        symbol(plan.slots[binding.slot].bytes);
        symbol(plan.slots[binding.slot].gpu_points);
      }
    }
    for (const plan::PlannedCheck& check : plan.checks) {
      word(check.node);
      word(check.word);
      symbol(check.extent);
      word(check.repeats.value_or(-1));
    }
    add(plan.check_flow);
    add(plan.notice_flow);
    word(plan.in_place_updates);
    symbol(plan.copied_bytes);
  }
};

/// Empty if a guard fails.
Numbers listing_of(const Plan& plan, Numbers parameters) {
  if (!plan.formulas.run(parameters)) return {};
  Listing listing{parameters};
  listing.add(plan);
  return listing.words;
}

struct BothPlans {
  explicit BothPlans(const Arrays& outputs) {
    std::vector<Node*> roots;
    for (const array& output : outputs) roots.push_back(output.node().get());
    const auto lock = locked(Lock::scheduling);
    plan::Walk walk;
    walk.run(roots, plan::Destination::anywhere);
    stamped = make_plan(walk, Loops::stamped);
    plain = make_plan(walk, Loops::item_by_item);
    structure = walk.structure;
    parameters = walk.parameters;
  }

  bool agree_on(const Numbers& numbers) const {
    return listing_of(*stamped, numbers) == listing_of(*plain, numbers);
  }
  bool agree() const { return !listing_of(*stamped, parameters).empty() && agree_on(parameters); }

  std::shared_ptr<const Plan> stamped, plain;
  std::vector<uint64_t> structure;
  Numbers parameters;
};

/// One seed fixes a body of a few ops, which runs many times. Another fixes extents and scalars.
class RandomLoop {
 public:
  /// If it `is_uneven`, the iterations differ in the extents of their inner values.
  RandomLoop(unsigned structure, unsigned numbers, bool is_uneven = false)
      : numbers_(numbers), is_uneven_(is_uneven), choices_(structure) {}

  /// A value of each iteration is committed, and the last of them may be read again.
  Arrays build_with_commit() {
    commits_ = true;
    return build();
  }

  Arrays build() {
    width_ = 2 + numbers_() % 4;
    const int64_t count = 30 + choice(30);
    table_ = data({count, width_, width_});
    shared_ = data({width_, width_});
    log_ = data({count, width_, width_});
    Arrays state{data({width_, width_}), data({width_, width_})};
    const int ending = choice(6);
    changes_streams_ = choice(8) == 0;
    const unsigned body = choices_();
    const unsigned second_body = choice(2) == 0 ? choices_() : 0;
    const bool is_reversed = choice(2) == 0;
    const int neighbour = choice(3) - 1;
    Arrays each;
    for (int64_t i = 0; i < count; ++i) each.push_back(iterate(body, state, {}, i));
    if (second_body != 0) {
      const Arrays first = std::exchange(each, {});
      for (int64_t number = 1; number + 1 < count; ++number) {
        const int64_t i = is_reversed ? count - 1 - number : number;
        each.push_back(iterate(second_body, state, {first[i + neighbour], first[i]}, i));
        if (ending == 0) each.insert(each.end() - 1, state[0]);
      }
    }
    if (commits_) {
      const int form = choice(4);
      Arrays earlier;
      for (size_t i = 0; i < each.size(); ++i) {
        const int64_t row = static_cast<int64_t>(i) % count;
        earlier.push_back(form == 0 ? *shared_
                          : form == 1
                              ? squeeze(slice(*table_, {row, 0, 0}, {row + 1, width_, width_}), 0)
                          : form == 2 ? each[std::max<size_t>(i, 1) - 1]
                                      : data({width_, width_}));
      }
      const Arrays committed = commit(each, earlier);
      if (ending == 1) state.insert(state.begin(), committed.rbegin(), committed.rend());
      if (ending == 2) state.push_back(committed.back() + state[0]);
      if (ending == 3) state.push_back(stack(committed));
      if (ending != 1)
        state.insert(ending == 4 ? state.end() : state.begin(), committed.begin(), committed.end());
      return state;
    }
    if (ending == 0) state.insert(state.begin(), each.begin(), each.end());
    if (ending == 1) state.insert(state.begin(), stack(each, choice(3)));
    if (ending == 2) state.push_back(stack({each.rbegin(), each.rend()}, choice(3)));
    if (ending == 3) state.push_back(each[count / 2] + each[1]);
    state.push_back(negative(*std::exchange(log_, {})));
    return state;
  }

 private:
  int choice(size_t count) { return static_cast<int>(choices_() % count); }

  static array data(const Shape& shape) { return counting(shape); }

  /// Moves the state on, and returns one of the new values.
  array iterate(unsigned body, Arrays& state, const Arrays& more, int64_t i) {
    const Stream streams[] = {default_stream(default_device()), default_stream(Device::cpu)};
    choices_.seed(body);
    Arrays live = state;
    live.insert(live.end(), more.begin(), more.end());
    const size_t given = live.size();
    for (int op = 3 + choice(8); op > 0; --op) {
      const StreamContext context(streams[changes_streams_ ? choice(2) : 0]);
      const array x = choice(2) == 0 ? live.back() : live[choice(live.size())];
      const array y = live[choice(live.size())];
      live.push_back(apply(x, y, i));
    }
    state = {live.back(), live[choice(live.size())]};
    return live[given + choice(live.size() - given)];
  }

  array apply(const array& x, const array& y, int64_t i) {
    const Shape start{i, 0, 0};
    const Shape stop{i + 1, width_, width_};
    switch (choice(20)) {
      case 0:
        return x * static_cast<float>(numbers_() % 5);
      case 1:
        return x + y;
      case 2:
        return -x;
      case 3:
        return tanh(x) * y;
      case 4:
        return transpose(x);
      case 5:
        return matmul(x, *shared_);
      case 6:
        return matmul(x, transpose(data({width_, width_})));
      case 7:
        return matmul(x, y);
      case 8:
        return squeeze(slice(*table_, start, stop), 0) + x;
      case 9:
        return x - max(y, choice(2), true);
      case 10:
        return fast::rms_norm(x, data({width_}), 1e-5);
      case 11:
        return take(x, astype(data({width_}), int32), 0);
      case 12:
        log_ = slice_update(*log_, expand_dims(x, 0), start, stop);
        return x;
      case 13:
        return slice_update(x, slice(y, {1, 0}, {2, width_}), {0, 0}, {1, width_});
      case 14:
        return concatenate({slice(x, {1, 0}, {width_, width_}), slice(y, {0, 0}, {1, width_})}, 0);
      case 15:
        return astype(astype(x, bfloat16), float32);
      case 16:
        return reshape(cumsum(reshape(x, {-1}), 0), x.shape());
      case 17: {
        const int64_t inner = is_uneven_ ? 2 + numbers_() % 4 : 3;
        return matmul(tanh(matmul(x, data({width_, inner}))), data({inner, width_}));
      }
      case 18:
        return compiled_({x, y})[0];
      default:
        return x * *shared_;
    }
  }

  std::mt19937 numbers_;
  const bool is_uneven_;
  const std::function<Arrays(const Arrays&)> compiled_ =
      compile([](const Arrays& in) { return Arrays{exp(matmul(in[0], in[1]) * 0.5f) + in[0]}; });
  std::mt19937 choices_;
  bool changes_streams_ = false;
  bool commits_ = false;
  int64_t width_ = 0;
  std::optional<array> table_, shared_, log_;
};

unsigned loop_count() {
  const char* given = std::getenv("MLX_LIKE_TEST_GRAPHS");
  return given != nullptr ? std::stoul(given) : 400;
}

array evaluated(array x) {
  x.eval();
  return x;
}

/// The hidden state and the cell of each step.
std::pair<Arrays, Arrays> lstm(const array& inputs, const array& weights) {
  Arrays hidden{zeros({inputs.shape(1), 4})};
  Arrays cells = hidden;
  for (const array& step : split(inputs, static_cast<int>(inputs.shape(0)), 0)) {
    const Arrays gates = split(squeeze(step, 0) + matmul(hidden.back(), weights), 4, -1);
    cells.push_back(sigmoid(gates[1]) * cells.back() + sigmoid(gates[0]) * tanh(gates[2]));
    hidden.push_back(sigmoid(gates[3]) * tanh(cells.back()));
  }
  return {{hidden.begin() + 1, hidden.end()}, {cells.begin() + 1, cells.end()}};
}

/// Layers with a cache each, which are given one more position.
Arrays decoder(int layers, int64_t position) {
  constexpr int64_t kWidth = 512;
  const array weights = evaluated(zeros({128, kWidth}, bfloat16));
  const auto times = [&](const array& x) {
    return matmul(x, transpose(evaluated(reshape(weights, weights.shape()))));
  };
  Arrays outputs;
  array x = evaluated(ones({1, kWidth}, bfloat16));
  for (int layer = 0; layer < layers; ++layer) {
    const array normed = fast::rms_norm(x, std::nullopt, 1e-5);
    outputs.push_back(slice_update(evaluated(zeros({300, 128}, bfloat16)), times(normed),
                                   {position, 0}, {position + 1, 128}));
    const array seen = sum(slice(outputs.back(), {0, 0}, {position + 1, 128}), 0, true);
    x = x + tile(seen * times(normed), {1, 4});
    x = x + tile(tanh(times(fast::rms_norm(x, std::nullopt, 1e-5))), {1, 4});
  }
  outputs.insert(outputs.begin(), x);
  return outputs;
}

/// A step of descent with momentum, through layers that each pick rows twice by a copy of `picks`.
Arrays training_step(int layers, const array& picks, int64_t classes = 8) {
  constexpr int64_t kWidth = 8;
  const auto zeros_of = [](const Shape& shape) { return evaluated(zeros(shape) + 0.0f); };
  Arrays weights{zeros_of({kWidth, classes})};
  Arrays tables, all_picks;
  for (int layer = 0; layer < layers; ++layer) {
    weights.push_back(zeros_of({kWidth, kWidth}));
    tables.push_back(zeros_of({picks.shape(0), kWidth}));
    all_picks.push_back(evaluated(picks + 0));
  }
  const Function loss = [&](const Arrays& w) {
    array x = zeros_of({picks.shape(0), kWidth});
    for (int layer = 0; layer < layers; ++layer) {
      const auto rows = [&] { return take(tables[layer], all_picks[layer], 0); };
      x = x + tanh(matmul(x * rows(), w[layer + 1]) + rows());
    }
    return Arrays{sum(logsumexp(matmul(x, w[0]), -1))};
  };
  auto [outputs, gradients] = value_and_grad(loss, consecutive(weights.size()))(weights);
  Arrays updated, momenta;
  const size_t count = weights.size();
  for (size_t i = 0; i < count; ++i) {
    weights.push_back(zeros_of(weights[i].shape()));
    momenta.push_back(weights.back() * 0.9f + gradients[i]);
    updated.push_back(weights[i] + 1.0f - momenta.back());
  }
  weights.insert(weights.begin() + count, zeros_of({}));
  updated.push_back(weights[count] + 1.0f);
  updated.insert(updated.end(), momenta.begin(), momenta.end());
  for (const array& value : commit(updated, weights)) outputs.push_back(value);
  return outputs;
}

}  // namespace

TEST_CASE("random loops are stamped out as they would be planned") {
  unsigned stamped = 0;
  for (unsigned structure = 0; structure < loop_count(); ++structure) {
    CAPTURE(structure);
    const BothPlans plans(RandomLoop(structure, structure).build());
    if (!plans.stamped->is_stamped) continue;
    ++stamped;
    CHECK(plans.agree());
    // They also serve the same other extents and scalars, and serve them alike.
    const BothPlans other(RandomLoop(structure, structure + 1).build());
    if (other.structure == plans.structure) CHECK(plans.agree_on(other.parameters));
    const BothPlans uneven(RandomLoop(structure, structure, /*is_uneven=*/true).build());
    if (uneven.structure == plans.structure) CHECK(plans.agree_on(uneven.parameters));
  }
  CHECK(stamped > loop_count() / 6);
}

TEST_CASE("random loops that end in a commit are stamped out as they would be planned") {
  unsigned stamped = 0;
  for (unsigned structure = 0; structure < loop_count(); ++structure) {
    CAPTURE(structure);
    const BothPlans plans(RandomLoop(structure, structure).build_with_commit());
    if (!plans.stamped->is_stamped) continue;
    ++stamped;
    CHECK(plans.agree());
    const BothPlans other(RandomLoop(structure, structure + 1).build_with_commit());
    if (other.structure == plans.structure) CHECK(plans.agree_on(other.parameters));
  }
  CHECK(stamped > loop_count() / 10);
}

TEST_CASE("a training step is stamped out with its update") {
  const BothPlans plans(training_step(30, evaluated(arange(5, int32) + 0)));
  CHECK(std::ranges::count_if(plans.stamped->checks,
                              [](const auto& check) { return check.repeats.has_value(); }) == 30);
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.agree());
}

TEST_CASE("the layers of a training step are stamped out, though its loss runs in chunks") {
  const BothPlans plans(training_step(30, evaluated(arange(4096, int32) + 0), 16384));
  REQUIRE(plans.stamped->chunked_products.size() == 1);
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.agree());
}

TEST_CASE("a stamped update that fails keeps the weights of every layer") {
  const int32_t last = GENERATE(2, 3);
  const Arrays outputs = training_step(30, array({0, 1, last}));
  REQUIRE(BothPlans(outputs).stamped->is_stamped);
  async_eval(outputs);
  if (last == 3) CHECK_THROWS(floats(outputs[1]));
  for (size_t layer = 0; layer < 30; ++layer)
    CHECK(floats(outputs[2 + layer]) == Floats(64, last == 3 ? 0.0f : 1.0f));
}

TEST_CASE("a recurrent layer is stamped out, whichever of its states are kept") {
  const array inputs = counting({200, 3, 16});
  const array weights = counting({4, 16});
  const int kept = GENERATE(0, 1, 2, 3);
  CAPTURE(kept);
  const BothPlans plans([&]() -> Arrays {
    const auto [hidden, cells] = lstm(inputs, weights);
    if (kept == 0) return {hidden.back()};
    if (kept == 1) return {stack(hidden, 1)};
    if (kept == 2) return {stack(hidden, 1), stack(cells, 1)};
    return {stack(lstm(tile(stack(hidden), {1, 1, 4}), weights).first)};
  }());
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.agree());
}

TEST_CASE("a decoder's layers are stamped out, with one plan for a growing cache") {
  const BothPlans plans(decoder(32, 2));
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.stamped->in_place_updates == 32);
  CHECK(plans.agree());
  for (const int64_t position : {3, 31, 127, 128}) {
    const Numbers later = BothPlans(decoder(32, position)).parameters;
    CHECK(!listing_of(*plans.stamped, later).empty());
    CHECK(plans.agree_on(later));
  }
}

TEST_CASE("a stamped plan refuses a graph in which one iteration differs") {
  const array table = counting({100, 4});
  const auto run = [&](int odd_one) {
    array x = counting({4, 4});
    for (int i = 0; i < 80; ++i) {
      const int64_t step = i == odd_one ? 2 : 1;
      x = tanh(matmul(x, slice(table, {i, 0}, {i + 4 * step, 4}, {step, 1})));
    }
    return x;
  };
  const BothPlans plans({run(-1)});
  const BothPlans odd({run(40)});
  REQUIRE(plans.stamped->is_stamped);
  CHECK(listing_of(*plans.stamped, odd.parameters).empty());
  CHECK(odd.agree());
}

TEST_CASE("a chain of views through a loop is not cut short") {
  const int count = GENERATE(100, 101);
  array x = counting({2, 2});
  array y = counting({2, 2});
  for (int i = 0; i < count; ++i) {
    x = transpose(x);
    y = minimum(matmul(y, y), array(1.0f)) + sum(y, 0, true) * 0.0f;
  }
  const array both = x + y * 0.0f;
  CHECK(floats(both) == (count % 2 == 0 ? Floats{0, 1, 2, 3} : Floats{0, 2, 1, 3}));
}

TEST_CASE("a bad index in the middle of a stamped loop spoils only what follows it") {
  Arrays states{counting({4, 4}) * 0.0f};
  for (int i = 0; i < 60; ++i) {
    const std::vector<int32_t> rows{0, 1, 2, i == 30 ? 4 : 3};
    states.push_back(matmul(take(states.back(), array(rows.data(), {4}), 0), states[0]));
  }
  REQUIRE(BothPlans(states).stamped->is_stamped);
  async_eval(states);
  CHECK(floats(states[30]) == Floats(16, 0.0f));
  CHECK_THROWS(floats(states[31]));
  CHECK_THROWS(floats(states[60]));
}

TEST_CASE("views of what a reversed loop made an iteration earlier have their own values") {
  const array identity = evaluated(eye(2));
  Arrays forward{identity};
  for (int i = 0; i < 60; ++i)
    forward.push_back(matmul(matmul(matmul(forward.back() + 1.0f, identity), identity), identity));
  Arrays kept{forward.back()};
  for (array state = forward.back(); !forward.empty(); forward.pop_back()) {
    kept.push_back(matmul(state + forward.back(), identity));
    kept.push_back(transpose(std::exchange(state, kept.back())));
  }
  const BothPlans plans(kept);
  REQUIRE(plans.stamped->is_stamped);
  CHECK(plans.agree());
  eval(kept);
  for (size_t i = 1; i + 3 < kept.size(); i += 2) CHECK(floats(kept[i]) == floats(kept[i + 3]));
}

TEST_CASE("a reversed loop's plan for equal layers serves layers of different widths") {
  const auto both_ways = [&](int64_t shrinkage) {
    Arrays states{counting({3, 256})};
    for (int i = 0; i < 60; ++i) {
      const int64_t width = states.back().shape(1);
      states.push_back(tanh(matmul(states.back(), counting({width, width - shrinkage}))));
    }
    Arrays kept{states.back()};
    for (int i = 58; i > 1; --i) {
      kept.push_back(cumsum(states[i], 0));
      kept.push_back(exp(states[i + 1]));
    }
    return kept;
  };
  const BothPlans plans(both_ways(0));
  REQUIRE(plans.stamped->is_stamped);
  const Numbers uneven = BothPlans(both_ways(4)).parameters;
  CHECK(!listing_of(*plans.stamped, uneven).empty());
  CHECK(plans.agree_on(uneven));
}

TEST_CASE("each iteration of a loop may stack its state with all of another loop's") {
  const BothPlans plans([]() -> Arrays {
    const array weights = counting({4, 4});
    Arrays rows{counting({1, 4})};
    for (int i = 0; i < 60; ++i) rows.push_back(tanh(matmul(rows.back(), weights)));
    for (int i = 0; i < 40; ++i) rows[0] = matmul(sum(concatenate(rows, 0), 0, true), weights);
    return {rows[0]};
  }());
  CHECK(plans.agree());
}

TEST_CASE("a stamped plan's formulas grow no faster than its graph") {
  constexpr int kCount = 400;
  const bool has_tail = GENERATE(false, true);
  const BothPlans plans([&]() -> Arrays {
    const array weights = counting({4, 4});
    Arrays states{weights};
    for (int i = 0; i < kCount; ++i)
      states.push_back(tanh(matmul(states.back(), has_tail ? counting({4, 4}) : weights)));
    if (!has_tail) return {stack({states.begin() + 1, states.end()})};
    return {concatenate(Arrays(kCount, states.back()), 1)};
  }());
  CHECK((has_tail || plans.stamped->is_stamped));
  CHECK(plans.agree());
  CHECK(plans.stamped->formulas.entries.size() < 10 * plans.plain->formulas.entries.size());
}

TEST_CASE("a concatenation of columns that a bias has widened is no stack") {
  const BothPlans plans([]() -> Arrays {
    const array bias = counting({4});
    const array square = counting({4, 4});
    const array column = counting({4, 1});
    Arrays pieces;
    for (int i = 0; i < 80; ++i)
      pieces.push_back(matmul(matmul(counting({4, 4}), square), column) + bias);
    return {concatenate(pieces, 1)};
  }());
  CHECK(plans.agree());
}

TEST_CASE("layers with float32 adapters are stamped") {
  const BothPlans plans([]() -> Arrays {
    const auto halves = [](const Shape& shape) {
      return evaluated(astype(counting(shape), bfloat16));
    };
    array x = halves({40, 256});
    for (int i = 0; i < 30; ++i) {
      const array y = matmul(x, halves({256, 256}));
      const array update = matmul(matmul(x, counting({256, 8})), counting({8, 256}));
      x = y + astype(update * 2.0f, bfloat16);
      x = tanh(x) * x;
    }
    return {x};
  }());
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.agree());
}

TEST_CASE("layers in which a pass stores a rounded copy of a product are stamped") {
  const BothPlans plans([]() -> Arrays {
    const auto halves = [](const Shape& shape) {
      return evaluated(astype(counting(shape), bfloat16));
    };
    array x = halves({100, 128});
    for (int i = 0; i < 30; ++i) {
      const array rounded = astype(matmul(astype(x, float32), counting({128, 128})), bfloat16);
      x = x + matmul(tanh(rounded), halves({128, 128})) * rounded;
    }
    return {x};
  }());
  CHECK(plans.stamped->is_stamped);
  CHECK(plans.agree());
}
