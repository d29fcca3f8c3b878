#include "backend/cuda/custom_kernel.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backend/cuda/jit/custom_errors.h"
#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/queue.h"
#include "mlx_like/base/element.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

using Kind = CustomKernel::Parameter::Kind;

/// The shared memory that a block can have on any device, without asking.
constexpr uint32_t kPlainSharedBytes = 48 * 1024;

static_assert(kMaxRank == 32, "kernels/common/custom.cuh has the same number");

size_t bytes_of(Kind kind) {
  // clang-format off
  switch (kind) {
    case Kind::shape:   return kMaxRank * sizeof(int32_t);
    case Kind::strides: return kMaxRank * sizeof(int64_t);
    case Kind::ndim:
    case Kind::word:    return sizeof(int32_t);
    case Kind::byte:    return sizeof(bool);
    default:            return sizeof(void*);
  }
  // clang-format on
}

/// The values of a kernel's parameters, as cuLaunchKernel takes them.
class Values {
 public:
  Values(std::span<const CustomKernel::Parameter> parameters, std::span<const Tensor> inputs,
         std::span<const Tensor> outputs) {
    const auto words_of = [](Kind kind) { return (bytes_of(kind) + 7) / 8; };
    size_t total = 0;
    for (const auto& parameter : parameters) total += words_of(parameter.kind);
    words_.resize(total);
    addresses_.reserve(parameters.size());

    uint64_t* next = words_.data();
    for (const auto [kind, value] : parameters) {
      if (kind == Kind::input || kind == Kind::output) {
        *next = std::bit_cast<uint64_t>((kind == Kind::input ? inputs : outputs)[value].data);
      } else if (kind == Kind::shape) {
        std::array<int32_t, kMaxRank> extents{};
        std::copy(inputs[value].shape.begin(), inputs[value].shape.end(), extents.begin());
        std::memcpy(next, extents.data(), sizeof(extents));
      } else if (kind == Kind::strides) {
        std::copy(inputs[value].strides.begin(), inputs[value].strides.end(), next);
      } else {
        *next = kind == Kind::ndim ? inputs[value].shape.size() : value;
      }
      addresses_.push_back(next);
      next += words_of(kind);
    }
  }

  void** addresses() { return addresses_.data(); }

 private:
  std::vector<uint64_t> words_;
  std::vector<void*> addresses_;
};

void fill(const Tensor& tensor, double value, CUstream stream) {
  const auto count = static_cast<size_t>(element_count(tensor.shape));
  if (count == 0) return;
  alignas(8) std::array<uint32_t, 2> halves{};
  convert(&value, float64, halves.data(), tensor.dtype);
  const auto [low, high] = halves;
  const auto first = std::bit_cast<CUdeviceptr>(tensor.data);
  const size_t size = size_of(tensor.dtype);
  if (size == 1) {
    check(driver().cuMemsetD8Async(first, low, count, stream), "cuMemsetD8Async");
  } else if (size == 2) {
    check(driver().cuMemsetD16Async(first, low, count, stream), "cuMemsetD16Async");
  } else {
    check(driver().cuMemsetD32Async(first, low, count * size / 4, stream), "cuMemsetD32Async");
  }
  // The driver has no wider pattern, so the upper halves are set as a column of a matrix.
  if (size == 8 && high != low) {
    check(driver().cuMemsetD2D32Async(first + 4, size, high, 1, count, stream),
          "cuMemsetD2D32Async");
  }
}

int attribute_of(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  check(driver().cuFuncGetAttribute(&value, attribute, function), "cuFuncGetAttribute");
  return value;
}

int64_t shared_limit_of(const Gpu& gpu) { return gpu.shared_bytes_per_block(); }

/// Metal kernels read any input through pointers to vectors, though a view may start anywhere. On
/// CUDA a misaligned load is a fault that loses the GPU.
bool needs_unaligned_vectors(const CustomKernel& kernel, std::span<const Tensor> inputs) {
  const auto is_unaligned = [](const Tensor& input) {
    return element_count(input.shape) > 1 && std::bit_cast<uintptr_t>(input.data) % 16 != 0;
  };
  return kernel.language == CustomKernel::Language::metal &&
         std::ranges::any_of(inputs, is_unaligned);
}

/// See kernels/metal/vectors.cuh.
CustomKernel with_unaligned_vectors(CustomKernel kernel) {
  kernel.code = std::make_shared<std::string>("#define MLX_LIKE_UNALIGNED_INPUTS\n" + *kernel.code);
  return kernel;
}

class CustomAction final : public Action {
 public:
  explicit CustomAction(CustomKernel kernel) : kernel_(std::move(kernel)) {}

  std::string name() const override { return kernel_.name; }

