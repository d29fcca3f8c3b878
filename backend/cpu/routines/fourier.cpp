// KISS FFT in double precision, one axis after another, and Bluestein's method over it for the
// lengths that have a large prime factor.
#include "mlx_like/runtime/routines/fourier.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <kissfft.hh>
#include <list>
#include <numbers>
#include <optional>
#include <vector>

#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

using Wide = std::complex<double>;
using Narrow = std::complex<float>;

constexpr Wide kI{0, 1};

/// The fewest points that repay a thread.
constexpr int64_t kTaskPoints = 1 << 13;
/// Each thread keeps the tables of a few short lengths.
constexpr size_t kKeptTransforms = 6;
constexpr int64_t kMaxKeptLength = 1 << 16;

/// KISS FFT takes time in proportion to each prime factor.
bool has_only_small_factors(int64_t length) {
  for (const int factor : {2, 3, 5, 7, 11, 13, 17, 19, 23}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

/// The forward transform of one length, for one thread.
class Transform {
 public:
  explicit Transform(int64_t length)
      : length_(length),
        in_(has_only_small_factors(length) ? length : std::bit_ceil<uint64_t>(2 * length - 1)),
        out_(in_.size()),
        kiss_(in_.size(), /*inverse=*/false) {
    if (std::ssize(in_) > length) prepare_convolution();
  }

  int64_t length() const { return length_; }
  Wide* signal() { return in_.data(); }

  /// The spectrum of what was written to `signal`.
  const Wide* run() {
    if (chirp_.empty()) {
      kiss_.transform(in_.data(), out_.data());
      return out_.data();
    }
    for (int64_t i = 0; i < length_; ++i) in_[i] *= chirp_[i];
    std::fill(in_.begin() + length_, in_.end(), 0);
    kiss_.transform(in_.data(), out_.data());
    for (size_t i = 0; i < in_.size(); ++i) in_[i] = std::conj(out_[i] * filter_[i]);
    kiss_.transform(in_.data(), out_.data());
    for (int64_t i = 0; i < length_; ++i) out_[i] = std::conj(out_[i]) * chirp_[i];
    return out_.data();
  }

  /// exp(−πik / length) for k up to the length, which join two such transforms into a longer one.
  const Wide* half_turns() {
    for (int64_t k = std::ssize(half_turns_); k <= length_; ++k) {
      const double turns = static_cast<double>(k) / static_cast<double>(length_);
      half_turns_.push_back(std::polar(1.0, -std::numbers::pi * turns));
    }
    return half_turns_.data();
  }

 private:
  /// As 2jk = j² + k² − (k − j)², a transform is a convolution with a chirp, between two products.
  void prepare_convolution() {
    const size_t size = in_.size();
    for (int64_t i = 0, square = 0; i < length_; ++i) {
      const double turns = static_cast<double>(square) / static_cast<double>(length_);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * turns));
      in_[i] = in_[(size - i) % size] = std::conj(chirp_.back()) / static_cast<double>(size);
      square = (square + 2 * i + 1) % (2 * length_);
    }
    filter_.resize(size);
    kiss_.transform(in_.data(), filter_.data());
  }

  int64_t length_;
  std::vector<Wide> in_, out_, chirp_, filter_, half_turns_;
  kissfft<double> kiss_;
};

Transform& kept_transform(int64_t length) {
  thread_local std::list<Transform> kept;
  const auto found = std::ranges::find(kept, length, &Transform::length);
  if (found != kept.end()) {
    kept.splice(kept.begin(), kept, found);
  } else {
    kept.emplace_front(length);
    if (kept.size() > kKeptTransforms) kept.pop_back();
  }
  return kept.front();
}

/// Calls `visit(transform, line)` for each line.
template <class Visit>
void for_each_line(int64_t lines, int64_t length, const Visit& visit) {
  const bool is_kept = length <= kMaxKeptLength;
  const int64_t grain = is_kept ? ceil_div(kTaskPoints, length) : ceil_div(lines, thread_count());
  parallel_for(lines, grain, [&](int64_t first, int64_t last) {
    std::optional<Transform> own;
    Transform& transform = is_kept ? kept_transform(length) : own.emplace(length);
    for (int64_t line = first; line < last; ++line) visit(transform, line);
  });
}

/// `from` may be `to`. The inverse is the forward transform between two conjugations.
void transform_axis(const Narrow* from, Narrow* to, const Shape& shape, size_t axis, bool inverse) {
  const int64_t length = shape[axis];
  const int64_t step = element_count(Shape(shape.begin() + axis + 1, shape.end()));
  const double sign = inverse ? -1 : 1;
  for_each_line(element_count(shape) / length, length, [&](Transform& transform, int64_t line) {
    const int64_t start = line / step * length * step + line % step;
    Wide* const signal = transform.signal();
    for (int64_t i = 0; i < length; ++i) {
      const Narrow value = from[start + i * step];
      signal[i] = {value.real(), sign * value.imag()};
    }
    const Wide* const spectrum = transform.run();
    for (int64_t i = 0; i < length; ++i) {
      to[start + i * step] = Narrow(Wide(spectrum[i].real(), sign * spectrum[i].imag()));
    }
  });
}

