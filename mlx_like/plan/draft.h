// A plan while it is being made: one list of steps over buffers that have no memory yet.
#pragma once

#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "mlx_like/plan/expression.h"
#include "mlx_like/runtime/step_accesses.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::plan {

struct DraftBuffer {
  Sym bytes = 0;
  /// The walk's leaf whose storage this is.
  std::optional<uint32_t> leaf;
  /// The newest step that writes it. All its writers are on one stream.
  std::optional<size_t> writer;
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
  /// False if it writes a part of a buffer that has other writers. Such a kernel stands alone.
  bool fusible = true;
};

struct DraftStep {
  Stream stream;
  /// A finished step numbers its buffers by BufferId.
  std::variant<Kernel, Work> work;
  std::optional<uint32_t> node;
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
  BufferId word;
  Sym extent;
  std::string_view op;
  bool is_unsigned = false;
  /// In a finished plan, the one that writes the word.
  uint32_t stage = 0;
};

struct Draft {
  explicit Draft(std::vector<int64_t> parameters) : symbols(std::move(parameters)) {}

  Symbols symbols;
  Expressions expressions;
  std::vector<DraftBuffer> buffers;
  /// In an order in which they could run one by one.
  std::vector<DraftStep> steps;
  std::vector<Result> results;
  std::vector<PlannedCheck> checks;
  /// Buffers that are written although nothing reads them.
  std::vector<BufferId> kept;
  /// Only in the debug mode: the walk's node that new steps belong to. They do not fuse.
  std::optional<uint32_t> node;

  /// The updates that overwrite their target, and the bytes that the others copy.
  int in_place_updates = 0;
  Sym copied_bytes = symbols.zero();

  BufferId new_buffer(const Syms& shape, Dtype dtype);

  /// Adds a store over a space that may have extents of 0 or 1. It joins the kernel that makes its
  /// inputs if it can. The value holds a reduction only if `reduced` is not empty.
  void add_store(Stream stream, const Syms& space, AxisMask reduced, Store store, bool fusible);

  void add_step(Stream stream, Work step);

 private:
  void touch(BufferId buffer, Stream stream);
};

}  // namespace mlx_like::plan
