#include "mlx_like/plan/assemble/step_ties.h"

#include <map>

namespace mlx_like::plan {

std::vector<Ties> ties_of(const std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes) {
  std::vector<Ties> all(steps.size());
  std::vector<std::optional<size_t>> writers(bytes.size());
  std::vector<SmallVector<size_t>> readers(bytes.size());
  std::map<std::pair<BufferId, int>, size_t> first_to_wait;
  for (size_t step = 0; step < steps.size(); ++step) {
    const Stream& stream = steps[step].stream;
    Ties& ties = all[step];
    ties.may_wait = ties.is_action = std::holds_alternative<ActionStep>(steps[step].step);
    const auto follow = [&](size_t earlier) {
      if (earlier == step) return;
      ties.follows.push_back(earlier);
      all[earlier].feeds_another_stream |= steps[earlier].stream != stream;
    };
    for_each_access(steps[step].step, [&](const Access& access, Use use) {
      std::optional<size_t>& writer = writers[access.buffer];
      if (writer) follow(*writer);
      if (writer ? steps[*writer].stream != stream : bytes[access.buffer] == 0) {
        const auto [first, is_new] = first_to_wait.try_emplace({access.buffer, stream.index}, step);
        ties.may_wait |= is_new;
        follow(first->second);
      }
      if (use == Use::read) return readers[access.buffer].push_back(step);
      for (const size_t reader : readers[access.buffer]) follow(reader);
      readers[access.buffer].clear();
      writer = step;
    });
  }
  return all;
}

}  // namespace mlx_like::plan
