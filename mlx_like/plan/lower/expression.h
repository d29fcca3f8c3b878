#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "mlx_like/plan/key/id_table.h"
#include "mlx_like/plan/lower/layout.h"

namespace mlx_like::plan {

using ExprId = uint32_t;
using BufferId = uint32_t;

/// How to compute a value at one point of its shape. The codes are a Program's, less `store`.
struct Expr {
  using Code = Instruction::Code;

  Code code = Code::load;
  Dtype dtype = float32;
  Op op = Op::cast;
  Reduction reduction = Reduction::sum;
  /// What a load or a gather reads, or the status word of an index.
  BufferId buffer = 0;
  /// For a load, a gather or an iota. A scalar keeps its value in the offset.
  Layout layout;
  SmallVector<ExprId, 3> inputs;

  bool has_layout() const { return reads_memory() || code == Code::iota; }
  bool reads_memory() const { return code == Code::load || code == Code::gather; }
  bool operator==(const Expr&) const = default;
};

/// What an expression would add to a kernel, counting each shared part once.
struct Cost {
  /// An operand counts as several instructions, since it takes registers and kernel arguments.
  int size = 0;
  int loads = 0;
  int ops = 0;
  int costly_ops = 0;
  bool has_index = false;

  /// Cheaper to compute again than to store and load.
  bool is_cheap() const { return costly_ops == 0 && !has_index && loads <= 2 && ops <= 3; }
};

/// Longer chains are cut into several kernels.
inline constexpr int kMaxKernelSize = 96;

using Parts = SmallVector<ExprId, kMaxKernelSize>;

/// All the expressions of one plan. Equal ones have one id, and none ever moves.
class Expressions {
 public:
  const Expr& operator[](ExprId id) const { return chunks_[id / kChunkSize][id % kChunkSize]; }

  ExprId load(BufferId buffer, Dtype dtype, Layout layout);
  ExprId gather(BufferId buffer, Dtype dtype, Layout layout, ExprId displacement);
  ExprId iota(Dtype dtype, Layout layout);
  ExprId scalar(Dtype dtype, Sym bits);
  ExprId apply(Op op, Dtype dtype, SmallVector<ExprId, 3> inputs);
  ExprId cast(ExprId input, Dtype dtype);
  ExprId index(ExprId input, Sym extent, BufferId status);
  ExprId reduce(Reduction reduction, ExprId input);

  /// Every expression that the roots need, once, with inputs before their users.
  Parts parts(const SmallVector<ExprId>& roots);
  Cost cost(const SmallVector<ExprId>& roots);
  /// The buffer of each part that reads one.
  SmallVector<BufferId> sources_of(ExprId root);

  /// Rebuilds an expression from the bottom up. `change` gets each part with its inputs already
  /// replaced, and gives the id that replaces it, or null to give up.
  std::optional<ExprId> rewrite(ExprId root,
                                const std::function<std::optional<ExprId>(Expr&)>& change);

  /// The expression under a view: every layout in it is changed. Null if `view` refuses one.
  std::optional<ExprId> viewed(ExprId root,
                               const std::function<std::optional<Layout>(const Layout&)>& view);
  ExprId viewed(ExprId root, const AxisMap& axes, Sym zero);

  /// Null if strides cannot express the new shape, which has as many elements as the old one.
  std::optional<ExprId> reshaped(ExprId root, Symbols& symbols, const Syms& from, const Syms& to);

  ExprId intern(Expr expr);

 private:
  static constexpr size_t kChunkSize = 256;

  /// What is asked of one expression again and again. A size of zero means that nobody has yet.
  struct Summary {
    Cost cost;
    /// In `sources_`, where it has `cost.loads` of them.
    uint32_t first_source = 0;
  };

  void collect(ExprId id, Parts& order);
  Cost cost_of(const Parts& parts) const;
  const Summary& summary_of(ExprId root);

  std::vector<std::vector<Expr>> chunks_;
  IdTable ids_;
  /// The part that is being rewritten, which mostly stays as it is.
  std::optional<ExprId> likeliest_;
  /// For each expression, the last traversal that met it, and what the last rewrite made of it.
  std::vector<uint32_t> met_;
  std::vector<ExprId> replacement_;
  uint32_t traversal_ = 0;
  std::vector<Summary> summaries_;
  std::vector<BufferId> sources_;
};

}  // namespace mlx_like::plan
