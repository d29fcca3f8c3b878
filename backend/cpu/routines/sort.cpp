#include "mlx_like/runtime/routines/sort.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>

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

/// A Word holds a key, and also a position.
template <class Word>
void sort_rows(const RoutineRun& run, int64_t first, int64_t last) {
  const Tensor& input = run.inputs[0];
  const int64_t length = input.shape.back();
  const bool wants_positions = run.options<SortOptions>().result == SortResult::positions;
  const auto entries = std::make_unique_for_overwrite<Entry<Word>[]>(2 * length);
  for (int64_t start = first * length; start < last * length; start += length) {
    with_element_type(input.dtype, [&]<class T>() {
      const T* row = reinterpret_cast<const T*>(input.data) + start;
      for (int64_t i = 0; i < length; ++i) {
        entries[i] = {static_cast<Word>(scalar::sort_key(row[i])), static_cast<Word>(i)};
      }
    });
    const Entry<Word>* sorted = entries.get();
    if (length < kMinCountedRow) {
      sort_by_insertion(entries.get(), length);
    } else {
      sorted = sort_by_digits(entries.get(), entries.get() + length, length);
    }
    if (wants_positions) {
      uint32_t* to = reinterpret_cast<uint32_t*>(run.outputs[0].data) + start;
      for (int64_t i = 0; i < length; ++i) to[i] = static_cast<uint32_t>(sorted[i].position);
      continue;
    }
    with_element_type(input.dtype, [&]<class T>() {
      const T* row = reinterpret_cast<const T*>(input.data) + start;
      T* to = reinterpret_cast<T*>(run.outputs[0].data) + start;
      for (int64_t i = 0; i < length; ++i) to[i] = row[sorted[i].position];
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
  } else {
    const bool is_narrow = size_of(dtype) <= 4 && length <= UINT32_MAX;
    share(is_narrow ? sort_rows<uint32_t> : sort_rows<uint64_t>, count / length,
          ceil_div(kTaskElements, length));
  }
}

}  // namespace mlx_like::cpu
