// What `compile` keeps of one function. Any thread may use it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "mlx_like/graph/recorded_graph.h"
#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// A function as it was recorded for one key.
struct CompiledGraph {
  /// A stream that was a default one is looked up at each call, so that the recording does not keep
  /// it.
  struct StreamUse {
    Device device;
    int index;
    Stream fixed;
  };

  /// The outputs, with fresh keys for the implicit random draws.
  Inputs replay(Inputs inputs) const;

  RecordedGraph recording;
  size_t key_count;
  Inputs captured;
  std::vector<StreamUse> streams;
  /// Whether it serves other extents too.
  bool is_shapeless;
  /// What the recorded function left for its caller.
  std::shared_ptr<const void> note;
};

class RecordingCache {
 public:
  /// Whatever selects a recording beside the inputs' dtypes and shapes, the thread and its streams.
  using Constants = SmallVector<uint64_t, 32>;

  explicit RecordingCache(bool is_shapeless) : is_shapeless_(is_shapeless) {}

  /// Null if the function must be recorded.
  std::shared_ptr<const CompiledGraph> find(const Constants& constants, const Inputs& inputs);

  /// Calls the function on placeholders, keeps its recording if that can serve again, and returns
  /// the outputs for these inputs. The recording shares `note`, which the function may fill in.
  Inputs record(const Constants& constants, const Inputs& inputs, const Function& function,
                std::shared_ptr<const void> note = nullptr);

  /// The notes of the recordings that are kept, each once.
  std::vector<const void*> notes() const;
  /// Those that nobody but the cache has, each once. They last until it next changes.
  std::vector<const CompiledGraph*> unshared() const;
  void clear();

 private:
  /// A key with ranks in place of shapes finds a shapeless recording.
  enum class Detail : bool { ranks, shapes };
  using Key = Constants;

  struct Entry {
    uint64_t hash;
    uint64_t last_use;
    std::vector<uint64_t> key;
    std::shared_ptr<const CompiledGraph> recording;
  };

  static Key key_of(const Constants& constants, const Inputs& inputs, Detail detail);
  Entry* entry_for(const Key& key);
  std::shared_ptr<const CompiledGraph> look_up(const Key& key);
  void insert(const Key& key, std::shared_ptr<const CompiledGraph> recording);

  const bool is_shapeless_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace mlx_like
