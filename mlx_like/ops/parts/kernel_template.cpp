#include "mlx_like/ops/parts/kernel_template.h"

#include <algorithm>
#include <array>
#include <limits>

#include "mlx_like/base/error.h"

namespace mlx_like::fast {
namespace {

using Kind = CustomKernel::Parameter::Kind;

constexpr std::string_view kOp = "cuda_kernel";

constexpr std::array<std::string_view, kDtypeCount> kTypeNames = {
    "bool",          "uint8_t",
    "uint16_t",      "uint32_t",
    "uint64_t",      "int8_t",
    "int16_t",       "int32_t",
    "int64_t",       "__half",
    "__nv_bfloat16", "float",
    "double",        "::cuda::std::complex<float>"};

std::string_view type_name(Dtype dtype) { return kTypeNames[static_cast<int>(dtype)]; }

/// A header of the toolkit. Some take a second to compile, so each is included only for a kernel
/// that has its dtype, or whose text holds one of its hints.
struct Include {
  std::string_view file;
  std::optional<Dtype> dtype;
  std::array<std::string_view, 2> hints;
};

constexpr std::array<Include, 6> kIncludes = {{
    {"cuda_fp16.h", float16, {"half"}},
    {"cuda_bf16.h", bfloat16, {"bfloat16"}},
    {"cooperative_groups.h", std::nullopt, {"cooperative_groups"}},
    {"cuda/std/complex", complex64, {"std::complex"}},
    {"cuda/std/limits", std::nullopt, {"std::numeric_limits"}},
    {"cuda/std/type_traits", std::nullopt, {"std::is_", "std::conditional"}},
}};

unsigned includes_for(Dtype dtype) {
  unsigned includes = 0;
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    if (kIncludes[i].dtype == dtype) includes |= 1U << i;
  }
  return includes;
}

unsigned includes_for(std::string_view text) {
  unsigned includes = 0;
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    for (const std::string_view hint : kIncludes[i].hints) {
      if (!hint.empty() && text.find(hint) != std::string_view::npos) includes |= 1U << i;
    }
  }
  return includes;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool mentions(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    const bool starts = at == 0 || !is_word_character(text[at - 1]);
    if (starts && (end == text.size() || !is_word_character(text[end]))) return true;
  }
  return false;
}

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

template <class... Parts>
void append(std::string& text, const Parts&... parts) {
  ((text += parts), ...);
}

/// As a parameter of the body, or of the kernel, where a table must not be copied to be indexed.
void append_type(std::string& text, Kind kind, Dtype dtype, bool of_kernel) {
  if (kind == Kind::shape || kind == Kind::strides) {
    const char* table = kind == Kind::shape ? "::mlx_like::Shape" : "::mlx_like::Strides";
    append(text, of_kernel ? "const __grid_constant__ " : "const ", table, of_kernel ? "" : "&");
  } else if (kind == Kind::ndim) {
    text += "const int";
  } else {
    append(text, kind == Kind::input ? "const " : "", type_name(dtype), '*');
  }
}

void append_template_head(std::string& text, const TemplateArgs& args) {
  constexpr std::array<std::string_view, 3> kDeclarations = {"int ", "bool ", "typename "};
  for (size_t i = 0; i < args.size(); ++i) {
    append(text, i == 0 ? "template <" : ", ", kDeclarations[args[i].second.index()],
           args[i].first);
  }
  if (!args.empty()) text += ">\n";
}

void append_template_values(std::string& text, const TemplateArgs& args) {
  for (size_t i = 0; i < args.size(); ++i) {
    text += i == 0 ? "< " : ", ";
    const TemplateArg& value = args[i].second;
    if (const Dtype* dtype = std::get_if<Dtype>(&value)) {
      text += type_name(*dtype);
    } else if (const bool* flag = std::get_if<bool>(&value)) {
      text += *flag ? "true" : "false";
    } else {
      text += std::to_string(std::get<int>(value));
    }
  }
  if (!args.empty()) text += " >";
}

/// The compiler then counts lines within `part`. The blank line ends a trailing backslash.
void append_users_text(std::string& text, std::string_view label, std::string_view part) {
  append(text, "#line 1 \"", label, "\"\n", part, "\n\n#line 1 \"generated\"\n");
}

}  // namespace

void check_identifier(std::string_view op, std::string_view role, std::string_view name) {
  if (name.empty() || is_digit(name[0]) ||
      !std::all_of(name.begin(), name.end(), is_word_character)) {
    std::string shown(name);
    std::replace(shown.begin(), shown.end(), '\0', '?');
    fail(op, role, " '", shown, "' is not a C identifier. Use ASCII letters, digits and ",
         "underscores, and no digit first.");
  }
}

