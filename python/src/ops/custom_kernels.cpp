// Users' own CUDA and Metal kernels, in `mx.fast`.
#include "mlx_like/ops/custom_kernel.h"
#include "python/src/binding/function.h"
#include "python/src/binding/scalar.h"

namespace mlx_like::python {
namespace {

using fast::CustomKernelFunction;

template <class T>
T plain(Argument argument) {
  return argument.as<T>();
}

template <class T>
std::vector<T> list_from(Argument argument, std::string_view expected,
                         T (*convert)(Argument) = plain<T>) {
  const nb::tuple items = items_of(argument, expected);
  std::vector<T> values;
  values.reserve(items.size());
  for (const nb::handle item : items) values.push_back(convert(argument.part(item)));
  return values;
}

std::vector<std::string> names_from(Argument argument) {
  return list_from<std::string>(argument, "a sequence of strs");
}

/// A bare int is refused, so that `output_shapes=x.shape` is not taken for a list of vectors.
std::vector<Shape> shapes_from(Argument argument) {
  return list_from<Shape>(argument, "a sequence of shapes", [](Argument item) {
    if (is_integer_like(item.object)) item.reject("a sequence of shapes, with each item a tuple");
    return item.as<Shape>();
  });
}

std::vector<Dtype> dtypes_from(Argument argument) {
  return list_from<Dtype>(argument, "a sequence of dtypes");
}

fast::ThreadCounts counts_from(Argument argument) {
  const nb::tuple items = items_of(argument, "a tuple of three ints");
  if (items.size() != 3) {
    fail(argument.op, "`", argument.name, "` must have three counts, for x, y and z, not ",
         items.size(), ".");
  }
  const auto along = [&](size_t axis) { return argument.part(items[axis]).as<int>(); };
  return {along(0), along(1), along(2)};
}

std::pair<std::string, fast::TemplateArg> template_arg_from(Argument argument) {
  constexpr std::string_view kExpected = "a sequence of (name, dtype, int or bool) pairs";
  const nb::tuple pair = items_of(argument, kExpected);
  if (pair.size() != 2) {
    fail(argument.op, "Each item of `template` must be a name and a value, but one has ",
         pair.size(), " parts.");
  }
  auto name = argument.part(pair[0]).as<std::string>();
  const Argument value = argument.part(pair[1]);
  const std::optional<Scalar> scalar = scalar_from(value);
  if (!scalar) return {std::move(name), value.as<Dtype>()};
  if (scalar->kind == Scalar::Kind::boolean) return {std::move(name), value.as<bool>()};
  if (scalar->kind != Scalar::Kind::integer) value.reject(kExpected);
  return {std::move(name), value.as<int>()};
}

fast::ScalarArg scalar_arg_from(Argument argument) {
  const std::optional<Scalar> scalar = scalar_from(argument);
  if (!scalar || scalar->kind == Scalar::Kind::complex) {
    argument.reject("a sequence of bools, ints and floats");
  }
  if (scalar->kind == Scalar::Kind::boolean) return argument.as<bool>();
  if (scalar->kind == Scalar::Kind::integer) return argument.as<int>();
  return argument.as<float>();
}

std::string bytes_from(Argument argument) {
  if (!PyBytes_Check(argument.object)) argument.reject("bytes");
  const auto bytes = nb::borrow<nb::bytes>(argument.object);
  return {bytes.c_str(), bytes.size()};
}

CustomKernelFunction make_kernel(const std::string& name, Argument input_names,
                                 Argument output_names, const std::string& source,
                                 const std::string& header, bool ensure_row_contiguous,
                                 int shared_memory) {
  return fast::cuda_kernel(name, names_from(input_names), names_from(output_names), source, header,
                           ensure_row_contiguous, shared_memory);
}

/// Metal's two looser modes only allow what the safe one forbids, so all get the safe one.
void check_compile_options(Argument options) {
  if (options.is_none()) return;
  if (!PyDict_Check(options.object)) fail(options.op, "`compile_options` must be a dict.");
  for (const auto [key, value] : nb::borrow<nb::dict>(options.object)) {
    const auto name = options.part(key).as<std::string>();
    if (name != "math_mode") {
      fail(options.op, "There is no compile option '", name, "'. The only one is 'math_mode'.");
    }
    const auto mode = options.part(value).as<std::string>();
    if (mode != "safe" && mode != "relaxed" && mode != "fast") {
      fail(options.op, "The math_mode must be 'safe', 'relaxed' or 'fast', not '", mode, "'.");
    }
  }
}

CustomKernelFunction make_metal_kernel(const std::string& name, Argument input_names,
                                       Argument output_names, const std::string& source,
                                       const std::string& header, bool ensure_row_contiguous,
                                       bool atomic_outputs, Argument compile_options) {
  check_compile_options(compile_options);
  return fast::metal_kernel(name, names_from(input_names), names_from(output_names), source, header,
                            ensure_row_contiguous, atomic_outputs);
}

std::vector<array> call_kernel(CustomKernelFunction* self, Argument inputs, Argument output_shapes,
                               Argument output_dtypes, Argument grid, Argument threadgroup,
                               Argument template_args, Argument init_value, Argument verbose,
                               Argument stream) {
  // Errors would name `__call__`.
  for (Argument* argument : {&inputs, &output_shapes, &output_dtypes, &grid, &threadgroup,
                             &template_args, &init_value, &verbose, &stream}) {
    argument->op = self->op();
  }
  return (*self)(
      inputs.as<std::vector<array>>(), shapes_from(output_shapes), dtypes_from(output_dtypes),
      counts_from(grid), counts_from(threadgroup),
      template_args.is_none() ? fast::TemplateArgs()
                              : list_from(template_args, "a sequence of pairs", template_arg_from),
      init_value.as<std::optional<double>>(), verbose.as<bool>(), stream.as<StreamOrDevice>());
}

std::vector<array> call_precompiled(const std::string& name, Argument compiled_source,
                                    const std::vector<array>& inputs, Argument output_shapes,
                                    Argument output_dtypes, Argument scalars, Argument grid,
                                    Argument threadgroup, int shared_memory,
                                    std::optional<double> init_value, bool ensure_row_contiguous,
                                    StreamOrDevice s) {
  return fast::precompiled_cuda_kernel(name, bytes_from(compiled_source), inputs,
                                       shapes_from(output_shapes), dtypes_from(output_dtypes),
                                       list_from(scalars, "a sequence of numbers", scalar_arg_from),
                                       counts_from(grid), counts_from(threadgroup), shared_memory,
                                       init_value, ensure_row_contiguous, s);
}

}  // namespace

void bind_custom_kernels(nb::module_& m) {
  const nb::object fast = m.attr("fast");

  const nb::class_<CustomKernelFunction> kernel(
      fast, "CudaKernel", "What `cuda_kernel` and `metal_kernel` return.", nb::is_final());
  def(kernel,
      "__call__(self, /, *, inputs: Sequence[Operand], output_shapes: Sequence[Sequence[int]], "
      "output_dtypes: Sequence[Dtype], grid: Sequence[int], threadgroup: Sequence[int], "
      "template: Sequence[tuple[str, Dtype | int | bool]] | None = None, "
      "init_value: float | None = None, verbose: bool = False, stream: StreamOrDevice = None)",
      "The lazy outputs. A compile error is raised when they are read.\n\n"
      "`grid` counts threads along x, y and z, and is covered by whole blocks of `threadgroup`\n"
      "threads. The outputs are uninitialised unless `init_value` fills them. `verbose` prints\n"
      "the generated source.",
      call_kernel);

  def(fast,
      "cuda_kernel(name, input_names: Sequence[str], output_names: Sequence[str], source, "
      "header='', ensure_row_contiguous=True, shared_memory=0) -> CudaKernel",
      "A CUDA kernel whose body is `source`, to be called like an op.\n\n"
      "Each input and output is a pointer of its name, and for an input `x` the body may also use\n"
      "`x_shape`, `x_strides` and `x_ndim`. `header` comes before the kernel. `shared_memory` is\n"
      "each block's dynamic shared memory, in bytes.",
      make_kernel);

  def(fast,
      "metal_kernel(name, input_names: Sequence[str], output_names: Sequence[str], source, "
      "header='', ensure_row_contiguous=True, atomic_outputs=False, "
      "compile_options: dict[str, str] | None = None) -> CudaKernel",
      "A kernel whose body is `source` in the Metal Shading Language. It runs on the CUDA GPU.\n\n"
      "It is called as one from `cuda_kernel` is, but exactly the grid's threads run. An input of\n"
      "rank 0 is a reference, and with `atomic_outputs` the outputs point to `atomic<T>`.\n"
      "`compile_options` may name a `math_mode`; every mode keeps infinities and NaNs.",
      make_metal_kernel);

  def(fast,
      "precompiled_cuda_kernel(*, name, compiled_source: bytes, inputs, "
      "output_shapes: Sequence[Sequence[int]], output_dtypes: Sequence[Dtype], "
      "scalars: Sequence[bool | int | float], grid: Sequence[int], threadgroup: Sequence[int], "
      "shared_memory=0, init_value=None, ensure_row_contiguous=False, stream=None)",
      "The lazy outputs of the kernel whose symbol is `name` in a cubin, a fatbin or PTX.\n\n"
      "It receives the inputs' addresses, then the outputs', then the scalars as bool, int or\n"
      "float. `grid` counts threads, as for `cuda_kernel`.",
      call_precompiled);
}

}  // namespace mlx_like::python
