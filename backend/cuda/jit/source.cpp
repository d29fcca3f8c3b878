#include "backend/cuda/jit/source.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

using Code = Instruction::Code;

constexpr const char* kReductionNames[] = {"Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin"};

/// Writes the body of a fused kernel. Value i is `vi`, and is a pack over the elements of the tile
/// `at`, or over the rows of the tile `row` if it is per row.
class BodyWriter {
 public:
  BodyWriter(const Program& program, const Profile& profile, const Variant& variant,
             const Embedding* embedding = nullptr)
      : program_(program),
        code_(program.instructions),
        profile_(profile),
        variant_(variant),
        embedding_(embedding),
        is_written_(code_.size()) {}

  /// What a kernel of its own does before it waits. This comes before `body`.
  std::string early() {
    if (profile_.reduces()) line("const Team<Variant> team(p);");
    if (variant_.holds_row) line("const auto at = team.tile();");
    if (variant_.early != 0) {
      // The kernel before is often a small one, which leaves the memory idle.
      line("if (p.frame.is_settled == 0) await_earlier(order);");
      line("await_counter(p.frame.wait);");
      write_loads([&](uint16_t slot) { return ((variant_.early >> slot) & 1U) != 0; });
    }
    return std::exchange(text_, {});
  }

  std::string body() {
    if (variant_.is_batched)
      line("take_part<Variant::Index>(p, [](const auto& p, const auto& share) {");
    if (variant_.early == 0) line("await_counter(p.frame.wait);");
    if (profile_.reduces()) line("const auto row = team.row();");
    for (const Pass& pass : passes_of(program_)) write(pass);
    line(variant_.is_batched ? "});" : "raise_signal(p.frame.signal);");
    return std::exchange(text_, {});
  }

  std::string passes() {
    for (const Pass& pass : passes_of(program_)) write(pass);
    return std::exchange(text_, {});
  }

  std::string warming() {
    for (const Instruction& i : code_) {
      if (i.code != Code::load || i.per_row || !embedding_->loads[i.slot].empty()) continue;
      line("warm_operand<", type_of(i.dtype), ", ", layout(i), ">(at, ", i.slot, ");");
    }
    return std::exchange(text_, {});
  }

  std::string held_body() {
    write_loads([&](uint16_t slot) { return profile_.operands[slot].swept; });
    return passes();
  }

  /// Of an embedded program: what it can fetch at once, with all that this takes.
  std::string first_loads() {
    if (embedding_->starts_with_weights) {
      write_loads([&](uint16_t slot) { return profile_.operands[slot].is_late; });
      return std::exchange(text_, {});
    }
    const auto inputs_of = [&](size_t i) {
      return std::span(code_[i].inputs).first(code_[i].input_count);
    };
    std::vector<bool> is_late(code_.size());
    for (size_t i = 0; i < code_.size(); ++i) {
      const bool is_replaced =
          code_[i].code == Code::load && !embedding_->loads[code_[i].slot].empty();
      is_late[i] =
          is_replaced || code_[i].code == Code::reduce ||
          std::ranges::any_of(inputs_of(i), [&](uint16_t input) { return is_late[input]; });
    }
    for (size_t i = code_.size(); i-- > 0;) {
      if ((code_[i].code == Code::load || code_[i].code == Code::gather) && !is_late[i])
        is_written_[i] = true;
      if (!is_written_[i]) continue;
      for (const uint16_t input : inputs_of(i)) is_written_[input] = true;
    }
    for (const bool plain_loads : {true, false}) {
      for (size_t i = 0; i < code_.size(); ++i) {
        in_sweep_ = !code_[i].per_row;
        if (is_written_[i] && (code_[i].code == Code::load) == plain_loads) write(i);
      }
    }
    in_sweep_ = false;
    return std::exchange(text_, {});
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += concat(in_sweep_ ? "    " : "  ", parts..., '\n');
  }

