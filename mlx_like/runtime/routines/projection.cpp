#include "mlx_like/runtime/routines/projection.h"

namespace mlx_like::projection {

Problem::Problem(const RoutineRun& run)
    : options(run.options<Options>()),
      dtype(run.inputs[0].dtype),
      out_dtype(run.outputs[0].dtype),
      m(element_count(run.outputs[0].shape) / run.outputs[0].shape.back()),
      n(run.outputs[0].shape.back()),
      k(run.inputs[0].shape.back()),
      n_stride(options.along_k ? k : 1),
      k_stride(options.along_k ? 1 : n),
      x(run.inputs[0].data),
      weights(run.inputs[1].data),
      out(run.outputs[0].data) {
  const Tensor& stored = run.inputs[1];
  const size_t rank = stored.shape.size();
  matrices = element_count(stored.shape) / (stored.shape[rank - 2] * stored.shape.back());
  if (options.format.is_dense()) {
    if (rank == 3) matrix_stride = stored.strides[0];
    n_stride = stored.strides[rank - 2];
    k_stride = stored.strides.back();
    if (options.selection == Selection::shared && run.inputs.size() > 2)
      biases = run.inputs[2].data;
  } else {
    matrix_stride = n * k;
    scales = run.inputs[2].data;
    if (options.format.has_biases()) biases = run.inputs[3].data;
  }
  if (options.selection == Selection::shared) return;

  const Shape& rows = run.inputs[0].shape;
  selector = reinterpret_cast<const int64_t*>(run.inputs.back().data);
  batch = m / rows[rows.size() - 2];
  m /= batch;
  repeats = batch / (element_count(rows) / (m * k));
}

}  // namespace mlx_like::projection
