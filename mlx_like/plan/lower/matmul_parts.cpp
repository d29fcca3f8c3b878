#include "mlx_like/plan/lower/matmul_parts.h"

namespace mlx_like::plan {
namespace {

/// Moves an operand along the rows (2) or the columns (1) of its matrices.
void skip(Symbols& symbols, Access& access, size_t axis_from_end, Sym count) {
  const Sym stride = access.strides[access.strides.size() - axis_from_end];
  access.offset = symbols.add(access.offset, symbols.multiply(count, stride));
}

ProductStep columns_of(Symbols& symbols, ProductStep step, Sym first, Sym end) {
  ProductStep::Weights& weights = step.weights[0];
  weights.n = symbols.subtract(end, first);
  skip(symbols, weights.values, 1, first);
  skip(symbols, weights.out, 1, first);
  return step;
}

ProductStep rows_from(Symbols& symbols, ProductStep step, Sym first) {
  step.m = symbols.subtract(step.m, first);
  skip(symbols, step.x, 2, first);
  skip(symbols, step.weights[0].out, 2, first);
  return step;
}

Sym round_down(Symbols& symbols, Sym count) {
  return symbols.multiply(symbols.divide(count, kHalvesInVector),
                          symbols.constant(kHalvesInVector));
}

}  // namespace

void add_bulk_and_rest(const Lowering& l, const ProductStep& step) {
  const Sym n = step.weights[0].n;
  const Sym bulk = round_down(l.symbols, n);
  l.draft.add_step(l.stream, columns_of(l.symbols, step, l.symbols.zero(), bulk));
  l.draft.add_step(l.stream, columns_of(l.symbols, step, bulk, n));
}

// Every eighth row is aligned alike. If a row is d short of whole vectors, then the rows r, r + 8,
// and so on have a vector at column r d. From there on they are an aligned matrix, and the eight
// such matrices are a batch. They leave fewer than 64 columns at each side.
void add_interleaved(const Lowering& l, const ProductStep& step) {
  Symbols& symbols = l.symbols;
  const Sym n = step.weights[0].n;
  const Sym period = symbols.constant(kHalvesInVector);
  const Sym edge = symbols.multiply(period, period);
  const Sym rounded = symbols.round_up(n, kHalvesInVector);
  const Sym row_of_x = step.x.strides[0];
  const Sym column = step.weights[0].values.strides[1];

  ProductStep bulk = step;
  ProductStep::Weights& weights = bulk.weights[0];
  bulk.batch = {period};
  bulk.m = symbols.divide(step.m, kHalvesInVector);
  weights.n = symbols.subtract(rounded, edge);
  bulk.x.strides = {row_of_x, symbols.multiply(row_of_x, period), symbols.one()};
  weights.values.strides = {symbols.multiply(symbols.subtract(rounded, n), column), symbols.one(),
                            column};
  weights.out.strides = {rounded, symbols.multiply(n, period), symbols.one()};
  l.draft.add_step(l.stream, bulk);
  if (!symbols.is_multiple(step.m, kHalvesInVector))
    l.draft.add_step(l.stream, rows_from(symbols, step, round_down(symbols, step.m)));
  l.draft.add_step(l.stream, columns_of(symbols, step, symbols.zero(), edge));
  l.draft.add_step(l.stream, columns_of(symbols, step, weights.n, n));
}

}  // namespace mlx_like::plan
