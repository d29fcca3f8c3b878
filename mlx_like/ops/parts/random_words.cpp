#include "mlx_like/ops/parts/random_words.h"

#include <array>
#include <random>

#include "mlx_like/base/scalar_functions.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/logic.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/views.h"

namespace mlx_like::random {
namespace {

using nodes::input;
using nodes::literal;

using Key = std::array<uint32_t, 2>;

Key key_of(uint64_t seed) {
  return {static_cast<uint32_t>(seed >> 32), static_cast<uint32_t>(seed)};
}

array to_array(const Key& key) { return {key[0], key[1]}; }

Key& thread_state() {
  thread_local Key state = [] {
    std::random_device entropy;
    return Key{entropy(), entropy()};
  }();
  return state;
}

thread_local KeyLog* innermost_log = nullptr;

Key& exposed_state() {
  if (innermost_log != nullptr) innermost_log->has_only_draws = false;
  return thread_state();
}

uint64_t packed(uint64_t word0, uint64_t word1) { return (word0 & UINT32_MAX) | word1 << 32; }

/// `split` on the host, so that implicit draws depend neither on each other nor on any device.
uint64_t next_key() {
  Key& state = thread_state();
  const uint64_t first = scalar::threefry(packed(state[0], state[1]), packed(0, 2));
  const uint64_t second = scalar::threefry(packed(state[0], state[1]), packed(1, 3));
  state = {static_cast<uint32_t>(first), static_cast<uint32_t>(second)};
  return packed(first >> 32, second >> 32);
}

/// The sum, unlike a bitwise or, keeps counters distinct when `low` passes 32 bits.
array word_pair(const array& low, const array& high, Stream s) {
  return add(low, left_shift(high, literal(32, uint64), s), s);
}

array packed(const array& key, const Shape& shape, Stream s) {
  // Packing for each element costs less than a kernel of its own.
  const auto word = [&](int64_t i) { return broadcast_to(take(key, i, s), shape, s); };
  return word_pair(word(0), word(1), s);
}

array encrypt(const Node& call, const array& counter) {
  return nodes::apply("bits", Op::threefry, uint64, input(call, 3), counter, call.stream);
}

NodeRef bits_body(const Node& call) { return words(call).node(); }

constexpr Primitive kBits{"bits", Primitive::Kind::call, bits_body};

array drawn_words(std::string_view op, const Shape& shape, const OptionalKey& key,
                  StreamOrDevice s) {
  const Stream stream = to_stream(s);
  return array(make_node(kBits, shape, uint32, stream, word_inputs(op, shape, key, stream)));
}

}  // namespace

NodeRef implicit_key() {
  NodeRef key = literal(next_key(), uint64).node();
  if (innermost_log != nullptr) innermost_log->keys.push_back(key);
  return key;
}

KeyLog::KeyLog() : outer_(std::exchange(innermost_log, this)) {}

KeyLog::~KeyLog() {
  innermost_log = outer_;
  if (outer_ == nullptr) return;
  outer_->keys.append(keys.begin(), keys.end());
  outer_->has_only_draws &= has_only_draws;
}

Inputs word_inputs(std::string_view op, const Shape& shape, const OptionalKey& key, Stream s) {
  check_shape(op, shape);
  if (key && (key->dtype() != uint32 || key->shape() != Shape{2})) {
    fail(op, "A key is uint32 of shape (2,), but this is ", key->dtype(), " of shape ",
         key->shape(), ".");
  }
  const int64_t count = element_count(shape);
  const array positions = reshape(nodes::iota(count, uint64, s), shape, s);
  return nodes::inputs_of(positions, literal((count + 1) / 2, uint64), literal(count / 2, uint64),
                          key ? packed(*key, shape, s) : array(implicit_key()));
}

// The counter (i, i + half) gives the words at those two positions, and an odd middle one pairs
// with 0. Each element computes its own pair, so that a draw is elementwise and fuses.
array words(const Node& call) {
  const Stream s = call.stream;
  const array position = input(call, 0);
  const array half = input(call, 1);
  const array full_pairs = input(call, 2);
  const array zero = literal(0, uint64);
  const array is_first = less(position, half, s);
  const array first = where(is_first, position, subtract(position, half, s), s);
  const array second = where(less(first, full_pairs, s), add(first, half, s), zero, s);
  const array pair = encrypt(call, word_pair(first, second, s));
  return astype(right_shift(pair, where(is_first, zero, literal(32, uint64), s), s), uint32, s);
}

array long_words(const Node& call) {
  return encrypt(call, bitwise_invert(input(call, 0), call.stream));
}

array key(uint64_t seed) { return to_array(key_of(seed)); }

void seed(uint64_t seed) { exposed_state() = key_of(seed); }

array state() { return to_array(exposed_state()); }

std::pair<array, array> split(const array& key, StreamOrDevice s) {
  const array keys = split(key, 2, s);
  return {take(keys, 0, 0, s), take(keys, 1, 0, s)};
}

array split(const array& key, int64_t num, StreamOrDevice s) {
  return drawn_words("split", {num, 2}, key, s);
}

array bits(const Shape& shape, int width, const OptionalKey& key, StreamOrDevice s) {
  if (width == 4) return drawn_words("bits", shape, key, s);
  if (width != 1 && width != 2)
    fail("bits", "The width is ", width, " bytes, but must be 1, 2 or 4.");
  check_shape("bits", shape);
  const int64_t count = element_count(shape);
  const array parts =
      view(drawn_words("bits", {(count * width + 3) / 4}, key, s), width == 1 ? uint8 : uint16, s);
  return reshape(nodes::slice_axis(parts, 0, 0, count, s), shape, s);
}

}  // namespace mlx_like::random
