// Keys, the implicit state, and the random words from which every distribution is made.
#pragma once

#include <string_view>

#include "mlx_like/ops/random.h"

namespace mlx_like::random {

/// The first inputs of a draw's call node, from which its body makes one word for each element of
/// `shape`: the positions, half their count rounded up and down, and the key as a uint64. Without a
/// key, this advances the calling thread's state.
Inputs word_inputs(std::string_view op, const Shape& shape, const OptionalKey& key, Stream s);
inline constexpr size_t kWordInputCount = 4;

/// Advances the calling thread's state, and gives the key of one draw as a literal.
NodeRef implicit_key();

/// Lists what the calling thread does with its state, so that a recorded function can draw anew.
/// The logs of one thread nest.
class KeyLog {
 public:
  KeyLog();
  ~KeyLog();
  KeyLog(const KeyLog&) = delete;
  KeyLog& operator=(const KeyLog&) = delete;

  /// What `implicit_key` has given, in order.
  Inputs keys;
  /// False once the state has been set or read.
  bool has_only_draws = true;

 private:
  KeyLog* outer_;
};

/// In a body: the uint32 words.
array words(const Node& call);

/// In a body: a uint64 for each element, independent of `words`.
array long_words(const Node& call);

}  // namespace mlx_like::random