// A real signal of even length is transformed as a complex one of half the length, whose parts are
// the even and the odd samples.

void transform_even_row(Transform& transform, const float* from, Narrow* to) {
  const int64_t half = transform.length();
  for (int64_t i = 0; i < half; ++i) transform.signal()[i] = {from[2 * i], from[2 * i + 1]};
  const Wide* const both = transform.run();
  const Wide* const turns = transform.half_turns();
  to[0] = static_cast<float>(both[0].real() + both[0].imag());
  to[half] = static_cast<float>(both[0].real() - both[0].imag());
  for (int64_t k = 1; k < half; ++k) {
    const Wide mirror = std::conj(both[half - k]);
    to[k] = Narrow((both[k] + mirror - kI * turns[k] * (both[k] - mirror)) / 2.0);
  }
}

void restore_even_row(Transform& transform, const Narrow* from, float* to) {
  const int64_t half = transform.length();
  const Wide* const turns = transform.half_turns();
  for (int64_t k = 0; k < half; ++k) {
    const Wide bin = k == 0 ? from[0].real() : std::conj(from[k]);
    const Wide mirror = k == 0 ? from[half].real() : from[half - k];
    transform.signal()[k] = bin + mirror - kI * turns[k] * (bin - mirror);
  }
  const Wide* const conjugates = transform.run();
  for (int64_t i = 0; i < half; ++i) {
    to[2 * i] = static_cast<float>(conjugates[i].real());
    to[2 * i + 1] = static_cast<float>(-conjugates[i].imag());
  }
}

void transform_odd_row(Transform& transform, const float* from, Narrow* to) {
  std::copy_n(from, transform.length(), transform.signal());
  const Wide* const spectrum = transform.run();
  to[0] = static_cast<float>(spectrum[0].real());
  for (int64_t k = 1; 2 * k < transform.length(); ++k) to[k] = Narrow(spectrum[k]);
}

void restore_odd_row(Transform& transform, const Narrow* from, float* to) {
  const int64_t length = transform.length();
  Wide* const conjugates = transform.signal();
  conjugates[0] = from[0].real();
  for (int64_t k = 1; 2 * k < length; ++k) {
    conjugates[k] = std::conj(from[k]);
    conjugates[length - k] = from[k];
  }
  const Wide* const signal = transform.run();
  for (int64_t i = 0; i < length; ++i) to[i] = static_cast<float>(signal[i].real());
}

void transform_real_rows(const float* from, Narrow* to, int64_t rows, int64_t length) {
  const bool is_even = length % 2 == 0;
  for_each_line(rows, is_even ? length / 2 : length, [&](Transform& transform, int64_t row) {
    (is_even ? transform_even_row : transform_odd_row)(transform, from + row * length,
                                                       to + row * (length / 2 + 1));
  });
}

void restore_real_rows(const Narrow* from, float* to, int64_t rows, int64_t length) {
  const bool is_even = length % 2 == 0;
  for_each_line(rows, is_even ? length / 2 : length, [&](Transform& transform, int64_t row) {
    (is_even ? restore_even_row : restore_odd_row)(transform, from + row * (length / 2 + 1),
                                                   to + row * length);
  });
}

}  // namespace

void run_fourier(const RoutineRun& run) {
  const auto options = run.options<FourierOptions>();
  const Tensor& input = run.inputs[0];
  const Tensor& output = run.outputs[0];
  const Shape& signal = options.signal(run).shape;
  const int64_t rows = element_count(signal) / signal.back();
  const Shape& spectrum = options.inverse ? input.shape : output.shape;
  const auto* from = reinterpret_cast<const Narrow*>(input.data);
  auto* to = reinterpret_cast<Narrow*>(output.data);

  std::vector<Narrow> between;
  if (options.real && !options.inverse) {
    transform_real_rows(reinterpret_cast<const float*>(input.data), to, rows, signal.back());
    from = to;
  } else if (options.real && options.rank > 1) {
    between.resize(element_count(spectrum));
    to = between.data();
  }
  const size_t end = spectrum.size() - (options.real ? 1 : 0);
  for (size_t axis = spectrum.size() - options.rank; axis < end; ++axis) {
    transform_axis(from, to, spectrum, axis, options.inverse);
    from = to;
  }
  if (options.real && options.inverse) {
    restore_real_rows(from, reinterpret_cast<float*>(output.data), rows, signal.back());
  }
}

}  // namespace mlx_like::cpu
