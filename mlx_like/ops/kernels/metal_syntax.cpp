#include "mlx_like/ops/kernels/metal_syntax.h"

#include <algorithm>
#include <set>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/tokens.h"

namespace mlx_like::fast {
namespace {

using Kind = Token::Kind;
using Names = std::set<std::string_view>;

bool is_one_of(const Token& token, std::string_view symbols) {
  return token.kind == Kind::symbol && symbols.find(token.text) != std::string_view::npos;
}

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Adds the words that stand directly in the body of a class, and so may name its members.
void add_members(const std::vector<Token>& tokens, Names& members) {
  std::vector<bool> is_class = {false};
  bool in_class_head = false;
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Token& token = tokens[i];
    if (is_one_of(token, "({")) is_class.push_back(in_class_head && token.text == "{");
    if (is_one_of(token, ")}") && is_class.size() > 1) is_class.pop_back();
    if (token.text == "struct" || token.text == "class" || token.text == "union") {
      in_class_head = i == 0 || !is_one_of(tokens[i - 1], "<,");
    } else if (is_one_of(token, "{;")) {
      in_class_head = false;
    } else if (token.kind == Kind::word && is_class.back() && tokens[i - 1].text != ".") {
      members.insert(token.text);
    }
  }
}

/// "2, 0" for "zx", and nothing for a word that is no swizzle.
std::string swizzle_indices(std::string_view word) {
  if (word.size() < 2 || word.size() > 4) return {};
  for (const std::string_view letters : {"xyzw", "rgba"}) {
    if (word.find_first_not_of(letters) != std::string_view::npos) continue;
    std::string indices;
    for (const char letter : word)
      indices += concat(indices.empty() ? "" : ", ", letters.find(letter));
    return indices;
  }
  return {};
}

/// Metal has no double, so a literal without a suffix is a float.
std::string translate_number(std::string_view number) {
  const bool is_hex = number.starts_with("0x") || number.starts_with("0X");
  if (number.find_first_of(is_hex ? "pP" : ".eE") == std::string_view::npos) {
    return std::string(number);
  }
  const std::string_view digits = number.substr(0, number.find_last_of("0123456789.") + 1);
  const std::string_view suffix = number.substr(digits.size());
  if (suffix == "h" || suffix == "H") return concat("half(", digits, "f)");
  if (suffix == "bf" || suffix == "BF") return concat("bfloat(", digits, "f)");
  return concat(number, suffix.empty() ? "f" : "");
}

/// What follows `#pragma`.
std::string translate_pragma(std::string_view pragma) {
  std::string packed;
  for (const Token& token : tokens_of(pragma)) packed += token.text;
  if (packed == "STDCFP_CONTRACTOFF" || holds(packed, "fpcontract(off)")) {
    return "STDC FP_CONTRACT OFF";
  }
  if (packed == "nounroll" || holds(packed, "unroll(disable)")) return "unroll 1";
  if (holds(packed, "unroll(full)") || holds(packed, "unroll(enable)")) return "unroll";
  constexpr std::string_view kCount = "clangloopunroll_count";
  if (packed.starts_with(kCount)) return "unroll " + packed.substr(kCount.size());
  return std::string(pragma);
}

class Translator {
 public:
  Translator(std::string_view text, Names& members)
      : text_(text), tokens_(tokens_of(text)), members_(members), copied_(text.data()) {
    add_members(tokens_, members);
  }

  std::string translate() && {
    for (size_t i = 0; i + 1 < tokens_.size(); ++i) {
      if (tokens_[i].directive.empty() || tokens_[i].directive == "define") {
        translate_code(i);
      } else {
        i = translate_directive(i);
      }
    }
    result_.append(copied_, text_.data() + text_.size());
    return std::move(result_);
  }

 private:
  struct Bracket {
    char opening;
    /// The question marks in it that still lack their colon.
    int conditionals = 0;
  };

  const Token& at(size_t i) const { return tokens_[std::min(i, tokens_.size() - 1)]; }

  std::string_view span(size_t first, size_t last) const {
    return {at(first).text.begin(), at(last).text.end()};
  }

  /// The parts must come in their order in the text.
  void replace(std::string_view part, std::string_view replacement) {
    result_.append(copied_, part.data() - copied_);
    result_ += replacement;
    copied_ = part.data() + part.size();
  }

