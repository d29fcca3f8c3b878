#include "mlx_like/ops/parts/einsum_order.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "mlx_like/base/error.h"

namespace mlx_like::contraction {
namespace {

constexpr std::string_view kEllipsis = "...";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// The subscripts of one array.
struct Term {
  Term(std::string_view op, std::string_view text) : letters(text), gap(text.find(kEllipsis)) {
    if (has_gap()) letters.erase(gap, kEllipsis.size());
    if (!std::ranges::all_of(letters, is_letter)) {
      fail(op, "The subscripts '", text, "' may hold only letters and one '...'.");
    }
  }

  bool has_gap() const { return gap != std::string::npos; }

  Labels filled(size_t gap_rank) const {
    Labels labels = letters;
    for (size_t i = 0; has_gap() && i < gap_rank; ++i) labels.insert(gap, 1, static_cast<char>(i));
    return labels;
  }

  std::string letters;
  size_t gap;
};

std::vector<Term> terms_of(std::string_view op, std::string_view text) {
  std::vector<Term> terms;
  for (size_t first = 0; first <= text.size();) {
    const size_t last = std::min(text.find(',', first), text.size());
    terms.emplace_back(op, text.substr(first, last - first));
    first = last + 1;
  }
  return terms;
}

std::string implicit_output(std::string inputs) {
  std::ranges::sort(inputs);
  std::string output(kEllipsis);
  for (const char c : inputs) {
    if (is_letter(c) && std::ranges::count(inputs, c) == 1) output += c;
  }
  return output;
}

std::string name_of(char label) {
  return is_letter(label) ? concat('\'', label, '\'') : "an axis of '...'";
}

}  // namespace

LabelSet set_of(const Labels& labels) {
  LabelSet set;
  for (const char label : labels) set.set(label);
  return set;
}

Equation::Equation(std::string_view op, std::string_view subscripts,
                   const std::vector<Shape>& shapes) {
  std::string text(subscripts);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Term> terms = terms_of(op, std::string_view(text).substr(0, arrow));
  if (terms.size() != shapes.size()) {
    fail(op, "'", subscripts, "' describes ", terms.size(), " operands, but there are ",
         shapes.size(), ".");
  }

  extents.fill(1);
  LabelSet present;
  size_t widest_gap = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Shape& shape = shapes[i];
    const size_t named = terms[i].letters.size();
    if (terms[i].has_gap() ? named > shape.size() : named != shape.size()) {
      fail(op, "'", subscripts, "' names ", named, " axes of operand ", i, ", whose shape is ",
           shape, ".");
    }
    widest_gap = std::max(widest_gap, shape.size() - named);
    const Labels& labels = inputs.emplace_back(terms[i].filled(shape.size() - named));
    present |= set_of(labels);
    varying.emplace_back();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const char label = labels[axis];
      if (shape[axis] != shape[labels.find(label)]) {
        fail(op, "Operand ", i, " repeats ", name_of(label), " on unequal axes of shape ", shape,
             ".");
      }
      if (shape[axis] == 1) continue;
      if (extent(label) != 1 && extent(label) != shape[axis]) {
        fail(op, "In '", subscripts, "', ", name_of(label), " has both the extents ", extent(label),
             " and ", shape[axis], ".");
      }
      extents[static_cast<unsigned char>(label)] = shape[axis];
      varying.back().set(label);
    }
  }

  output = Term(op, arrow == std::string::npos ? implicit_output(text) : text.substr(arrow + 2))
               .filled(widest_gap);
  for (const char label : output) {
    if (!present[label]) fail(op, "No operand of '", subscripts, "' has ", name_of(label), ".");
    if (std::ranges::count(output, label) > 1) {
      fail(op, "The output of '", subscripts, "' repeats ", name_of(label), ".");
    }
  }
  check_shape(op, shape_of(output));
}

Shape Equation::shape_of(const Labels& labels) const {
  Shape shape;
  for (const char label : labels) shape.push_back(extent(label));
  return shape;
}

double Equation::volume(const LabelSet& labels) const {
  double product = 1;
  for (size_t label = 0; label < labels.size(); ++label) {
    if (labels[label]) product *= static_cast<double>(extents[label]);
  }
  return product;
}

std::vector<Step> greedy_order(const Equation& equation) {
  std::vector<LabelSet> operands = equation.varying;
  std::vector<Step> steps;
  while (operands.size() > 1) {
    // The labels that at least one, two and three of the operands have.
    LabelSet once;
    LabelSet twice;
    LabelSet thrice;
    for (const LabelSet& labels : operands) {
      thrice |= twice & labels;
      twice |= once & labels;
      once |= labels;
    }
    const LabelSet wanted = set_of(equation.output) | thrice;

    Step best{};
    std::optional<std::tuple<bool, double, double>> least;
    for (size_t i = 0; i < operands.size(); ++i) {
      for (size_t j = i + 1; j < operands.size(); ++j) {
        const LabelSet involved = operands[i] | operands[j];
        const LabelSet shared = operands[i] & operands[j];
        const LabelSet kept = involved & (wanted | (twice & ~shared));
        const double growth =
            equation.volume(kept) - equation.volume(operands[i]) - equation.volume(operands[j]);
        const std::tuple cost(shared.none(), growth, equation.volume(involved));
        if (least && cost >= *least) continue;
        least = cost;
        best = {static_cast<int>(i), static_cast<int>(j), involved, kept};
      }
    }
    operands.erase(operands.begin() + best.second);
    operands.erase(operands.begin() + best.first);
    operands.push_back(best.kept);
    steps.push_back(best);
  }
  return steps;
}

}  // namespace mlx_like::contraction