KernelTemplate::KernelTemplate(std::string name, std::vector<std::string> input_names,
                               std::vector<std::string> output_names, std::string source,
                               std::string header)
    : name_(std::move(name)),
      entry_("custom_kernel_" + name_),
      input_names_(std::move(input_names)),
      output_names_(std::move(output_names)),
      source_(std::move(source)),
      header_(std::move(header)),
      includes_(includes_for(source_) | includes_for(header_)) {
  check_identifier(kOp, "The kernel's name", name_);
  if (output_names_.empty()) fail(kOp, "`", name_, "` has no output names. It needs at least one.");
  if (source_.find('\0') != std::string::npos || header_.find('\0') != std::string::npos) {
    fail(kOp, "The source or header of `", name_, "` holds a null character. Write it as \\0.");
  }

  for (size_t i = 0; i < input_names_.size(); ++i) {
    check_identifier(kOp, "The input name", input_names_[i]);
    add_parameter(Kind::input, i, input_names_[i]);
  }
  for (size_t i = 0; i < output_names_.size(); ++i) {
    check_identifier(kOp, "The output name", output_names_[i]);
    add_parameter(Kind::output, i, output_names_[i]);
  }
  constexpr std::array<std::pair<Kind, const char*>, 3> kSuffixes = {
      {{Kind::shape, "_shape"}, {Kind::strides, "_strides"}, {Kind::ndim, "_ndim"}}};
  for (size_t i = 0; i < input_names_.size(); ++i) {
    for (const auto& [kind, suffix] : kSuffixes) {
      const std::string word = input_names_[i] + suffix;
      if (mentions(source_, word) && !has_parameter(word)) add_parameter(kind, i, word);
    }
  }
}

void KernelTemplate::add_parameter(Kind kind, size_t index, std::string name) {
  if (has_parameter(name)) {
    fail(kOp, "`", name_, "` has two inputs or outputs named '", name, "'. Rename one.");
  }
  parameters_.push_back({kind, static_cast<uint32_t>(index)});
  parameter_names_.push_back(std::move(name));
}

bool KernelTemplate::has_parameter(std::string_view name) const {
  return contains(parameter_names_, name);
}

void KernelTemplate::check_arguments(std::span<const array> inputs,
                                     std::span<const Dtype> output_dtypes,
                                     const TemplateArgs& template_args) const {
  if (inputs.size() != input_names_.size()) {
    fail(kOp, "`", name_, "` needs as many inputs as it has input names: ", input_names_.size(),
         ", not ", inputs.size(), ".");
  }
  if (output_dtypes.size() != output_names_.size()) {
    fail(kOp, "`", name_,
         "` needs as many output shapes and dtypes as it has output names: ", output_names_.size(),
         ", not ", output_dtypes.size(), ".");
  }
  for (auto arg = template_args.begin(); arg != template_args.end(); ++arg) {
    check_identifier(kOp, "The template name", arg->first);
    const auto is_same = [&](const auto& other) { return other.first == arg->first; };
    if (has_parameter(arg->first) || std::any_of(template_args.begin(), arg, is_same)) {
      fail(kOp, "The template name '", arg->first, "' is already in use in `", name_,
           "`. Rename one.");
    }
  }
  for (const auto [kind, index] : parameters_) {
    if (kind != Kind::shape) continue;
    for (const int64_t extent : inputs[index].shape()) {
      if (extent <= std::numeric_limits<int32_t>::max()) continue;
      fail(kOp, input_names_[index], "_shape holds ints, and cannot hold ", inputs[index].shape(),
           ". Split the long axis with a reshape.");
    }
  }
}

std::string KernelTemplate::instantiate(std::span<const array> inputs,
                                        std::span<const Dtype> output_dtypes,
                                        const TemplateArgs& template_args) const {
  check_arguments(inputs, output_dtypes, template_args);

  unsigned includes = includes_;
  for (const array& input : inputs) includes |= includes_for(input.dtype());
  for (const Dtype dtype : output_dtypes) includes |= includes_for(dtype);
  for (const auto& [name, value] : template_args) {
    if (const Dtype* dtype = std::get_if<Dtype>(&value)) includes |= includes_for(*dtype);
  }

  std::string text;
  text.reserve(header_.size() + source_.size() + 1024);
  const auto append_parameters = [&](bool of_kernel) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const auto [kind, index] = parameters_[i];
      const Dtype dtype = kind == Kind::output ? output_dtypes[index] : inputs[index].dtype();
      text += i == 0 ? "(\n    " : ",\n    ";
      append_type(text, kind, dtype, of_kernel);
      append(text, ' ', parameter_names_[i]);
    }
    text += ") {\n";
  };

  text += "#line 1 \"generated\"\n";
  for (size_t i = 0; i < kIncludes.size(); ++i) {
    if (((includes >> i) & 1U) != 0) append(text, "#include <", kIncludes[i].file, ">\n");
  }
  if (!header_.empty()) append_users_text(text, "header", header_);

  // The body is a function of its own, since a template cannot have an unmangled symbol.
  append_template_head(text, template_args);
  append(text, "static __device__ __forceinline__ void ", entry_, "_body");
  append_parameters(/*of_kernel=*/false);
  append_users_text(text, "source", source_);
  append(text, "}\n\nextern \"C\" __global__ void ", entry_);
  append_parameters(/*of_kernel=*/true);
  append(text, "  ", entry_, "_body");
  append_template_values(text, template_args);
  for (size_t i = 0; i < parameter_names_.size(); ++i) {
    append(text, i == 0 ? "(" : ", ", parameter_names_[i]);
  }
  text += ");\n}\n";
  return text;
}

}  // namespace mlx_like::fast