  /// Loads some operands of a held row ahead of all the sweeps.
  template <class Chosen>
  void write_loads(const Chosen& is_chosen) {
    in_sweep_ = true;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].code != Code::load || is_written_[i] || !is_chosen(code_[i].slot)) continue;
      write(i);
      is_written_[i] = true;
    }
    in_sweep_ = false;
  }

  void write(const Pass& pass) {
    for (const uint16_t i : pass.before) {
      if (!is_written_[i]) write(i);
    }
    if (pass.sweep.empty()) return;

    std::vector<uint16_t> reductions;
    for (const uint16_t i : pass.sweep) {
      if (code_[i].code != Code::reduce) continue;
      reductions.push_back(i);
      line("auto r", i,
           " = team.start<scalar::", kReductionNames[static_cast<int>(code_[i].reduction)], ", ",
           type_of(code_[code_[i].inputs[0]].dtype), ">();");
    }
    write_sweep(pass.sweep);
    for (size_t n = 0; n < reductions.size(); ++n) {
      if (n + 1 < reductions.size() && variant_.pairs_reductions(profile_)) {
        line("finish_both(team, r", reductions[n], ", r", reductions[n + 1], ");");
        ++n;
      } else {
        line("team.finish(r", reductions[n], ", ", n, ");");
      }
    }
    if (variant_.can_split_rows(profile_)) line("if (p.frame.stage == Stage::partial) return;");
    for (const uint16_t i : reductions) line("const auto v", i, " = r", i, ".result();");
  }

  void write_sweep(std::vector<uint16_t> order) {
    // The compiler moves no load past a branch or a store, so only loads that come first overlap.
    std::stable_partition(order.begin(), order.end(),
                          [&](uint16_t i) { return code_[i].code == Code::load; });
    if (!variant_.holds_row) line(sweeper(), "[&](const auto& at) {");
    in_sweep_ = true;
    for (const uint16_t i : order) {
      if (!variant_.holds_row || !is_written_[i]) write(i);
      is_written_[i] = true;
    }
    in_sweep_ = false;
    if (!variant_.holds_row) line("});");
  }

  const char* sweeper() const {
    if (profile_.reduces()) return "team.sweep(";
    if (variant_.transpose_axis >= 0) return "sweep_squares<Variant>(p, ";
    if (variant_.sweeps_lines(profile_)) return "sweep_lines<Variant>(p, ";
    if (variant_.is_batched) return "sweep_row<Variant>(p, {}, share, ";
    if (variant_.is_piece)
      return "sweep_row<Variant>(p, {}, {block.thread.x, block.size.x, block.number.x, "
             "block.count.x}, ";
    return "sweep_row<Variant>(p, {}, share_of_grid<Variant::Index>(), ";
  }

  bool sums_products(const Instruction& sum) const {
    if (sum.code != Code::reduce || sum.reduction != Reduction::sum) return false;
    const Instruction& term = code_[sum.inputs[0]];
    return term.code == Code::apply && term.op == Op::multiply && term.dtype == float32 &&
           !term.per_row;
  }

  void write(uint16_t i) {
    const Instruction& instruction = code_[i];
    if (sums_products(instruction)) {
      line('r', i, ".add_products(at, ", inputs(code_[instruction.inputs[0]]), ");");
    } else if (instruction.code == Code::reduce) {
      line('r', i, ".add(at, ", inputs(instruction), ");");
    } else if (instruction.code == Code::store) {
      const std::string call = concat("store<", layout(instruction), ">(", place(instruction), ", ",
                                      inputs(instruction));
      if (embedding_ == nullptr) return line(call, variant_.is_piece ? ", block);" : ");");
      for (const std::string& to : embedding_->stores[instruction.slot]) line(call, ", ", to, ");");
    } else {
      line("const auto v", i, " = ", expression(instruction), ';');
    }
  }

  std::string expression(const Instruction& instruction) const {
    const std::string type = type_of(instruction.dtype);
    switch (instruction.code) {
      case Code::load:
        if (embedding_ != nullptr && !embedding_->loads[instruction.slot].empty())
          return embedding_->loads[instruction.slot];
        return concat("load<", type, ", ", layout(instruction), ">(", place(instruction), ')');
      case Code::gather:
        return concat("gather<", type, ", ", layout(instruction), ">(", place(instruction), ", ",
                      inputs(instruction), ')');
      case Code::iota:
        return concat("iota<", type, ">(", place(instruction), ')');
      case Code::scalar:
        return concat("constant<", type, ">(", place(instruction), ')');
      case Code::index:
        return concat("check_index(", place(instruction), ", ", inputs(instruction), ')');
      default: {
        const bool converts = instruction.op == Op::cast || instruction.op == Op::bitcast;
        return concat("op::", info(instruction.op).name, converts ? concat('<', type, '>') : "",
                      '(', inputs(instruction), ')');
      }
    }
  }

  std::string place(const Instruction& instruction) const {
    return concat(in_sweep_ ? "at, " : "row, ", instruction.slot);
  }

  std::string inputs(const Instruction& instruction) const {
    const bool indexes = instruction.code == Code::gather || instruction.code == Code::index;
    std::string list;
    for (size_t n = 0; n < instruction.input_count; ++n) {
      const uint16_t input = instruction.inputs[n];
      if (n > 0) list += ", ";
      const std::string value = in_sweep_ && code_[input].per_row
                                    ? concat("spread(at, v", input, ')')
                                    : concat('v', input);
      list += variant_.is_piece && indexes && n == 0 ? concat("block.safe(", value, ')') : value;
    }
    return list;
  }

  const char* layout(const Instruction& instruction) const {
    if (variant_.width == 1) return "kStrided";
    if (((variant_.transposed >> instruction.slot) & 1U) != 0) return "kTransposed";
    if (((variant_.contiguous >> instruction.slot) & 1U) != 0) return "kContiguous";
    if (((variant_.unaligned >> instruction.slot) & 1U) != 0) return "kUnaligned";
    return ((variant_.broadcast >> instruction.slot) & 1U) != 0 ? "kBroadcast" : "kStrided";
  }

  const Program& program_;
  const std::vector<Instruction>& code_;
  const Profile& profile_;
  const Variant& variant_;
  const Embedding* const embedding_;
  std::vector<bool> is_written_;
  std::string text_;
  bool in_sweep_ = false;
};

