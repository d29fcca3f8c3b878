#include "mlx_like/plan/lower/matmul_parts.h"

namespace mlx_like::plan {
namespace {

/// Moves an operand along the rows (2) or the columns (1) of its matrices.
void skip(Symbols& symbols, Access& access, size_t axis_from_end, Sym count) {
  const Sym stride = access.strides[access.strides.size() - axis_from_end];
  access.offset = symbols.add(access.offset, symbols.multiply(count, stride));
}

MatmulStep columns_of(Symbols& symbols, MatmulStep step, Sym first, Sym end) {
  step.n = symbols.subtract(end, first);
  skip(symbols, step.b, 1, first);
  skip(symbols, step.out, 1, first);
  return step;
}

MatmulStep rows_from(Symbols& symbols, MatmulStep step, Sym first) {
  step.m = symbols.subtract(step.m, first);
  skip(symbols, step.a, 2, first);
  skip(symbols, step.out, 2, first);
  return step;
}

Sym round_down(Symbols& symbols, Sym count) {
  return symbols.multiply(symbols.divide(count, kHalvesInVector),
                          symbols.constant(kHalvesInVector));
}

}  // namespace

void add_bulk_and_rest(const Lowering& l, const MatmulStep& step) {
  const Sym bulk = round_down(l.symbols, step.n);
  l.draft.add_step(l.stream, columns_of(l.symbols, step, l.symbols.zero(), bulk));
  l.draft.add_step(l.stream, columns_of(l.symbols, step, bulk, step.n));
}

// Every eighth row is aligned alike. If a row is d short of whole vectors, then the rows r, r + 8,
// and so on have a vector at column r d. From there on they are an aligned matrix, and the eight
// such matrices are a batch. They leave fewer than 64 columns at each side.
void add_interleaved(const Lowering& l, const MatmulStep& step) {
  Symbols& symbols = l.symbols;
  const Sym period = symbols.constant(kHalvesInVector);
  const Sym edge = symbols.multiply(period, period);
  const Sym rounded = symbols.round_up(step.n, kHalvesInVector);
  const Sym row_of_a = step.a.strides[0];
  const Sym column_of_b = step.b.strides[1];

  MatmulStep bulk = step;
  bulk.batch = {period};
  bulk.m = symbols.divide(step.m, kHalvesInVector);
  bulk.n = symbols.subtract(rounded, edge);
  bulk.a.strides = {row_of_a, symbols.multiply(row_of_a, period), symbols.one()};
  bulk.b.strides = {symbols.multiply(symbols.subtract(rounded, step.n), column_of_b), symbols.one(),
                    column_of_b};
  bulk.out.strides = {rounded, symbols.multiply(step.n, period), symbols.one()};
  l.draft.add_step(l.stream, bulk);
  if (!symbols.is_multiple(step.m, kHalvesInVector))
    l.draft.add_step(l.stream, rows_from(symbols, step, round_down(symbols, step.m)));
  l.draft.add_step(l.stream, columns_of(symbols, step, symbols.zero(), edge));
  l.draft.add_step(l.stream, columns_of(symbols, step, bulk.n, step.n));
}

}  // namespace mlx_like::plan
