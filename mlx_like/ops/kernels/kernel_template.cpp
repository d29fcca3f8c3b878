#include "mlx_like/ops/kernels/kernel_template.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/tokens.h"

namespace mlx_like::fast {
namespace {

bool mentions(std::string_view text, std::string_view word) {
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const size_t end = at + word.size();
    const bool starts = at == 0 || !is_word_character(text[at - 1]);
    if (starts && (end == text.size() || !is_word_character(text[end]))) return true;
  }
  return false;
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

KernelTemplate::KernelTemplate(CustomKernel::Language language, const std::string& name,
                               std::vector<std::string> input_names,
                               std::vector<std::string> output_names, std::string_view source,
                               std::string_view header)
    : input_names_(std::move(input_names)), output_names_(std::move(output_names)) {
  static std::atomic<uint64_t> definitions = 0;
  blank_.definition = ++definitions;
  blank_.language = language;
  blank_.name = name;
  blank_.entry = "custom_kernel_" + name;
  check_identifier(op(), "The kernel's name", blank_.name);
  if (output_names_.empty())
    fail(op(), "`", blank_.name, "` has no output names. It needs at least one.");
  if (source.find('\0') != std::string::npos || header.find('\0') != std::string::npos) {
    fail(op(), "The source or header of `", blank_.name,
         "` holds a null character. Write it as \\0.");
  }

  for (size_t i = 0; i < input_names_.size(); ++i) {
    check_identifier(op(), "The input name", input_names_[i]);
    add_parameter(Kind::input, i, input_names_[i]);
  }
  for (size_t i = 0; i < output_names_.size(); ++i) {
    check_identifier(op(), "The output name", output_names_[i]);
    add_parameter(Kind::output, i, output_names_[i]);
  }
  constexpr std::array<std::pair<Kind, const char*>, 3> kSuffixes = {
      {{Kind::shape, "_shape"}, {Kind::strides, "_strides"}, {Kind::ndim, "_ndim"}}};
  for (size_t i = 0; i < input_names_.size(); ++i) {
    for (const auto& [kind, suffix] : kSuffixes) {
      const std::string word = input_names_[i] + suffix;
      if (mentions(source, word) && !has_parameter(word)) add_parameter(kind, i, word);
    }
  }
}

void KernelTemplate::add_parameter(Kind kind, size_t index, std::string name) {
  if (has_parameter(name)) {
    fail(op(), "`", blank_.name, "` has two inputs or outputs named '", name, "'. Rename one.");
  }
  blank_.parameters.push_back({kind, static_cast<uint32_t>(index)});
  parameter_names_.push_back(std::move(name));
}

bool KernelTemplate::has_parameter(std::string_view name) const {
  return std::ranges::find(parameter_names_, name) != parameter_names_.end();
}

void KernelTemplate::check_arguments(const KernelArguments& arguments) const {
  const std::span<const array> inputs = arguments.inputs;
  const std::span<const Dtype> output_dtypes = arguments.output_dtypes;
  const TemplateArgs& template_args = arguments.template_args;
  if (inputs.size() != input_names_.size()) {
    fail(op(), "`", blank_.name,
         "` needs as many inputs as it has input names: ", input_names_.size(), ", not ",
         inputs.size(), ".");
  }
  if (output_dtypes.size() != output_names_.size()) {
    fail(op(), "`", blank_.name,
         "` needs as many output shapes and dtypes as it has output names: ", output_names_.size(),
         ", not ", output_dtypes.size(), ".");
  }
  for (auto arg = template_args.begin(); arg != template_args.end(); ++arg) {
    check_identifier(op(), "The template name", arg->first);
    const auto is_same = [&](const auto& other) { return other.first == arg->first; };
    if (has_parameter(arg->first) || std::any_of(template_args.begin(), arg, is_same)) {
      fail(op(), "The template name '", arg->first, "' is already in use in `", blank_.name,
           "`. Rename one.");
    }
  }
  for (const auto [kind, index] : blank_.parameters) {
    if (kind != Kind::shape) continue;
    for (const int64_t extent : inputs[index].shape()) {
      if (extent <= std::numeric_limits<int32_t>::max()) continue;
      fail(op(), input_names_[index], "_shape holds ints, and cannot hold ", inputs[index].shape(),
           ". Split the long axis with a reshape.");
    }
  }
}

CustomKernel KernelTemplate::instantiate(const KernelArguments& arguments) const {
  CustomKernel kernel = blank_;
  set_launch(kernel, arguments);
  check_arguments(arguments);
  kernel.code = std::make_shared<std::string>("#line 1 \"generated\"\n" + source_for(arguments));
  return kernel;
}

std::string KernelTemplate::template_head(const TemplateArgs& args) {
  constexpr std::array<const char*, 3> kDeclarations = {"int ", "bool ", "typename "};
  std::string text;
  for (const auto& [name, value] : args) {
    text += text.empty() ? "template <" : ", ";
    text += kDeclarations[value.index()] + name;
  }
  return args.empty() ? text : text + ">\n";
}

std::string KernelTemplate::template_values(const TemplateArgs& args) const {
  std::string text;
  for (const auto& [name, value] : args) {
    text += text.empty() ? "< " : ", ";
    if (const Dtype* dtype = std::get_if<Dtype>(&value)) {
      text += type_name(*dtype);
    } else if (const bool* flag = std::get_if<bool>(&value)) {
      text += *flag ? "true" : "false";
    } else {
      text += std::to_string(std::get<int>(value));
    }
  }
  return args.empty() ? text : text + " >";
}

std::string KernelTemplate::users_text(std::string_view label, std::string_view part) {
  // The blank line ends a trailing backslash.
  return concat("#line 1 \"", label, "\"\n", part, "\n\n#line 1 \"generated\"\n");
}

}  // namespace mlx_like::fast
