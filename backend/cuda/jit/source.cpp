#include "backend/cuda/jit/source.h"

#include <algorithm>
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
  BodyWriter(const Program& program, const Profile& profile, const Variant& variant)
      : code_(program.instructions),
        profile_(profile),
        variant_(variant),
        is_written_(code_.size()) {
    if (profile.reduces()) line("const Team<Variant> team(p);");
    if (variant.holds_row) line("const auto at = team.tile();");
    if (variant.early != 0) write_early_loads();
    early_ = std::exchange(text_, {});
    if (variant.is_batched)
      line("take_part<Variant::Index>(p, [](const auto& p, const auto& share) {");
    if (variant.early == 0) line("await_counter(p.frame.wait);");
    if (profile.reduces()) line("const auto row = team.row();");
    for (const Pass& pass : passes_of(program)) write(pass);
    line(variant.is_batched ? "});" : "raise_signal(p.frame.signal);");
  }

  const std::string& early() const { return early_; }
  const std::string& text() const { return text_; }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += concat(in_sweep_ ? "    " : "  ", parts..., '\n');
  }

  /// The kernel before is often a small one, which leaves the memory idle.
  void write_early_loads() {
    line("if (p.frame.is_settled == 0) await_earlier(order);");
    line("await_counter(p.frame.wait);");
    in_sweep_ = true;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].code != Code::load || ((variant_.early >> code_[i].slot) & 1U) == 0) continue;
      write(i);
      is_written_[i] = true;
    }
    in_sweep_ = false;
  }

  void write(const Pass& pass) {
    for (const uint16_t i : pass.before) write(i);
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
      line("team.finish(r", reductions[n], ", ", n, ");");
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
    if (variant_.is_batched) return "sweep_row<Variant>(p, {}, share, ";
    return "sweep_row<Variant>(p, {}, share_of_grid<Variant::Index>(), ";
  }

  void write(uint16_t i) {
    const Instruction& instruction = code_[i];
    if (instruction.code == Code::reduce) {
      line('r', i, ".add(at, ", inputs(instruction), ");");
    } else if (instruction.code == Code::store) {
      line("store<", layout(instruction), ">(", place(instruction), ", ", inputs(instruction),
           ");");
    } else {
      line("const auto v", i, " = ", expression(instruction), ';');
    }
  }

  std::string expression(const Instruction& instruction) const {
    const std::string type = type_of(instruction.dtype);
    switch (instruction.code) {
      case Code::load:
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
    std::string list;
    for (size_t n = 0; n < instruction.input_count; ++n) {
      const uint16_t input = instruction.inputs[n];
      if (n > 0) list += ", ";
      list += in_sweep_ && code_[input].per_row ? concat("spread(at, v", input, ')')
                                                : concat('v', input);
    }
    return list;
  }

  const char* layout(const Instruction& instruction) const {
    if (variant_.width == 1) return "kStrided";
    if (((variant_.transposed >> instruction.slot) & 1U) != 0) return "kTransposed";
    if (((variant_.contiguous >> instruction.slot) & 1U) != 0) return "kContiguous";
    return ((variant_.broadcast >> instruction.slot) & 1U) != 0 ? "kBroadcast" : "kStrided";
  }

  const std::vector<Instruction>& code_;
  const Profile& profile_;
  const Variant& variant_;
  std::vector<bool> is_written_;
  std::string early_;
  std::string text_;
  bool in_sweep_ = false;
};

std::string variant_declaration(const Program& program, const Profile& profile,
                                const Variant& variant) {
  const char* bits = variant.wide ? "64" : "32";
  // clang-format off
  return concat(
      "struct Variant {\n"
      "  using Parameters = FusedParameters<", program.rank, ", ", program.operand_count, ", ",
      program.scalar_count, ">;\n"
      "  using Index = uint", bits, "_t;\n"
      "  using Offset = int", bits, "_t;\n"
      "  static constexpr int kRank = ", program.rank, ", kKeptRank = ", profile.kept_rank,
      ", kStateSize = ", profile.state_size, ";\n"
      "  static constexpr int kWidth = ", variant.width, ", kUnroll = ", variant.unroll,
      ", kTransposeAxis = ", variant.transpose_axis, ";\n"
      "  static constexpr bool kAcross = ", variant.across ? "true" : "false",
      ", kHasTail = ", variant.has_tail ? "true" : "false",
      ", kCanSplit = ", variant.can_split_rows(profile) ? "true" : "false", ";\n"
      "};\n");
  // clang-format on
}

}  // namespace

std::string fused_source(const Program& program, const Profile& profile, const Variant& variant) {
  const BodyWriter writer(program, profile, variant);
  // Unless told that one resident block will do, the assembler delays loads to save registers.
  return KernelText{.header = profile.reduces() ? "fused/rows.cuh" : "fused/transpose.cuh",
                    .declarations = variant_declaration(program, profile, variant),
                    .bounds = "kMaxBlockThreads, 1",
                    .parameters = variant.is_batched ? "BatchParameters<Variant::Parameters>"
                                                     : "Variant::Parameters",
                    .early = writer.early(),
                    .body = writer.text()}
      .source();
}

}  // namespace mlx_like::cuda
