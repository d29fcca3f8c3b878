// Random numbers. The same key gives the same draw.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "mlx_like/array/array.h"

namespace mlx_like::random {

/// A uint32 array of shape (2,). Without one, a draw advances the calling thread's own state.
using OptionalKey = std::optional<array>;

/// The key of a seed.
array key(uint64_t seed);

/// Sets the calling thread's state to `key(seed)`. Until then it is seeded unpredictably.
void seed(uint64_t seed);
/// The calling thread's state, as a key.
array state();

/// Independent keys: two, or the rows of an array of shape (num, 2).
std::pair<array, array> split(const array& key, StreamOrDevice s = {});
array split(const array& key, int64_t num, StreamOrDevice s = {});

/// Unsigned integers of `width` random bytes: 1, 2 or 4.
array bits(const Shape& shape, int width = 4, const OptionalKey& key = {}, StreamOrDevice s = {});

// A distribution's parameters broadcast to `shape`.

/// Uniform from `low` up to but without `high`, by default 0 and 1.
array uniform(const array& low, const array& high, const Shape& shape, Dtype dtype = float32,
              const OptionalKey& key = {}, StreamOrDevice s = {});
template <Element Low, Element High>
array uniform(Low low, High high, const Shape& shape, Dtype dtype = float32,
              const OptionalKey& key = {}, StreamOrDevice s = {}) {
  return uniform(array(low, dtype), array(high, dtype), shape, dtype, key, s);
}
array uniform(const Shape& shape, Dtype dtype = float32, const OptionalKey& key = {},
              StreamOrDevice s = {});

/// Normal with mean `loc` and standard deviation `scale`, by default 0 and 1.
array normal(const Shape& shape, Dtype dtype, const std::optional<array>& loc,
             const std::optional<array>& scale, const OptionalKey& key = {}, StreamOrDevice s = {});
array normal(const Shape& shape, Dtype dtype, double loc, double scale, const OptionalKey& key = {},
             StreamOrDevice s = {});
array normal(const Shape& shape, Dtype dtype = float32, const OptionalKey& key = {},
             StreamOrDevice s = {});

/// Normal vectors. `shape` broadcasts with the leading axes of the mean and of the covariance.
array multivariate_normal(const array& mean, const array& cov, const Shape& shape = {},
                          Dtype dtype = float32, const OptionalKey& key = {},
                          StreamOrDevice s = {});

/// Integers from `low` up to but without `high`.
array randint(const array& low, const array& high, const Shape& shape, Dtype dtype = int32,
              const OptionalKey& key = {}, StreamOrDevice s = {});
template <Element Low, Element High>
array randint(Low low, High high, const Shape& shape, Dtype dtype = int32,
              const OptionalKey& key = {}, StreamOrDevice s = {}) {
  return randint(array(low), array(high), shape, dtype, key, s);
}

/// True with probability `p`.
array bernoulli(const array& p, const Shape& shape, const OptionalKey& key = {},
                StreamOrDevice s = {});
array bernoulli(const array& p, const OptionalKey& key = {}, StreamOrDevice s = {});

/// The standard normal distribution, restricted to lie between the bounds.
array truncated_normal(const array& lower, const array& upper, const Shape& shape,
                       Dtype dtype = float32, const OptionalKey& key = {}, StreamOrDevice s = {});
array truncated_normal(const array& lower, const array& upper, Dtype dtype = float32,
                       const OptionalKey& key = {}, StreamOrDevice s = {});

/// The standard Gumbel distribution: −log(−log u) for a uniform u.
array gumbel(const Shape& shape, Dtype dtype = float32, const OptionalKey& key = {},
             StreamOrDevice s = {});

/// The density exp(−|x − loc| / scale) / (2 scale).
array laplace(const Shape& shape, Dtype dtype = float32, double loc = 0, double scale = 1,
              const OptionalKey& key = {}, StreamOrDevice s = {});

/// Positions along `axis`, as uint32, drawn with the probabilities softmax(logits). The result has
/// `shape`, or else the other axes of `logits`, followed by `num_samples` if that is given.
array categorical(const array& logits, int axis, const Shape& shape, const OptionalKey& key = {},
                  StreamOrDevice s = {});
array categorical(const array& logits, int axis, int64_t num_samples, const OptionalKey& key = {},
                  StreamOrDevice s = {});
array categorical(const array& logits, int axis = -1, const OptionalKey& key = {},
                  StreamOrDevice s = {});

/// 0 … count − 1, as uint32, in a random order.
array permutation(int64_t count, const OptionalKey& key = {}, StreamOrDevice s = {});
/// `a` with one axis in a random order.
array permutation(const array& a, int axis = 0, const OptionalKey& key = {}, StreamOrDevice s = {});

}  // namespace mlx_like::random
