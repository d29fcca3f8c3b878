#include "mlx_like/runtime/routines/sort.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/base/scalar_sort_keys.h"

namespace mlx_like::cpu {
namespace {

/// The fewest elements that repay a thread.
constexpr int64_t kTaskElements = 1 << 12;
/// From this length on, counting digits beats comparing.
constexpr int64_t kMinCountedRow = 48;

template <class Word>
struct Entry {
  Word key;
  Word position;
};

template <class Word>
void sort_by_insertion(Entry<Word>* entries, int64_t count) {
  for (int64_t i = 1; i < count; ++i) {
    const Entry<Word> entry = entries[i];
    int64_t place = i;
    for (; place > 0 && entries[place - 1].key > entry.key; --place) {
      entries[place] = entries[place - 1];
    }
    entries[place] = entry;
  }
}

/// Takes the keys' bytes from the lowest up. Returns whichever of the two arrays has the result.
template <class Word>
const Entry<Word>* sort_by_digits(Entry<Word>* entries, Entry<Word>* spare, int64_t count) {
  Word varying = 0;
  for (int64_t i = 0; i < count; ++i) varying |= entries[i].key ^ entries[0].key;
  for (size_t shift = 0; shift < 8 * sizeof(Word); shift += 8) {
    const auto digit = [shift](Word key) { return key >> shift & 0xFF; };
    if (digit(varying) == 0) continue;
    std::array<Word, 256> places{};
    for (int64_t i = 0; i < count; ++i) ++places[digit(entries[i].key)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), Word{0});
    for (int64_t i = 0; i < count; ++i) spare[places[digit(entries[i].key)]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
}

/// Writes `count` results of a row, from the positions that `position(i)` gives in turn.
template <class Position>
void write_results(const RoutineRun& run, int64_t row, int64_t first, int64_t count,
                   Position position) {
  const Tensor& input = run.inputs[0];
  const Tensor& output = run.outputs[0];
  const int64_t start = row * output.shape.back() + first;
  if (run.options<SortOptions>().result == SortResult::positions) {
    uint32_t* to = reinterpret_cast<uint32_t*>(output.data) + start;
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<uint32_t>(position(i));
    return;
  }
  with_element_type(input.dtype, [&]<class T>() {
    const T* from = reinterpret_cast<const T*>(input.data) + row * input.shape.back();
    T* to = reinterpret_cast<T*>(output.data) + start;
    for (int64_t i = 0; i < count; ++i) to[i] = from[position(i)];
  });
}

/// A Word holds a key, and also a position.
template <class Word>
void sort_rows(const RoutineRun& run, int64_t first, int64_t last) {
  const Tensor& input = run.inputs[0];
  const int64_t length = input.shape.back();
  const auto entries = std::make_unique_for_overwrite<Entry<Word>[]>(2 * length);
  for (int64_t row = first; row < last; ++row) {
    with_element_type(input.dtype, [&]<class T>() {
      const T* from = reinterpret_cast<const T*>(input.data) + row * length;
      for (int64_t i = 0; i < length; ++i) {
        entries[i] = {static_cast<Word>(scalar::sort_key(from[i])), static_cast<Word>(i)};
      }
    });
    const Entry<Word>* sorted = entries.get();
    if (length < kMinCountedRow) {
      sort_by_insertion(entries.get(), length);
    } else {
      sorted = sort_by_digits(entries.get(), entries.get() + length, length);
    }
    write_results(run, row, 0, length, [sorted](int64_t i) { return sorted[i].position; });
  }
}

/// A key, and a distance from the end of the row at which the selection lies.
using Candidate = std::pair<uint64_t, int64_t>;

/// Drops all but the `count` lowest, and returns the highest key that is left.
uint64_t keep_lowest(std::vector<Candidate>& candidates, int64_t count) {
  std::nth_element(candidates.begin(), candidates.begin() + count - 1, candidates.end());
  candidates.resize(count);
  return candidates.back().first;
}

/// The positions of a sort's first or last `count` elements, in its order. The last are the first
/// of the reversed row, with inverted keys.
std::vector<int64_t> select_from(const Tensor& input, int64_t row, int64_t count, bool takes_last) {
  const int64_t length = input.shape.back();
  const auto position_at = [=](int64_t i) { return takes_last ? length - 1 - i : i; };
  const size_t room = 2 * count + 64;
  std::vector<Candidate> candidates;
  candidates.reserve(room);
  with_element_type(input.dtype, [&]<class T>() {
    const T* from = reinterpret_cast<const T*>(input.data) + row * length;
    const uint64_t flip = takes_last ? UINT64_MAX : 0;
    uint64_t limit = UINT64_MAX;
    for (int64_t i = 0; i < length; ++i) {
      const uint64_t key = scalar::sort_key(from[position_at(i)]) ^ flip;
      if (key >= limit && i >= count) continue;
      candidates.emplace_back(key, i);
      if (candidates.size() == room) limit = keep_lowest(candidates, count);
    }
  });
  keep_lowest(candidates, count);
  std::ranges::sort(candidates);
  std::vector<int64_t> positions(count);
  for (int64_t i = 0; i < count; ++i) {
    positions[takes_last ? count - 1 - i : i] = position_at(candidates[i].second);
  }
  return positions;
}

void select_rows(const RoutineRun& run, int64_t first, int64_t last) {
  const int64_t count = run.parameters[0];
  const int64_t others = run.outputs[0].shape.back() - count;
  const bool takes_last = run.options<SortOptions>().part == SortPart::last;
  for (int64_t row = first; row < last; ++row) {
    std::vector<int64_t> chosen = select_from(run.inputs[0], row, count, takes_last);
    write_results(run, row, takes_last ? others : 0, count, [&](int64_t i) { return chosen[i]; });
    if (others == 0) continue;
    std::ranges::sort(chosen);
    int64_t passed = 0;
    write_results(run, row, takes_last ? 0 : count, others, [&](int64_t i) {
      while (passed < count && chosen[passed] == i + passed) ++passed;
      return i + passed;
    });
  }
}

template <class T>
void search_rows(const RoutineRun& run, int64_t first, int64_t last) {
  const Tensor& rows = run.inputs[0];
  const int64_t length = rows.shape.back();
  const int64_t per_row = element_count(run.inputs[1].shape) / (element_count(rows.shape) / length);
  const bool passes_equals = run.options<SortOptions>().result == SortResult::last_places;
  const auto* values = reinterpret_cast<const T*>(run.inputs[1].data);
  auto* places = reinterpret_cast<uint32_t*>(run.outputs[0].data);
  for (int64_t i = first; i < last; ++i) {
    const T* row = reinterpret_cast<const T*>(rows.data) + i / per_row * length;
    const auto wanted = scalar::sort_key(values[i]);
    const T* place = std::partition_point(row, row + length, [&](T element) {
      const auto key = scalar::sort_key(element);
      return key < wanted || (passes_equals && key == wanted);
    });
    places[i] = static_cast<uint32_t>(place - row);
  }
}

}  // namespace

void run_sort(const RoutineRun& run) {
  const Dtype dtype = run.inputs[0].dtype;
  const int64_t length = run.inputs[0].shape.back();
  const int64_t count = element_count(run.outputs[0].shape);
  const auto share = [&run](auto* part, int64_t items, int64_t grain) {
    parallel_for(items, grain, [&](int64_t first, int64_t last) { part(run, first, last); });
  };
  if (run.options<SortOptions>().searches()) {
    share(with_element_type(dtype, []<class T>() { return &search_rows<T>; }), count,
          kTaskElements);
  } else if (run.options<SortOptions>().selects()) {
    share(select_rows, count / run.outputs[0].shape.back(), ceil_div(kTaskElements, length));
  } else {
    const bool is_narrow = size_of(dtype) <= 4 && length <= UINT32_MAX;
    share(is_narrow ? sort_rows<uint32_t> : sort_rows<uint64_t>, count / length,
          ceil_div(kTaskElements, length));
  }
}

}  // namespace mlx_like::cpu
