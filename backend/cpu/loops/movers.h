// Loops that move elements without looking at them. Word is an unsigned integer of their size.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/loops/loops.h"

namespace mlx_like::cpu {

template <class Word>
void copy_plane(void* __restrict to, const void* __restrict from, const CopyAxis* inner,
                const CopyAxis* outer) {
  const CopyAxis along = *inner;
  const CopyAxis across = *outer;
  // Inlining gives each call below a loop of its own, with its strides as constants.
  const auto copy = [&](int64_t to_stride, int64_t from_stride) {
    for (int64_t line = 0; line < across.extent; ++line) {
      Word* const target = static_cast<Word*>(to) + line * across.to_stride;
      const Word* const source = static_cast<const Word*>(from) + line * across.from_stride;
      for (int64_t i = 0; i < along.extent; ++i) target[i * to_stride] = source[i * from_stride];
    }
  };
  if (along.to_stride == 1 && along.from_stride == 1) {
    copy(1, 1);
  } else if (along.to_stride == 1 && along.from_stride == 0) {
    copy(1, 0);
  } else if (along.to_stride == 1 && along.from_stride == -1) {
    copy(1, -1);
  } else {
    copy(along.to_stride, along.from_stride);
  }
}

template <class Word>
void select(void* __restrict out, const void* __restrict condition, const void* __restrict a,
            const void* __restrict b, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Word if_true = static_cast<const Word*>(a)[i];
    const Word if_false = static_cast<const Word*>(b)[i];
    static_cast<Word*>(out)[i] =
        static_cast<const uint8_t*>(condition)[i] != 0 ? if_true : if_false;
  }
}

template <class Word>
void gather(void* __restrict out, const void* __restrict source, const void* __restrict positions,
            const void* __restrict offsets, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const int64_t at =
        static_cast<const int64_t*>(positions)[i] + static_cast<const int64_t*>(offsets)[i];
    static_cast<Word*>(out)[i] = static_cast<const Word*>(source)[at];
  }
}

}  // namespace mlx_like::cpu
