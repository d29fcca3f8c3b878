#include "mlx_like/base/integers.h"
#include "mlx_like/io/functions/builders.h"
#include "mlx_like/ops/fast.h"
#include "mlx_like/ops/fft.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/nodes/convolution_node.h"
#include "mlx_like/ops/nodes/nodes.h"
#include "mlx_like/ops/nodes/projection.h"
#include "mlx_like/ops/nodes/recurrence.h"
#include "mlx_like/ops/parts/codes.h"
#include "mlx_like/ops/parts/factors.h"
#include "mlx_like/ops/scans.h"
#include "mlx_like/ops/sorting.h"
#include "mlx_like/ops/views.h"
#include "mlx_like/runtime/routines/sort.h"
#include "mlx_like/transforms/autodiff.h"

namespace mlx_like::functions {
namespace {

using Arrays = std::vector<array>;

array scanned(const Use& use) {
  using Along = array (*)(const array&, int, bool, bool, StreamOrDevice);
  constexpr Along kByKind[] = {cumsum, cumprod, cummax, cummin, logcumsumexp};
  return kByKind[use.choice<size_t>("kind", kScans)](use[0], use.small("axis"), use.flag("reverse"),
                                                     use.flag("inclusive"), {});
}

array sorted(const Use& use) { return sort(use[0], -1); }
array order(const Use& use) { return argsort(use[0], -1); }

/// A partition has the elements between its nearer end and `kth` in order.
array selected(const Use& use) {
  const auto count = use.option<int64_t>("count");
  const int64_t length = use[0].shape(-1);
  const bool is_last = use.flag("last");
  use.require(count > 0 && count <= length / 2, "a count up to half of a row");
  const bool keeps_others = use.result().shape == use[0].shape();
  if (is_last && !keeps_others && !use.flag("positions")) return topk(use[0], count, -1);
  const int64_t first = is_last ? length - count : 0;
  const int64_t kth = is_last ? first : count - 1;
  const array all =
      use.flag("positions") ? argpartition(use[0], kth, -1) : partition(use[0], kth, -1);
  return keeps_others ? all : nodes::slice_axis(all, all.ndim() - 1, first, first + count, {});
}

template <SortResult kResult>
array places(const Use& use) {
  const Shape& rows = use[0].shape();
  const Shape& values = use[1].shape();
  use.require(!rows.empty() && rows.back() <= UINT32_MAX && values.size() + 1 >= rows.size() &&
                  std::equal(rows.begin(), rows.end() - 1, values.begin()) &&
                  use[0].dtype() == use[1].dtype(),
              "sorted rows, and values of their dtype for each");
  const RoutineUse search{
      Routine::sort, words_of(SortOptions{kResult}), {{use[0]}, {use[1]}}, {{values, uint32}}};
  return search.apply({})[0];
}

array convolved(const Use& use) {
  using Part = Convolution::Part;
  const auto made = use.choice<Part>("made", kConvolutionParts);
  const auto shape_of = [&](Part part) -> const Shape& {
    return part == made ? use.result().shape
                        : use[part == Convolution::input_part(made, 0) ? 0 : 1].shape();
  };
  const Shape& image = shape_of(Part::image);
  const Shape& filter = shape_of(Part::filter);
  const Shape& result = shape_of(Part::result);
  const auto& steps = use.option<Shape>("stride_padding_dilation");
  const size_t rank = image.size();
  use.require(rank >= 3 && rank <= 2 + Convolution::kAxes && filter.size() == rank &&
                  result.size() == rank && steps.size() == 3 * (rank - 2),
              "three arrays of one rank, and three numbers for each axis of positions");
  use.require(is_floating(use[0].dtype()) && use[0].dtype() == use[1].dtype(),
              "one floating dtype");
  use.require(image[0] == result[0] && filter[0] == result.back() && filter.back() > 0 &&
                  image.back() >= filter.back() && image.back() % filter.back() == 0 &&
                  filter[0] % (image.back() / filter.back()) == 0,
              "one batch, and whole groups of channels");
  for (size_t i = 0; i < steps.size(); ++i) {
    use.require(steps[i] >= (i % 3 == 1 ? INT32_MIN : 1) && steps[i] <= INT32_MAX,
                "positive strides and dilations, and no number beyond 32 bits");
  }
  return nodes::convolution(made, use[0], use[1], use.result().shape, {steps.begin(), steps.end()});
}

array transformed(const Use& use) {
  using fft::FFTNorm;
  const int rank = use.small("rank");
  const Shape& result = use.result().shape;
  use.require(rank > 0 && rank <= std::ssize(result), "a rank that its result has");
  const std::vector<int> axes = consecutive(rank, -rank);
  const bool is_real = use.flag("real");
  // These norms leave each direction unscaled.
  if (!use.flag("inverse")) {
    return is_real ? fft::rfftn(use[0], axes, FFTNorm::Backward)
                   : fft::fftn(use[0], axes, FFTNorm::Backward);
  }
  const Shape lengths(result.end() - rank, result.end());
  return is_real ? fft::irfftn(use[0], lengths, axes, FFTNorm::Forward)
                 : fft::ifftn(use[0], axes, FFTNorm::Forward);
}

/// A file has the routine's matrices, which are column-major.
Arrays factorised(const Use& use) {
  using factors::Triangle;
  const FactorisationOptions options{use.choice<Factorisation>("kind", kFactorisations),
                                     use.flag("upper"), use.flag("unit"), use.flag("full")};
  const Dtype dtype = use[0].dtype();
  Arrays matrices;
  for (const array& input : use.inputs) {
    use.require(input.ndim() >= 2 && input.size() > 0 && input.dtype() == dtype &&
                    is_inexact(dtype) && !is_half(dtype) &&
                    input.shape(-1) * input.shape(-2) <= FactorisationExtents::kMaxElements &&
                    factors::batch_shape(input) == factors::batch_shape(use[0]),
                "one batch of matrices, in float32, float64 or complex64");
    matrices.push_back(factors::transposed(input));
  }
  const array& first = matrices.front();
  const array& last = matrices.back();
  const int64_t m = first.shape(-2);
  const int64_t n = first.shape(-1);
  Arrays results;
  if (options.kind == Factorisation::triangular_solve) {
    use.require(matrices.size() == 2 && last.shape(-1) == m && last.shape(-2) == m,
                "a square matrix with a row for each of the other's");
    const Triangle triangle = options.upper
                                  ? (options.unit ? Triangle::unit_upper : Triangle::upper)
                                  : (options.unit ? Triangle::unit_lower : Triangle::lower);
    results = {factors::substitute(last, first, triangle)};
  } else if (options.kind == Factorisation::pseudo_inverse) {
    use.require(matrices.size() == 2 && last.shape(-1) == m && last.shape(-2) == n,
                "a matrix and its pseudo-inverse");
    results = {factors::as_pseudo_inverse(first, last)};
  } else if (options.kind == Factorisation::determinant) {
    use.require(matrices.size() == 2 && m == 1 && n == 1 && last.shape(-1) == last.shape(-2),
                "a square matrix and its determinant");
    results = {factors::as_determinant(first, last)};
  } else {
    const bool takes_any = options.kind == Factorisation::lu || options.kind == Factorisation::qr;
    use.require(takes_any || m == n || (options.kind == Factorisation::svd && m > n),
                "matrices of another shape");
    results = factors::factorise(first, options, /*vectors=*/use.operation.outputs.size() > 2);
  }
  for (array& result : results) {
    if (result.ndim() == first.ndim()) result = factors::transposed(result);
  }
  return results;
}

array by_position(const array& by_head) { return swapaxes(by_head, 1, 2); }

array attention_of(const Use& use, const Arrays& operands) {
  std::optional<array> mask;
  std::optional<array> sinks;
  if (use.flag("mask")) mask = use[3];
  if (use.flag("sinks")) sinks = use[mask ? 4 : 3];
  return by_position(fast::windowed_attention(
      operands[0], operands[1], operands[2], use.option<double>("scale"),
      use.flag("causal") ? "causal" : "", mask, sinks, use.option<int64_t>("window")));
}

array attended(const Use& use) { return attention_of(use, {use[0], use[1], use[2]}); }

/// The last input is the result's cotangent.
Arrays attention_gradients(const Use& use) {
  const Arrays operands{use[0], use[1], use[2]};
  const Function attend = [&](const Arrays& all) { return Arrays{attention_of(use, all)}; };
  Arrays gradients = vjp(attend, operands, {use.inputs.back()}).second;
  for (array& gradient : gradients) gradient = by_position(gradient);
  return gradients;
}

/// The delta rule's op checks the shapes, which are the same for both rules.
Recurrence recurrence_of(const Use& use) {
  fast::gated_delta_update(use[0], use[1], use[2], use[3], use[4], use[5]);
  const Recurrence r = Recurrence::of(use.inputs, use.flag("corrects"));
  const Dtype dtype = r.queries.dtype();
  use.require(dtype != float64 && r.keys.dtype() == dtype && r.values.dtype() == dtype,
              "queries, keys and values of one dtype, which is not float64");
  use.require(
      r.decays.dtype() == float32 && r.rates.dtype() == float32 && r.state.dtype() == float32,
      "decays, rates and a state of float32");
  return r;
}

Arrays recurred(const Use& use) { return recurrence_of(use).apply({}); }

Arrays recurrence_gradients(const Use& use) {
  const Recurrence r = recurrence_of(use);
  const auto is_like = [](const array& a, const array& b) {
    return a.shape() == b.shape() && a.dtype() == b.dtype();
  };
  use.require(r.has_routine(), "operands that are neither empty nor too wide");
  use.require(is_like(use[6], r.values) && is_like(use[7], r.state), "a cotangent for each output");
  return r.gradients(use[6], use[7], {});
}

void add_quantized_parts(const Use& use, Projection& p) {
  p.format = codes::checked_format("projection", use.option<std::string>("mode"),
                                   use.small("group_size"), use.small("bits"));
  p.scales = use[2];
  if (p.format.has_biases()) p.biases = use[3];
  codes::check_quantized("projection", p.weights, *p.scales, p.biases, p.format);
  const Dtype dtype = p.x.dtype();
  use.require(
      dtype != float64 && (!p.biases || (p.scales->dtype() == dtype && p.biases->dtype() == dtype)),
      "scales and biases of its input's dtype, which is not float64");
}

/// The routine trusts its selector, so this one passes through a gather, which does not.
void add_selector(const Use& use, Projection& p) {
  const array& given = use.inputs.back();
  use.require(p.x.ndim() >= 2 && given.dtype() == int64, "matrices, and a selector of int64");
  int64_t count = element_count(factors::batch_shape(p.weights));
  if (p.selection == WeightSelection::segments) {
    use.require(p.format.is_dense() && p.x.ndim() == 2 && given.ndim() > 0 && given.shape(-1) == 2,
                "two dense matrices, and pairs of bounds");
    count = p.x.shape(-1) + 1;
  } else {
    use.require(given.size() % element_count(factors::batch_shape(p.x)) == 0,
                "equally many indices for each matrix of its input");
  }
  p.selector = take(nodes::iota(count, int64, {}), given, 0);
}

array projected(const Use& use) {
  Projection p{.x = use[0],
               .weights = use[1],
               .along_k = use.flag("transpose"),
               .selection = use.choice<WeightSelection>("selection", kSelections),
               .widens = use.result().dtype != use[0].dtype()};
  use.require(is_floating(p.x.dtype()) && p.x.ndim() > 0 && p.x.size() > 0, "a floating input");
  const bool is_gathered = p.selection == WeightSelection::gathered;
  if (use.choice<Encoding>("mode", kEncodings) == Encoding::dense) {
    use.require(
        p.along_k && p.weights.dtype() == p.x.dtype() && p.weights.ndim() == (is_gathered ? 3 : 2),
        "dense weights of its input's dtype");
  } else {
    add_quantized_parts(use, p);
    use.require(is_gathered || p.weights.ndim() == 2, "one matrix of weights");
  }
  const int64_t row = p.scales ? p.scales->shape(-1) * p.format.group_size : p.weights.shape(-1);
  use.require(p.x.shape(-1) == (p.along_k ? row : p.weights.shape(-2)), "operands that align");
  if (p.selection != WeightSelection::shared) add_selector(use, p);
  return p.apply();
}

constexpr Builder kBuilders[] = {{"scan", one<scanned>},
                                 {"sort", one<sorted>},
                                 {"argsort", one<order>},
                                 {"select", one<selected>},
                                 {"search_left", one<places<SortResult::first_places>>},
                                 {"search_right", one<places<SortResult::last_places>>},
                                 {"convolution", one<convolved>},
                                 {"fourier", one<transformed>},
                                 {"factorisation", factorised},
                                 {"attention", one<attended>},
                                 {"attention_gradients", attention_gradients},
                                 {"recurrence", recurred},
                                 {"recurrence_gradients", recurrence_gradients},
                                 {"projection", one<projected>}};

}  // namespace

std::span<const Builder> routine_builders() { return kBuilders; }

}  // namespace mlx_like::functions
