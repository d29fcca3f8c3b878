#include "mlx_like/plan/loops/loop.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace mlx_like::plan {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return (a - (a % b + b) % b) / b; }

class Joiner {
 public:
  explicit Joiner(const std::vector<Item>& items)
      : items_(items),
        repetitions_(find_repetitions(items)),
        links_(repetitions_.size()),
        is_joined_(repetitions_.size()) {}

  std::vector<LoopGuess> run() {
    for (size_t number = 0; number < repetitions_.size(); ++number) link_to_inputs(number);
    std::vector<size_t> order(repetitions_.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::ranges::stable_sort(order, std::greater(),
                             [this](size_t number) { return repetitions_[number].period; });
    std::vector<LoopGuess> guesses;
    for (const size_t number : order) {
      if (!is_joined_[number]) guesses.push_back(join_to(number));
    }
    return guesses;
  }

 private:
  /// An item of this repetition, and one of another that is of the same iteration.
  struct Link {
    int64_t own_item;
    size_t other;
    int64_t other_item;
    bool is_reversed;
  };

  static int64_t middle_of(const Repetition& r) {
    return r.begin + (r.end - r.begin) / r.period / 2 * r.period;
  }

  void link_to_inputs(size_t number) {
    const Repetition& own = repetitions_[number];
    for (int64_t id = middle_of(own); id < middle_of(own) + own.period; ++id) {
      for (size_t i = 0; i < items_[id].inputs.size(); ++i) {
        const int64_t input = items_[id].inputs[i];
        const int64_t stride = items_[id + own.period].inputs[i] - input;
        if (stride == 0 || input >= own.begin) continue;
        const auto other = std::ranges::upper_bound(repetitions_, input, {}, &Repetition::end);
        if (input < other->begin || std::abs(stride) != other->period) continue;
        const auto other_number = static_cast<size_t>(other - repetitions_.begin());
        links_[number].push_back({id, other_number, input, stride < 0});
        links_[other_number].push_back({input, number, id, stride < 0});
      }
    }
  }

  /// It starts at the first item before which as few of its own values are alive as anywhere.
  LoopGuess::Member member_of(const Repetition& r) const {
    std::vector<int64_t> lives(r.period);
    for (int64_t id = middle_of(r); id < middle_of(r) + r.period; ++id) {
      for (const int64_t input : items_[id].inputs) {
        if (input < r.begin || id - input > r.period) continue;
        int64_t& life = lives[(input - r.begin) % r.period];
        life = std::max(life, id - input);
      }
    }
    std::vector<int64_t> alive(2 * r.period + 1);
    for (int64_t place = 0; place < r.period; ++place) {
      ++alive[place + 1];
      --alive[place + 1 + lives[place]];
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());
    for (int64_t place = 0; place < r.period; ++place) alive[place] += alive[place + r.period];
    const auto fewest = std::min_element(alive.begin(), alive.begin() + r.period);
    return {r, {r.begin + (fewest - alive.begin()), r.period}, *fewest > 0};
  }

  LoopGuess join_to(size_t root) {
    LoopGuess guess{{member_of(repetitions_[root])}};
    std::vector<size_t> numbers{root};
    is_joined_[root] = true;
    for (size_t next = 0; next < numbers.size(); ++next) {
      const Loop::Part own = guess.members[next].part;
      for (const Link& link : links_[numbers[next]]) {
        if (is_joined_[link.other]) continue;
        is_joined_[link.other] = true;
        numbers.push_back(link.other);
        Loop::Part& part = guess.members.emplace_back(member_of(repetitions_[link.other])).part;
        const int64_t step = link.is_reversed ? -part.length() : part.length();
        part.first += floor_div(link.other_item - part.first, part.length()) * part.length() -
                      floor_div(link.own_item - own.first, own.length()) * step;
        part.stride = own.stride < 0 ? -step : step;
      }
    }
    return guess;
  }

  const std::vector<Item>& items_;
  const std::vector<Repetition> repetitions_;
  /// These two are by repetition.
  std::vector<std::vector<Link>> links_;
  std::vector<bool> is_joined_;
};

}  // namespace

int64_t Loop::length() const {
  int64_t sum = 0;
  for (const Part& part : parts) sum += part.length();
  return sum;
}

Loop LoopGuess::cut(const Cut& how) const {
  int64_t first = std::numeric_limits<int32_t>::min();
  int64_t last = std::numeric_limits<int32_t>::max();
  Loop loop;
  for (const auto& [repetition, uncut, hands_on] : members) {
    Loop::Part& part = loop.parts.emplace_back(uncut);
    if (how.is_early && hands_on) --part.first;
    const int64_t before = floor_div(part.first - repetition.begin, repetition.period);
    const int64_t after = floor_div(repetition.end - part.first, repetition.period) - 1;
    first = std::max(first, how.margin - (part.stride > 0 ? before : after));
    last = std::min(last, (part.stride > 0 ? after : before) - how.margin);
  }
  loop.iterations = (last - first + 1) / how.factor;
  for (Loop::Part& part : loop.parts) {
    part.first += (first + (part.stride < 0 ? how.factor - 1 : 0)) * part.stride;
    part.stride *= how.factor;
  }
  return loop;
}

std::vector<LoopGuess> guess_loops(const std::vector<Item>& items) { return Joiner(items).run(); }

}  // namespace mlx_like::plan