  void run(Queue& queue, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) const override {
    const auto is_empty = [](const Tensor& tensor) { return element_count(tensor.shape) == 0; };
    if (std::all_of(outputs.begin(), outputs.end(), is_empty)) return;

    auto& cuda_queue = static_cast<CudaQueue&>(queue);
    CUstream stream = cuda_queue.stream();
    const std::array<uint32_t, 3>& blocks = kernel_.blocks;
    const std::array<uint32_t, 3>& threads = kernel_.threads;
    const bool has_threads = blocks[0] != 0 && blocks[1] != 0 && blocks[2] != 0;
    CUfunction function = has_threads ? prepare(cuda_queue.gpu(), inputs) : nullptr;

    if (kernel_.init_value) {
      for (const Tensor& output : outputs) fill(output, *kernel_.init_value, stream);
    }
    if (!has_threads) return;
    Values values(kernel_.parameters, inputs, outputs);
    const CUresult result = driver().cuLaunchKernel(
        function, blocks[0], blocks[1], blocks[2], threads[0], threads[1], threads[2],
        kernel_.shared_bytes, stream, values.addresses(), nullptr);
    if (result != CUDA_SUCCESS) check(result, concat("The launch of `", kernel_.name, '`'));
  }

 private:
  /// Finds what would fail a launch beforehand, since that would also end a capture.
  CUfunction prepare(Gpu& gpu, std::span<const Tensor> inputs) const {
    CUfunction function = load(gpu, needs_unaligned_vectors(kernel_, inputs));
    if (kernel_.is_precompiled) check_parameters(function);
    check_block(function);
    if (kernel_.shared_bytes > 0) allow_shared_memory(gpu, function);
    return function;
  }

  CUfunction load(Gpu& gpu, bool is_unaligned) const {
    try {
      std::shared_ptr<Kernel>& loaded = loaded_[is_unaligned ? 1 : 0];
      if (!loaded)
        loaded = Kernel::find(gpu, is_unaligned ? with_unaligned_vectors(kernel_) : kernel_);
      return loaded->function();
    } catch (const DeviceError& error) {
      fail<DeviceError>(kernel_.op(), "`", kernel_.name, "` cannot be loaded",
                        kernel_.is_precompiled
                            ? ". It must be an extern \"C\" kernel or a mangled name, in code "
                              "that suits this GPU. "
                            : ". ",
                        error.what());
    }
  }

  /// The driver would read as many parameters as the kernel has, whatever it was given.
  void check_parameters(CUfunction function) const {
    const size_t given = kernel_.parameters.size();
    size_t wanted = 0;
    size_t offset = 0;
    size_t bytes = 0;
    for (; driver().cuFuncGetParamInfo(function, wanted, &offset, &bytes) == CUDA_SUCCESS;
         ++wanted) {
      if (wanted >= given || bytes == bytes_of(kernel_.parameters[wanted].kind)) continue;
      fail(kernel_.op(), "Parameter ", wanted, " of `", kernel_.name, "` has ", bytes,
           " bytes, and its argument has ", bytes_of(kernel_.parameters[wanted].kind),
           ". It receives the inputs, the outputs, and then scalars as bool, int or float.");
    }
    if (wanted != given) {
      fail(kernel_.op(), "`", kernel_.name, "` has ", wanted, " parameters, but the inputs, ",
           "outputs and scalars are ", given, ".");
    }
  }

  void check_block(CUfunction function) const {
    const int64_t threads = int64_t{kernel_.threads[0]} * kernel_.threads[1] * kernel_.threads[2];
    const int most = attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    if (threads <= most) return;
    fail(kernel_.op(), "The registers or launch bounds of `", kernel_.name, "` allow ", most,
         " threads in a block, not ", threads, ". Use a smaller threadgroup.");
  }

  /// Always asks for the most, so that threads that launch with different sizes cannot race.
  void allow_shared_memory(const Gpu& gpu, CUfunction function) const {
    constexpr auto kAllowed = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    if (int64_t{kernel_.shared_bytes} <= attribute_of(function, kAllowed)) return;
    const int fixed = attribute_of(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    const int64_t room = shared_limit_of(gpu) - fixed;
    if (kernel_.shared_bytes > room) {
      fail(kernel_.op(), "`", kernel_.name, "` has ", fixed, " bytes of static shared memory, so ",
           "`shared_memory` can be ", room, " at most, not ", kernel_.shared_bytes, ".");
    }
    check(driver().cuFuncSetAttribute(function, kAllowed, static_cast<int>(room)),
          "cuFuncSetAttribute");
  }

  const CustomKernel kernel_;
  /// Keeps both forms of the kernel in the cache for as long as a captured graph keeps the action.
  mutable std::array<std::shared_ptr<Kernel>, 2> loaded_;
};

}  // namespace

std::shared_ptr<const Action> make_custom_kernel(const CustomKernel& kernel) {
  if (kernel.is_precompiled) check_image(*kernel.code);
  if (kernel.shared_bytes > kPlainSharedBytes) {
    const int64_t limit = shared_limit_of(Gpu::at(kernel.device));
    if (kernel.shared_bytes > limit) {
      fail(kernel.op(), "`shared_memory` is ", kernel.shared_bytes, " bytes, and a block on GPU ",
           kernel.device, " can have ", limit, " at most.");
    }
  }
  return std::make_shared<CustomAction>(kernel);
}

}  // namespace mlx_like::cuda