std::string variant_members(const Program& program, const Profile& profile,
                            const Variant& variant) {
  const char* bits = variant.wide ? "64" : "32";
  const int kept_rank = variant.sweeps_lines(profile) ? profile.rank - 1 : profile.kept_rank;
  const int anchor_size = variant.anchor < 0 ? 1 : profile.operands[variant.anchor].size;
  // clang-format off
  return concat(
      "  using Parameters = FusedParameters<", program.rank, ", ", program.operand_count, ", ",
      program.scalar_count, ">;\n"
      "  using Index = uint", bits, "_t;\n"
      "  using Offset = int", bits, "_t;\n"
      "  static constexpr int kRank = ", program.rank, ", kKeptRank = ", kept_rank,
      ", kStateSize = ", profile.state_size, ";\n"
      "  static constexpr int kWidth = ", variant.width, ", kUnroll = ", variant.unroll,
      ", kTransposeAxis = ", variant.transpose_axis, ";\n"
      "  static constexpr int kAnchor = ", variant.anchor, ", kAnchorSize = ", anchor_size, ";\n"
      "  static constexpr bool kAcross = ", variant.across ? "true" : "false",
      ", kHasEdges = ", variant.has_edges ? "true" : "false",
      ", kCanSplit = ", variant.can_split_rows(profile) ? "true" : "false", ";\n");
  // clang-format on
}

}  // namespace

std::string fused_source(const Program& program, const Profile& profile, const Variant& variant) {
  BodyWriter writer(program, profile, variant);
  // Unless told that one resident block will do, the assembler delays loads to save registers.
  return KernelText{.header = profile.reduces() ? "fused/rows.cuh" : "fused/transpose.cuh",
                    .declarations = concat("struct Variant {\n",
                                           variant_members(program, profile, variant), "};\n"),
                    .bounds = concat("kMaxBlockThreads, ", resident_blocks(profile, variant)),
                    .parameters = variant.is_batched ? "BatchParameters<Variant::Parameters>"
                                                     : "Variant::Parameters",
                    .early = writer.early(),
                    .body = writer.body()}
      .source();
}

std::string piece_source(const Program& program, const Profile& profile, const Variant& variant) {
  Variant holding = variant;
  holding.holds_row = true;
  const auto held = [&] {
    return "  const auto at = team.tile();\n" + BodyWriter(program, profile, holding).held_body();
  };
  std::string body = variant.holds_row ? held() : BodyWriter(program, profile, variant).passes();
  // A short row is swept only once. The kernel decides that, so a growing one compiles nothing.
  if (!variant.holds_row && profile.sweep_count > 1)
    body = concat("  if (team.can_hold_row()) {\n", held(), "  return;\n  }\n", body);
  // clang-format off
  return concat(
      "struct Variant {\n", variant_members(program, profile, variant), "};\n"
      "using Parameters = Variant::Parameters;\n"
      "static __forceinline__ void run(const Parameters& p, const Block& block) {\n",
      profile.reduces() ? "  const Team<Variant> team(p, block);\n  const auto row = team.row();\n" : "",
      body, "}\n");
  // clang-format on
}

EmbeddedSource embedded_source(const Program& program, const Profile& profile,
                               const Variant& variant, const Embedding& embedding) {
  BodyWriter writer(program, profile, variant, &embedding);
  return {variant_members(program, profile, variant), writer.warming(), writer.first_loads(),
          writer.held_body()};
}

}  // namespace mlx_like::cuda
