// A plan while it is being made: one list of steps over buffers that have no memory yet.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "mlx_like/plan/key/ancestry.h"
#include "mlx_like/plan/lower/expression.h"
#include "mlx_like/runtime/step_accesses.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::plan {

/// An expression over a space that has no extent of 0 or 1.
struct Recipe {
  Syms space;
  ExprId value;
};

struct DraftBuffer {
  Sym bytes = 0;
  /// The walk's leaf whose storage this is.
  std::optional<uint32_t> leaf;
  /// The newest step that writes it. All its writers are on one stream.
  std::optional<size_t> writer;
  std::optional<size_t> first_user;
  /// The newest step that touches it, and the last few kernels that read it.
  std::optional<size_t> user;
  SmallVector<size_t> readers;
  /// If one store fills it in row-major order and reduces nothing: what that store computes.
  std::optional<Recipe> recipe;
  bool is_written_in_parts = false;
  /// It has gaps that the user did not ask for (padding.h), and must not see.
  bool is_padded = false;
  /// A leaf whose storage is much larger than `bytes`.
  bool is_small_part = false;
  /// Nobody outside the plan can see its present bytes, so an update may overwrite them.
  bool disposable = false;
  /// How many values that are still needed read it.
  int live_readers = 0;
  /// The first stream to touch it, and whether another has.
  std::optional<Stream> stream;
  bool on_several_streams = false;
};

struct Store {
  BufferId buffer;
  Layout layout;
  ExprId value;
};

/// Stores that are made in one sweep of one space.
struct Kernel {
  /// It has no extent of 0 or 1.
  Syms space;
  AxisMask reduced = 0;
  std::vector<Store> stores;
  bool fusible = true;
};

/// What a store writes, which decides the kernels that it may join.
enum class Writes : uint8_t {
  whole,   ///< all of a new buffer, in row-major order
  piece,   ///< a part of a new buffer, which no other store writes
  update,  ///< a part of a buffer that has contents
  alone,   ///< as `whole`, in a kernel of its own
};

struct DraftStep {
  Stream stream;
  /// A finished step numbers its buffers by BufferId.
  std::variant<Kernel, Work> work;
  std::optional<uint32_t> node;
  /// For a kernel, the steps of other streams whose results it reads.
  SmallVector<size_t> awaited = {};
};

/// Where a held node's elements will be.
struct Result {
  uint32_t node;
  BufferId buffer;
  Layout layout;
};

/// A status word, and the node of the walk whose indices it judges.
struct PlannedCheck {
  uint32_t node;
  /// In the ancestry, as for a rollback and a commit.
  uint32_t position;
  BufferId word;
  Sym extent;
  std::string_view op;
  bool is_unsigned = false;
  /// The item that holds the indices.
  std::optional<uint32_t> indices = {};
  /// In a finished plan, the one that writes the word.
  uint32_t stage = 0;
  /// In a finished plan that has commits, an earlier check that must have the same outcome.
  std::optional<uint32_t> repeats = {};
};

/// A tentative value (graph/ties.h): a row-major buffer of its own, and the value to put back.
struct Rollback {
  uint32_t position;
  BufferId target;
  BufferId earlier;
  /// In bytes.
  Sym earlier_offset;
  bool is_scalar;
};

struct Commit {
  uint32_t position;
  std::vector<Rollback> rollbacks;
};

/// A copy of a matrix that is filled up with zeros (padding.h).
struct PaddedCopy {
  ExprId load;
  Syms space;
  Syms filled;
  /// That of the source at the time, since an update may overwrite it.
  std::optional<size_t> writer;
  BufferId buffer;
};

/// A product that runs in chunks of rows, with all that reads it (plan/chunks).
struct ChunkedProduct {
  Sym rows;
  /// Of its result, which never exists as a whole.
  Sym bytes;
  int64_t count;
};

struct Draft {
  Draft(std::vector<int64_t> parameters, size_t gpu_limit)
      : symbols(std::move(parameters)), gpu_limit_(gpu_limit) {}

  Symbols symbols;
  Expressions expressions;
  Ancestry ancestry;
  std::vector<DraftBuffer> buffers;
  /// In an order in which they could run one by one.
  std::vector<DraftStep> steps;
  /// How many of them lie before the last barrier, and so take no more work.
  size_t closed_steps = 0;
  std::vector<Result> results;
  std::vector<PlannedCheck> checks;
  std::vector<Commit> commits;
  bool has_actions = false;
  /// Buffers that are written although nothing reads them.
  std::vector<BufferId> kept;
  std::vector<PaddedCopy> padded_copies;
  std::vector<ChunkedProduct> chunked_products;
  /// The kernel of each store that has joined another reader of its sources.
  std::vector<size_t> joined_readers;
  /// Only in the debug mode: the walk's node that new steps belong to. They do not fuse.
  std::optional<uint32_t> node;

  /// The updates that overwrite their target, and the bytes that the others copy.
  int in_place_updates = 0;
  Sym copied_bytes = symbols.zero();

  BufferId new_buffer(const Syms& shape, Dtype dtype);

  /// Adds a store over a space that may have extents of 0 or 1. It joins an earlier kernel if it
  /// can (fusion.h). The value holds a reduction only if `reduced` is not empty.
  void add_store(Stream stream, const Syms& space, AxisMask reduced, Store store, Writes writes);

  void add_step(Stream stream, Work step);
  /// Keeps whatever reads a buffer from now on out of the kernels so far.
  void seal(BufferId buffer);

  /// The buffers that an expression reads.
  SmallVector<BufferId> sources_of(ExprId value) { return expressions.sources_of(value); }

  /// The bytes that a GPU may hold: its memory, or the limit if that is lower.
  int64_t memory_of(Device gpu);

  /// A kernel's buffers must be on its GPU together, so fusion stops at half of what that may hold.
  bool fit_in_one_kernel(Device device, SmallVector<BufferId> touched);

 private:
  SmallVector<BufferId> buffers_of(const Kernel& host, const Kernel& guest);
  std::optional<size_t> join(const Stream& stream, const Kernel& guest,
                             const SmallVector<BufferId>& sources, Writes writes);
  bool follows(size_t step, size_t other) const;
  bool would_hold_up_others(size_t step, const SmallVector<BufferId>& sources) const;
  void append(Stream stream, std::variant<Kernel, Work> work);
  void touch(BufferId buffer, const Stream& stream, size_t step);

  /// From this one on, the steps are all of one stream, and none is an action.
  size_t private_steps_ = 0;
  size_t gpu_limit_;
  std::map<int, int64_t> memory_of_gpu_;
};

}  // namespace mlx_like::plan
