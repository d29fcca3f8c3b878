#include "mlx_like/ops/kernels/tokens.h"

#include <algorithm>

namespace mlx_like::fast {
namespace {

using Kind = Token::Kind;

// Each of these measures what `rest` begins with.

size_t word_length(std::string_view rest) {
  return std::find_if_not(rest.begin(), rest.end(), is_word_character) - rest.begin();
}

size_t number_length(std::string_view rest) {
  size_t end = 1;
  for (; end < rest.size(); ++end) {
    const char c = rest[end];
    const bool follows_exponent = std::string_view("eEpP").find(rest[end - 1]) != rest.npos;
    const bool is_sign = (c == '+' || c == '-') && follows_exponent;
    if (!is_word_character(c) && c != '.' && c != '\'' && !is_sign) break;
  }
  return end;
}

/// One that is not closed ends with its line.
size_t quoted_length(std::string_view rest) {
  for (size_t end = 1; end < rest.size(); end += rest[end] == '\\' ? 2 : 1) {
    if (rest[end] == '\n') return end;
    if (rest[end] == rest[0]) return end + 1;
  }
  return rest.size();
}

/// A space, a comment or a line's continuation, but not a line's end.
size_t blank_length(std::string_view rest) {
  if (rest.starts_with("//")) return std::min(rest.find('\n'), rest.size());
  if (rest.starts_with("/*")) return std::min(rest.find("*/", 2), rest.size() - 2) + 2;
  if (rest.starts_with("\\\n")) return 2;
  if (rest.starts_with("\\\r\n")) return 3;
  return std::string_view(" \t\r\f\v").find(rest[0]) == rest.npos ? 0 : 1;
}

Token first_token(std::string_view rest) {
  const auto take = [&](Kind kind, size_t size) { return Token{kind, rest.substr(0, size), {}}; };
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    return take(Kind::number, number_length(rest));
  }
  if (is_word_character(rest[0])) return take(Kind::word, word_length(rest));
  if (rest[0] == '"' || rest[0] == '\'') return take(Kind::quoted, quoted_length(rest));
  return take(Kind::symbol, rest.starts_with("::") ? 2 : 1);
}

}  // namespace

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::vector<Token> tokens_of(std::string_view text) {
  std::vector<Token> tokens;
  std::string_view directive;
  while (!text.empty()) {
    size_t length = blank_length(text);
    if (text[0] == '\n') {
      directive = {};
      length = 1;
    } else if (length == 0) {
      Token token = first_token(text);
      if (directive == "#") {
        tokens.back().directive = directive = token.text;
      } else if (directive.empty() && token.text == "#") {
        directive = token.text;
      }
      token.directive = directive;
      length = token.text.size();
      tokens.push_back(token);
    }
    text.remove_prefix(length);
  }
  tokens.push_back({Kind::end, text, {}});
  return tokens;
}

}  // namespace mlx_like::fast
