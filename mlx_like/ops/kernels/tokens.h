// Splits a user's kernel into the tokens of C++.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace mlx_like::fast {

struct Token {
  enum class Kind : uint8_t { word, number, quoted, symbol, end };

  Kind kind;
  /// A part of the text. A symbol is one character, or "::".
  std::string_view text;
  /// The name of the preprocessor's directive that it is in, such as "pragma", or else empty.
  std::string_view directive;
};

bool is_digit(char c);
bool is_word_character(char c);

/// Leaves out comments. Any text has tokens, and the last one is an empty `end`.
std::vector<Token> tokens_of(std::string_view text);

}  // namespace mlx_like::fast