  /// Returns the directive's last token.
  size_t translate_directive(size_t hash) {
    size_t last = hash;
    while (at(last + 1).directive.data() == at(hash).directive.data()) ++last;
    const std::string_view line = span(hash, last);
    if (last < hash + 2 || holds(line, "\n")) return last;
    const std::string_view operands = span(hash + 2, last);
    if (at(hash).directive == "pragma") replace(operands, translate_pragma(operands));
    const bool is_standard =
        operands.substr(1).starts_with("metal_") || operands == "<simd/simd.h>";
    if (at(hash).directive == "include" && is_standard) replace(line, "");
    return last;
  }

  void translate_code(size_t i) {
    const Token& token = at(i);
    if (token.kind == Kind::number) {
      replace(token.text, translate_number(token.text));
    } else if (is_one_of(token, "([{")) {
      brackets_.push_back({token.text[0]});
    } else if (is_one_of(token, ")]}") && brackets_.size() > 1) {
      brackets_.pop_back();
    } else if (token.text == "?" || (token.text == ":" && brackets_.back().conditionals > 0)) {
      brackets_.back().conditionals += token.text == "?" ? 1 : -1;
      if (needs_widening(i + 1)) replace(token.text, concat(token.text, " _arm ="));
    } else if (token.text == "threadgroup" && declares_variable(i + 1)) {
      replace(token.text, "_threadgroup_variable");
    } else if (token.text == "_Pragma" && at(i + 1).text == "(" && at(i + 2).kind == Kind::quoted) {
      const std::string_view pragma = at(i + 2).text.substr(1, at(i + 2).text.size() - 2);
      replace(pragma, translate_pragma(pragma));
    } else if (token.kind == Kind::word && follows_member_access(i)) {
      const std::string indices = swizzle_indices(token.text);
      if (indices.empty() || members_.contains(token.text)) return;
      const char* access = is_assignment(i + 1) ? "_write" : "_read";
      replace(token.text, concat("template ", access, '<', indices, ">()"));
    }
  }

  /// A lone number stays, since it may be a null pointer.
  bool needs_widening(size_t arm) const {
    const bool is_number = at(arm).kind == Kind::number && is_one_of(at(arm + 1), ":;,)]}");
    if (!is_number) return at(arm).text != ":";
    return translate_number(at(arm).text).ends_with(')');
  }

  /// Whether a type and a name follow, and not a pointer, a reference or a parameter.
  bool declares_variable(size_t i) const {
    if (brackets_.back().opening != '{') return false;
    int words = 0;
    for (int depth = 0; at(i).kind != Kind::end; ++i) {
      const std::string_view before = at(i - 1).text;
      const bool takes_argument =
          before == "decltype" || before == "alignas" || before == "__attribute__";
      if (at(i).text == "<" || (at(i).text == "(" && (depth > 0 || takes_argument))) {
        ++depth;
      } else if (depth > 0) {
        depth -= is_one_of(at(i), ">)") ? 1 : 0;
      } else if (at(i).kind == Kind::word) {
        ++words;
      } else if (at(i).text != "::") {
        break;
      }
    }
    return words >= 2 && is_one_of(at(i), "[;,={");
  }

  bool follows_member_access(size_t i) const {
    return (i >= 1 && at(i - 1).text == ".") || (i >= 2 && span(i - 2, i - 1) == "->");
  }

  bool is_assignment(size_t i) const {
    const std::string_view rest = span(i, i + 2);
    if (rest.starts_with("<<=") || rest.starts_with(">>=")) return true;
    if (rest.starts_with('=')) return !rest.starts_with("==");
    return is_one_of(at(i), "+-*/%&|^") && rest.substr(1).starts_with('=');
  }

  const std::string_view text_;
  const std::vector<Token> tokens_;
  const Names& members_;
  std::vector<Bracket> brackets_ = {{'{'}};
  std::string result_;
  /// The end of what `result_` covers.
  const char* copied_;
};

}  // namespace

MetalText translate_metal(const MetalText& text) {
  Names members;
  std::string header = Translator(text.header, members).translate();
  return {std::move(header), Translator(text.source, members).translate()};
}

}  // namespace mlx_like::fast
