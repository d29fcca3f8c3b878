#include <algorithm>
#include <mutex>

#include "backend/cuda/driver/setting.h"
#include "backend/cuda/libraries/cudnn/descriptor.h"
#include "backend/cuda/libraries/cudnn/session.h"
#include "mlx_like/base/error.h"
#include "mlx_like/runtime/routines/convolution.h"

namespace mlx_like::cuda {
namespace {

using Axis = Convolution::Axis;
using Part = Convolution::Part;
using Numbers = Descriptor::Numbers;

/// An engine may have this much workspace, or a few times its operands' bytes.
constexpr size_t kFreeWorkspaceBytes = size_t{256} << 20;
constexpr size_t kWorkspacePerByte = 4;
constexpr int64_t kMaxNarrowChannels = 8;
constexpr int64_t kAlignment = 16;
constexpr std::array<int64_t, 3> kOperandIds{1, 2, 3};

cudnnDataType_t data_type_of(Dtype dtype) {
  if (is_half(dtype)) return dtype == float16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return dtype == float32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/// cuDNN wants two axes or three.
std::span<const Axis> axes_of(const Convolution& c) {
  const Axis& first = c.axes[0];
  const bool is_flat = first.image == 1 && first.taps == 1 && first.result == 1;
  return std::span(c.axes).subspan(is_flat && first.padding == 0 ? 1 : 0);
}

Numbers along_axes(const Convolution& c, int64_t Axis::*field) {
  Numbers values;
  for (const Axis& axis : axes_of(c)) values.push_back(axis.*field);
  return values;
}

/// cuDNN names the channels second, wherever they lie.
Descriptor describe_tensor(Dtype dtype, Part part, int64_t count, const Numbers& positions,
                           int64_t channels) {
  Numbers extents{count, channels};
  extents.append(positions.begin(), positions.end());
  Numbers strides(extents.size(), 1);
  int64_t stride = channels;
  for (size_t i = extents.size(); i-- > 2; stride *= extents[i]) strides[i] = stride;
  strides[0] = stride;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type_of(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, extents)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {kOperandIds[static_cast<size_t>(part)]})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kAlignment})
      .finish("Describing a convolution's operand");
}

Descriptor describe_geometry(const Convolution& c) {
  const Numbers padding = along_axes(c, &Axis::padding);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           data_type_of(accumulator_of(c.dtype)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {static_cast<int64_t>(padding.size())})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along_axes(c, &Axis::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_axes(c, &Axis::stride))
      .finish("Describing a convolution");
}

/// cuDNN's names for one form.
struct Form {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name image, filter, result, geometry, alpha, beta;
};

/// By the part that is made.
constexpr Form kForms[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
};

Descriptor describe_graph(cudnnHandle_t handle, const Convolution& c) {
  const Form& form = kForms[static_cast<size_t>(c.made)];
  const int64_t outputs = c.groups * c.result_channels;
  Descriptor operation(form.operation);
  operation
      .set(form.image, describe_tensor(c.dtype, Part::image, c.batch, along_axes(c, &Axis::image),
                                       c.groups * c.image_channels))
      .set(form.filter, describe_tensor(c.dtype, Part::filter, outputs, along_axes(c, &Axis::taps),
                                        c.image_channels))
      .set(form.result,
           describe_tensor(c.dtype, Part::result, c.batch, along_axes(c, &Axis::result), outputs))
      .set(form.geometry, describe_geometry(c));
  if (c.dtype == float64) {
    operation.set(form.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(form.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(form.alpha, CUDNN_TYPE_FLOAT, 1.0f).set(form.beta, CUDNN_TYPE_FLOAT, 0.0f);
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finish("Describing a convolution's operation"))
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .finish("Describing a convolution's graph");
}

/// Configurations of engines, from the one that is thought fastest.
std::vector<Descriptor> suggestions(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  const Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .finish("Asking for a convolution's engines");
  const auto read = [&](size_t room, void* values) {
    return heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room,
                          values);
  };
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> slots(read(0, nullptr));
  if (slots.empty()) return configurations;
  for (cudnnBackendDescriptor_t& slot : slots) {
    slot = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  }
  const size_t count = read(slots.size(), static_cast<void*>(slots.data()));
  while (configurations.size() > count) configurations.pop_back();
  return configurations;
}

/// Whether, by its notes, an engine gives plain sums at the full precision, the same on every run.
bool is_faithful(const Descriptor& configuration, Dtype dtype) {
  static const bool allow_tf32 = is_switched_on("MLX_ENABLE_TF32");
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t slot = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                     static_cast<void*>(&slot));
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const size_t count = engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                   notes.size(), notes.data());
  notes.resize(std::min(count, notes.size()));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT ||
           (note >= CUDNN_NUMERICAL_NOTE_WINOGRAD &&
            note <= CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype == float32 && !allow_tf32);
  });
}

