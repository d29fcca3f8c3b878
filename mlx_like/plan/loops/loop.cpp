#include "mlx_like/plan/loops/loop.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

namespace mlx_like::plan {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return (a - (a % b + b) % b) / b; }

class Joiner {
 public:
  explicit Joiner(const std::vector<Item>& items)
      : items_(items),
        repetitions_(find_repetitions(items)),
        links_(repetitions_.size()),
        parts_(repetitions_.size()) {}

  std::vector<LoopGuess> run() {
    for (size_t number = 0; number < repetitions_.size(); ++number) {
      link_to_inputs(number);
      starts_.push_back(starts_of(repetitions_[number]));
    }
    std::vector<size_t> order(repetitions_.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::ranges::stable_sort(order, std::greater(), [this](size_t number) {
      return std::pair(starts_[number].hands_on, repetitions_[number].period);
    });
    std::vector<LoopGuess> guesses;
    for (const size_t number : order) {
      if (!parts_[number]) guesses.push_back(join_to(number));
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

  /// The items of a repetition's first period before which the fewest of its own values are alive.
  struct Starts {
    std::vector<int64_t> items;
    bool hands_on;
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

  Starts starts_of(const Repetition& r) const {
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
    const int64_t fewest = *std::min_element(alive.begin(), alive.begin() + r.period);
    Starts starts{{}, fewest > 0};
    for (int64_t place = 0; place < r.period; ++place) {
      if (alive[place] == fewest) starts.items.push_back(r.begin + place);
    }
    return starts;
  }

  LoopGuess join_to(size_t root) {
    parts_[root] = {starts_[root].items[0], repetitions_[root].period};
    std::vector<size_t> numbers{root};
    LoopGuess guess;
    for (size_t next = 0; next < numbers.size(); ++next) {
      const size_t number = numbers[next];
      const Loop::Part own = parts_[number].value();
      guess.members.push_back({repetitions_[number], own, starts_[number].hands_on});
      for (const Link& link : links_[number]) {
        if (parts_[link.other]) continue;
        parts_[link.other] = part_beside(own, link);
        numbers.push_back(link.other);
      }
    }
    return guess;
  }

  /// The link's other repetition, with its item in the same iteration as its own. It starts where
  /// that holds for the most links: a layer's weights, and their updates, may start anywhere.
  Loop::Part part_beside(const Loop::Part& own, const Link& link) const {
    const int64_t period = repetitions_[link.other].period;
    const int64_t stride = link.is_reversed == (own.stride < 0) ? period : -period;
    // Those that belong in iteration 0.
    std::vector<int64_t> wanted;
    for (const Link& back : links_[link.other]) {
      if (const std::optional<Loop::Part>& part = parts_[back.other])
        wanted.push_back(back.own_item - part->iteration_of(back.other_item) * stride);
    }
    std::ranges::sort(wanted);
    const int64_t needed = link.other_item - own.iteration_of(link.own_item) * stride;
    const auto first_for = [&](int64_t start) {
      return start + floor_div(needed - start, period) * period;
    };
    const int64_t best = std::ranges::max(starts_[link.other].items, {}, [&](int64_t start) {
      return std::ranges::lower_bound(wanted, first_for(start) + period) -
             std::ranges::lower_bound(wanted, first_for(start));
    });
    return {first_for(best), stride};
  }

  const std::vector<Item>& items_;
  const std::vector<Repetition> repetitions_;
  /// These three are by repetition. It has a part once it has joined a loop.
  std::vector<std::vector<Link>> links_;
  std::vector<Starts> starts_;
  std::vector<std::optional<Loop::Part>> parts_;
};

}  // namespace

int64_t Loop::length() const {
  int64_t sum = 0;
  for (const Part& part : parts) sum += part.length();
  return sum;
}

int64_t Loop::Part::iteration_of(int64_t id) const {
  const int64_t periods = floor_div(id - first, length());
  return stride < 0 ? -periods : periods;
}

const Loop::Part* Loop::part_of(ItemId id) const {
  const auto found = std::ranges::find_if(parts, [&](const Part& part) {
    return part.iteration_of(id) >= 0 && part.iteration_of(id) < iterations;
  });
  return found == parts.end() ? nullptr : &*found;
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
