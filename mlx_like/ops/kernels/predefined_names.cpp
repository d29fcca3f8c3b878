#include "mlx_like/ops/kernels/predefined_names.h"

#include <algorithm>
#include <array>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/tokens.h"

namespace mlx_like::fast {
namespace {

struct Predefined {
  std::string_view name;
  /// If it is empty, the name is one of backend/cuda/kernels/common/custom_names.cuh.
  std::string_view declaration = {};
};

constexpr std::array<Predefined, 12> kPredefined = {{
    {"WARP_SIZE", "constexpr int WARP_SIZE = 32;"},
    {"MAX_NDIM", "constexpr int MAX_NDIM = 32;"},
    {"inf", "constexpr float inf = INFINITY;"},
    {"cg", "namespace cg = cooperative_groups;"},
    {"complex_t", "template <class T> using complex_t = ::cuda::std::complex<T>;"},
    {"complex64_t", "using complex64_t = ::cuda::std::complex<float>;"},
    {"Shape", "using ::mlx_like::Shape;"},
    {"Strides", "using ::mlx_like::Strides;"},
    {"Limits"},
    {"AlignedVector"},
    {"load_vector"},
    {"store_vector"},
}};

bool is_one_of(const Token& token, std::initializer_list<std::string_view> texts) {
  return std::ranges::find(texts, token.text) != texts.end();
}

/// Whether some unqualified `name` passes `test`, which gets the tokens before and after it.
template <class Test>
bool occurs(const std::vector<Token>& tokens, std::string_view name, const Test& test) {
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const Token& before = i == 0 ? tokens.back() : tokens[i - 1];
    if (tokens[i].text != name || is_one_of(before, {".", "::"})) continue;
    if (test(before, tokens[i + 1])) return true;
  }
  return false;
}

/// A name is declared where it follows a type or a keyword such as `struct`, or gets a value.
bool is_declaration(const Token& before, const Token& after) {
  if (after.text == "=") return !is_one_of(before, {"(", "%", "/", "*", "&", "-", "+"});
  return before.kind == Token::Kind::word && before.directive.empty() &&
         !is_one_of(before, {"return", "const", "constexpr", "else", "case", "inline", "static",
                             "__device__", "__forceinline__", "__shared__"});
}

/// `auto* load_vector(` and `vector<T> load_vector(`, outside all braces, or `using own::Shape;`.
bool declares_otherwise(const std::vector<Token>& tokens, std::string_view name) {
  int depth = 0;
  for (size_t i = 1; i + 1 < tokens.size(); ++i) {
    depth += static_cast<int>(is_one_of(tokens[i], {"{", "("}));
    depth -= static_cast<int>(is_one_of(tokens[i], {"}", ")"}));
    if (tokens[i].text != name) continue;
    if (tokens[i - 1].text == "define") return true;
    if (depth != 0 || !tokens[i].directive.empty()) continue;
    if (tokens[i + 1].text == "(") return true;
    if (tokens[i + 1].text == ";" && tokens[i - 1].text == "::") return true;
  }
  return false;
}

}  // namespace

std::string predefined_names(std::string_view source, std::string_view header) {
  const std::vector<Token> in_source = tokens_of(source);
  const std::vector<Token> in_header = tokens_of(header);
  // A file of the user's own may declare anything.
  const auto is_own_file = [](const Token& token) {
    return token.directive == "include" && token.kind == Token::Kind::quoted &&
           !token.text.starts_with("\"cuda");
  };
  if (std::ranges::any_of(in_header, is_own_file)) return {};

  std::string text;
  for (const auto& [name, declaration] : kPredefined) {
    // Other libraries have templates by the names of our two tables.
    const bool is_table = name == "Shape" || name == "Strides";
    const auto is_use = [&](const Token&, const Token& after) {
      return !is_table || after.text != "<";
    };
    if (!occurs(in_source, name, is_use) && !occurs(in_header, name, is_use)) continue;
    if (occurs(in_header, name, is_declaration) || declares_otherwise(in_header, name)) continue;
    if (declaration.empty()) {
      text += concat("#include \"backend/cuda/kernels/common/custom_names.cuh\"\n",
                     "using ::mlx_like::predefined::", name, ";\n");
    } else {
      text += concat(declaration, '\n');
    }
  }
  return text;
}

}  // namespace mlx_like::fast