class ConvolutionPlan final : public CudnnPlan {
 public:
  ConvolutionPlan(Gpu& gpu, cudnnHandle_t handle, Descriptor graph, const Descriptor& configuration)
      : gpu_(gpu), graph_(std::move(graph)), plan_(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
        .finish("Planning a convolution")
        .read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes_);
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(CUstream stream, std::span<void* const> operands, void* workspace) override {
    const CudnnHandle handle(gpu_, stream);
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, operands.size(),
                 static_cast<const void*>(operands.data()))
        .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kOperandIds.size(),
                 kOperandIds.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finish("Binding a convolution's operands");
    const std::lock_guard lock(launching_);
    check(cudnn().cudnnBackendExecute(handle.get(), plan_.get(), pack.get()), "A convolution");
  }

 private:
  Gpu& gpu_;
  const Descriptor graph_;
  Descriptor plan_;
  size_t workspace_bytes_ = 0;
  /// Not every engine may be run by two threads at once.
  std::mutex launching_;
};

/// Outside the half dtypes, cuDNN launches kernels for each such group, which leave the device
/// idle.
bool has_narrow_groups(const Convolution& c) {
  return !is_half(c.dtype) && c.groups > 1 && c.image_channels > 1 &&
         std::max(c.image_channels, c.result_channels) <= kMaxNarrowChannels;
}

size_t workspace_limit(const Convolution& c) {
  const int64_t elements =
      c.groups * (c.image_positions() * c.image_channels +
                  (c.result_positions() + c.taps() * c.image_channels) * c.result_channels);
  return std::max<size_t>(kFreeWorkspaceBytes, kWorkspacePerByte * elements * size_of(c.dtype));
}

std::shared_ptr<CudnnPlan> make_plan(Gpu& gpu, const Convolution& c) {
  const CudnnHandle handle(gpu);
  const Descriptor graph = describe_graph(handle.get(), c);
  std::string last_refusal;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : suggestions(graph, mode)) {
      try {
        if (!is_faithful(configuration, c.dtype)) continue;
        auto plan = std::make_shared<ConvolutionPlan>(gpu, handle.get(), graph, configuration);
        if (plan->workspace_bytes() <= workspace_limit(c)) return plan;
      } catch (const DeviceError& error) {
        last_refusal = error.what();
      }
    }
  }
  fail<DeviceError>("convolution", "No engine repeats its results at the full precision. ",
                    last_refusal);
}

}  // namespace

std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& gpu, const Convolution& c) {
  if (has_narrow_groups(c)) return nullptr;
  PlanKey key{kConvolutionKey, static_cast<int64_t>(c.made), static_cast<int64_t>(c.dtype)};
  key.insert(key.end(), {c.batch, c.groups, c.image_channels, c.result_channels});
  for (const Axis& axis : c.axes) {
    // cuDNN 9.19 accepts uneven padding, but with it gets some grouped gradients wrong.
    if (!axis.is_even()) return nullptr;
    key.insert(key.end(),
               {axis.image, axis.taps, axis.result, axis.stride, axis.padding, axis.dilation});
  }
  return cached_plan(gpu, key, [&] { return make_plan(gpu, c); });
}

}  // namespace mlx_like::cuda
