#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "mlx_like/graph/node.h"
#include "mlx_like/plan/key/destination.h"
#include "mlx_like/runtime/debug.h"

namespace mlx_like {
class GraphFunction;
}

namespace mlx_like::plan {

/// The pending graph below some roots, split into its structure, which selects a plan, and its
/// parameters, which are bound to it. Making one needs the scheduling lock.
struct Walk {
  enum Flag : uint8_t {
    kLeaf = 1 << 0,       ///< it has contents already
    kHeld = 1 << 1,       ///< a root, or someone outside this graph refers to it
    kForHost = 1 << 2,    ///< a root that the host will read
    kStrided = 1 << 3,    ///< a leaf that is not row-major
    kDonatable = 1 << 4,  ///< a leaf that the update which consumes it may overwrite
    kSmallPart = 1 << 5,  ///< a leaf that is under half of its storage, if that can matter
  };

  /// A node's parameters lie in this order:
  ///  - its shape, if it is a leaf or has a free shape;
  ///  - for a leaf, its offset, and its strides if it is strided;
  ///  - otherwise its own parameters or its function's, then the bits of each input that is a
  ///  literal.
  struct Entry {
    Node* node;
    /// For a leaf, its contents, and the node that updates it.
    const Contents* contents = nullptr;
    const Node* updater = nullptr;
    /// Where it starts in `structure` and `parameters`.
    uint32_t first_word = 0;
    uint32_t first_parameter = 0;
    uint32_t references = 0;
    /// The references to it that this evaluation will drop.
    uint32_t edges = 0;
    uint8_t flags = 0;
    /// Whether it has an action or rules.
    bool has_user_objects = false;

    bool is(Flag flag) const { return (flags & flag) != 0; }
  };

  /// Inputs come before their users, and a node's `walk_index` is its place. No literal is listed.
  /// A large graph does not fit the cache, so an entry has all that a plan's run asks of most
  /// nodes.
  std::vector<Entry> entries;
  /// The places of the leaves, of the pending nodes that are held, and of the function calls that
  /// have several results.
  std::vector<uint32_t> leaves;
  std::vector<uint32_t> held;
  std::vector<uint32_t> shared_calls;
  std::vector<uint64_t> structure;
  /// The entries', and last whether the caller waits for the roots, which `run` takes for true.
  std::vector<int64_t> parameters;
  /// Nodes of this trace or a newer one keep their inputs.
  uint64_t oldest_trace = 0;
  debug::Mode debug_mode = debug::Mode::off;
  /// It bounds what one kernel may touch.
  size_t gpu_limit = 0;

  /// A long pass over a graph calls it about ten times in a millisecond. It may set the walk aside,
  /// and must throw if that leaves the walk stale.
  using Pause = std::function<void()>;

  /// Replaces the last walk, and reuses its memory.
  void run(std::span<Node* const> roots, Destination destination, const Pause& pause = {});

  /// Runs `meanwhile`, which may release the scheduling lock and take it again. Other walks may
  /// then share this one's leaves. But if one meets a pending node that this one has met, or if
  /// anything else happens that this one cannot have allowed for, it is stale: the result is false,
  /// and its nodes may be gone.
  [[nodiscard]] bool set_aside(const std::function<void()>& meanwhile);

  bool is_debugged() const { return debug_mode != debug::Mode::off; }
  bool has_work() const { return has_work_; }
  /// Whether a pending node is in the list of graph/live_nodes.h.
  bool has_listed_nodes() const { return has_listed_nodes_; }
  /// Its entries and its functions' operations, by which a plan takes its time.
  size_t size() const { return entries.size() + operation_count_; }
  bool visited(const Node& node) const;

 private:
  struct Frame {
    Node* node;
    uint32_t next_input;
  };

  /// Comes before this walk overwrites the node's `walk_index`.
  static void tell_walks_aside(const Node& node);

  void visit(Node* root, const Pause& pause);
  void take_pause(const Pause& pause);
  void enter(Node* node);
  void finish(Node* node);
  void encode(Entry& entry);
  void encode_function(const Node& call, const GraphFunction& function);
  void encode_leaf(Entry& entry);

  /// The `walk_index` of a node on it is its depth.
  std::vector<Frame> stack_;
  std::vector<uint32_t> donatable_leaves_;
  size_t steps_to_pause_ = 0;
  size_t operation_count_ = 0;
  bool has_work_ = false;
  bool has_contiguous_ = false;
  bool has_listed_nodes_ = false;
};

}  // namespace mlx_like::plan
