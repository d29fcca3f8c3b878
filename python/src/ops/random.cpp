#include "mlx_like/ops/random.h"
#include "python/src/array/operands.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"

namespace mlx_like::python {
namespace {

using Key = random::OptionalKey;
using OptionalDtype = std::optional<Dtype>;
using OptionalShape = std::optional<Shape>;

/// Stands for the state of whichever thread looks at it.
struct State {};

nb::object call_for_key(const char* name, int64_t index, const nb::object& key) {
  if (index != 0 && index != -1) {
    fail<IndexError>("state", "There is one key, and no key ", index, ".");
  }
  const nb::object function = nb::module_::import_("mlx_like._random_state").attr(name);
  return call_python(function, nb::make_tuple(key));
}

array draw_normal(const Shape& shape, OptionalDtype given, Argument loc, Argument scale,
                  const Key& key, StreamOrDevice s) {
  const Dtype dtype = given.value_or(float32);
  const auto parameter = [dtype](Argument value) -> std::optional<array> {
    if (value.is_none()) return std::nullopt;
    return operand_beside(value, floating_of(dtype));
  };
  return random::normal(shape, dtype, parameter(loc), parameter(scale), key, s);
}

/// Keeps every digit of a Python float until the op rounds it to the result's dtype.
array bound_for(Argument bound, Dtype dtype) {
  return operand_beside(bound, dtype == float64 ? float64 : float32);
}

array draw_categories(const array& logits, int axis, const OptionalShape& shape,
                      std::optional<int64_t> count, const Key& key, StreamOrDevice s) {
  if (shape && count) fail("categorical", "Give `shape` or `num_samples`, not both.");
  if (shape) return random::categorical(logits, axis, *shape, key, s);
  if (count) return random::categorical(logits, axis, *count, key, s);
  return random::categorical(logits, axis, key, s);
}

}  // namespace

void bind_random(nb::module_& core) {
  nb::module_ m = core.def_submodule(
      "random", "Random numbers. A draw without a key advances the calling thread's own state.");

  const nb::class_<State> state(m, "State", "A sequence of one key: the calling thread's state.");
  def(state, "__len__(self, /)", "One.", [](State* /*self*/) { return 1; });
  def(state, "__getitem__(self, index, /) -> array", "The key. Writing into it sets the state.",
      [](State* /*self*/, int64_t index) {
        return call_for_key("Key", index, wrap(random::state()));
      });
  def(state, "__setitem__(self, index, key: array, /) -> None", "Sets the state.",
      [](State* /*self*/, int64_t index, const array& key) {
        return call_for_key("set_state", index, wrap(key));
      });
  m.attr("state") = State{};

  def(m, "seed(seed)", "Sets the calling thread's state to `key(seed)`.", random::seed);
  def(m, "key(seed)", "The key for a seed: two uint32 words.", random::key);
  def(m, "split(key, num=2, stream=None)", "Independent keys, as the rows of an array.",
      [](const array& key, int64_t count, StreamOrDevice s) {
        return random::split(key, count, s);
      });
  def(m, "uniform(low=0, high=1, shape=(), dtype=float32, key=None, stream=None)",
      "Uniform from `low` up to but without `high`, which broadcast to the shape.",
      [](Argument low, Argument high, const Shape& shape, OptionalDtype given, const Key& key,
         StreamOrDevice s) {
        const Dtype dtype = given.value_or(float32);
        return random::uniform(bound_for(low, dtype), bound_for(high, dtype), shape, dtype, key, s);
      });
  def(m,
      "normal(shape=(), dtype=float32, loc: Operand | None = None, scale: Operand | None = None, "
      "key=None, stream=None)",
      "Normal with mean `loc` and standard deviation `scale`, by default 0 and 1.", draw_normal);
  def(m, "multivariate_normal(mean, cov, shape=(), dtype=float32, key=None, stream=None)",
      "Normal vectors. `shape` broadcasts with the leading axes of the mean and of the covariance.",
      [](const array& mean, const array& cov, const Shape& shape, OptionalDtype dtype,
         const Key& key, StreamOrDevice s) {
        return random::multivariate_normal(mean, cov, shape, dtype.value_or(float32), key, s);
      });
  def(m, "randint(low, high, shape=(), dtype=int32, key=None, stream=None)",
      "Integers from `low` up to but without `high`, which broadcast to the shape.",
      [](const array& low, const array& high, const Shape& shape, OptionalDtype dtype,
         const Key& key, StreamOrDevice s) {
        return random::randint(low, high, shape, dtype.value_or(int32), key, s);
      });
  def(m, "bernoulli(p=0.5, shape=None, key=None, stream=None)",
      "True with probability `p`, whose shape is the default.",
      [](const array& p, const OptionalShape& shape, const Key& key, StreamOrDevice s) {
        return random::bernoulli(p, shape.value_or(p.shape()), key, s);
      });
  def(m, "truncated_normal(lower, upper, shape=None, dtype=float32, key=None, stream=None)",
      "The standard normal distribution, restricted to lie between the bounds.",
      [](Argument lower, Argument upper, const OptionalShape& shape, OptionalDtype given,
         const Key& key, StreamOrDevice s) {
        const Dtype dtype = given.value_or(float32);
        const array low = bound_for(lower, dtype);
        const array high = bound_for(upper, dtype);
        return shape ? random::truncated_normal(low, high, *shape, dtype, key, s)
                     : random::truncated_normal(low, high, dtype, key, s);
      });
  def(m, "gumbel(shape=(), dtype=float32, key=None, stream=None)",
      "The standard Gumbel distribution.",
      [](const Shape& shape, OptionalDtype dtype, const Key& key, StreamOrDevice s) {
        return random::gumbel(shape, dtype.value_or(float32), key, s);
      });
  def(m, "laplace(shape=(), dtype=float32, loc=0.0, scale=1.0, key=None, stream=None)",
      "The Laplace distribution around `loc`.",
      [](const Shape& shape, OptionalDtype dtype, double loc, double scale, const Key& key,
         StreamOrDevice s) {
        return random::laplace(shape, dtype.value_or(float32), loc, scale, key, s);
      });
  def(m, "categorical(logits, axis=-1, shape=None, num_samples=None, key=None, stream=None)",
      "Positions along the axis, as uint32, drawn with the probabilities softmax(logits).\n\n"
      "The result has `shape`, or else the other axes of `logits` followed by `num_samples`.",
      draw_categories);
  def(m, "permutation(x: int | array, axis=0, key=None, stream=None)",
      "An array with one axis in a random order, or for an int the uint32 numbers below it.",
      [](Argument x, int axis, const Key& key, StreamOrDevice s) {
        if (!is_array(x.object) && is_integer_like(x.object)) {
          return random::permutation(x.as<int64_t>(), key, s);
        }
        return random::permutation(x.as<array>(), axis, key, s);
      });
}

}  // namespace mlx_like::python
