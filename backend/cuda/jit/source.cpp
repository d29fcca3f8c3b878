#include "backend/cuda/jit/source.h"

#include <algorithm>
#include <string_view>

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

using Code = Instruction::Code;

constexpr const char* kReductionNames[] = {"Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin"};
constexpr const char* kCombineNames[] = {"Replace", "scalar::Sum", "scalar::Prod", "scalar::Max",
                                         "scalar::Min"};

std::string type_of(Dtype dtype) {
  if (dtype == bool_) return "bool";
  if (dtype == float32) return "float";
  if (dtype == float64) return "double";
  return to_string(dtype) + "_t";
}

std::string kernel_source(std::string_view header, std::string_view declarations,
                          std::string_view bounds, std::string_view parameters,
                          std::string_view body) {
  return concat("#include \"backend/cuda/kernels/", header, "\"\n\nnamespace mlx_like::cuda {\n",
                declarations, "extern \"C\" __global__ void __launch_bounds__(", bounds, ")\n",
                kKernelName, '(', parameters, ") {\n", body, "}\n}\n");
}

/// Writes the body of a fused kernel. Value i is `vi`, and is a pack over the elements of the tile
/// `at`, or over the rows of the tile `row` if it is per row.
class BodyWriter {
 public:
  BodyWriter(const Program& program, const Profile& profile, const Variant& variant)
      : code_(program.instructions), profile_(profile), variant_(variant) {
    line("await_counter(p.frame.wait);");
    if (profile.reduces()) {
      line("Team<Variant> team(p);");
      line("const auto row = team.row();");
    }
    for (const Pass& pass : passes_of(program)) write(pass);
    line("raise_signal(p.frame.signal);");
  }

  const std::string& text() const { return text_; }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += concat(in_sweep_ ? "    " : "  ", parts..., '\n');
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
    if (profile_.can_split_rows()) line("if (p.frame.stage == Stage::partial) return;");
    for (const uint16_t i : reductions) line("const auto v", i, " = r", i, ".result();");
  }

  void write_sweep(std::vector<uint16_t> order) {
    // The compiler moves no load past a branch or a store, so only loads that come first overlap.
    std::stable_partition(order.begin(), order.end(),
                          [&](uint16_t i) { return code_[i].code == Code::load; });
    line(profile_.reduces() ? "team.sweep("
                            : "sweep_row<Variant>(p, {}, share_of_grid<Variant::Index>(), ",
         "[&](const auto& at) {");
    in_sweep_ = true;
    for (const uint16_t i : order) write(i);
    in_sweep_ = false;
    line("});");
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
    if (((variant_.contiguous >> instruction.slot) & 1U) != 0) return "kContiguous";
    return ((variant_.broadcast >> instruction.slot) & 1U) != 0 ? "kBroadcast" : "kStrided";
  }

  const std::vector<Instruction>& code_;
  const Profile& profile_;
  const Variant& variant_;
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
      "  static constexpr int kWidth = ", variant.width, ", kUnroll = ", variant.unroll, ";\n"
      "  static constexpr bool kAcross = ", variant.across ? "true" : "false",
      ", kHasTail = ", variant.has_tail ? "true" : "false",
      ", kCanSplit = ", profile.can_split_rows() ? "true" : "false", ";\n"
      "};\n");
  // clang-format on
}

}  // namespace

std::string fused_source(const Program& program, const Profile& profile, const Variant& variant) {
  // Unless told that one resident block will do, the assembler delays loads to save registers.
  return kernel_source(profile.reduces() ? "rows.cuh" : "sweep.cuh",
                       variant_declaration(program, profile, variant), "kMaxBlockThreads, 1",
                       "const __grid_constant__ Variant::Parameters p",
                       BodyWriter(program, profile, variant).text());
}

std::string sort_runs_source() {
  return kernel_source("sort.cuh", "", "kSortedRun", "const SortParameters p",
                       "  sort_runs(p.rows, p.to, p.count);\n");
}

std::string merge_runs_source() {
  return kernel_source("sort.cuh", "", "kSortedRun", "const MergeParameters p",
                       "  merge_runs(p.from, p.to, p.count, p.run);\n");
}

std::string scatter_source(Combine combine, Dtype dtype) {
  return kernel_source("scatter.cuh", "", "kMaxBlockThreads, 1",
                       "const __grid_constant__ ScatterParameters p",
                       concat("  scatter<", kCombineNames[static_cast<int>(combine)], ", ",
                              type_of(dtype), ">(p);\n  raise_signal(p.signal);\n"));
}

}  // namespace mlx_like::cuda
