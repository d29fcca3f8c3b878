// The only file that includes cuDNN's front end, which is slow to compile.
#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>
#include <dlfcn.h>

#include <mutex>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/libraries/cudnn/session.h"
#include "mlx_like/base/error.h"

/// The front end finds cuDNN's entry points through this.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace mlx_like::cuda {
namespace {

namespace fe = cudnn_frontend;
using Problem = AttentionProblem;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

void start_front_end() {
  [[maybe_unused]] static const bool started = [] {
    fe::cudnn_dlhandle = dlopen(cudnn().path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    // For some extents it sets up the workspace through this, which it opens by its bare name.
    Library::from_toolkit("libcudart.so.13");
    return true;
  }();
}

/// Takes one step of the front end, which both returns and throws its errors.
template <class Step>
void take(std::string_view what, const Step& step) {
  std::string problem;
  try {
    fe::error_t error = step();
    if (error.is_good()) return;
    problem = error.get_message();
  } catch (const std::runtime_error& error) {
    problem = error.what();
  }
  fail<DeviceError>("attention", "cuDNN failed ", what, ": ", problem, ' ', last_cudnn_error());
}

class AttentionPlan final : public CudnnPlan {
 public:
  AttentionPlan(Gpu& gpu, const Problem& problem) : gpu_(gpu), problem_(problem) {
    const CudnnHandle handle(gpu);
    graph_
        .set_io_data_type(problem.dtype == float16 ? fe::DataType_t::HALF
                                                   : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(handle.compute_capability());
    take("to take the problem", [&] {
      problem.pass == Problem::Pass::backward ? add_backward() : add_forward();
      return graph_.validate();
    });
    take("to build the graph", [&] { return graph_.build_operation_graph(handle.get()); });
    take("to suggest engines", [&] { return graph_.create_execution_plans({fe::HeurMode_t::A}); });
    graph_.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC,
                                   fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
                                   fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION});
    take("to find an engine", [&] { return graph_.check_support(); });
    take("to build the plan", [&] { return graph_.build_plans(); });
    take("to size the workspace", [&] { return graph_.get_workspace_size(workspace_bytes_); });
  }

  size_t workspace_bytes() const override { return static_cast<size_t>(workspace_bytes_); }

  void launch(CUstream stream, std::span<void* const> operands, void* workspace) override {
    std::unordered_map<int64_t, void*> bound;
    for (const Problem::Operand operand : used_) bound.emplace(id_of(operand), operands[operand]);
    const CudnnHandle handle(gpu_, stream);
    const std::lock_guard lock(launching_);
    take("to launch", [&] { return graph_.execute(handle.get(), bound, workspace); });
  }

 private:
  static int64_t id_of(Problem::Operand operand) { return operand + 1; }

  std::vector<int64_t> extents_of(Problem::Operand operand) const {
    const Problem& p = problem_;
    switch (operand) {
      case Problem::queries:
      case Problem::query_cotangent:
        return {p.batch, p.heads, p.length, p.width};
      case Problem::keys:
      case Problem::key_cotangent:
        return {p.batch, p.key_heads, p.key_count, p.width};
      case Problem::values:
      case Problem::value_cotangent:
        return {p.batch, p.key_heads, p.key_count, p.value_width};
      case Problem::result:
      case Problem::result_cotangent:
        return {p.batch, p.heads, p.length, p.value_width};
      case Problem::totals:
        return {p.batch, p.heads, p.length, 1};
      default:
        return {1, 1, 1, 1};
    }
  }

  void describe(fe::graph::Tensor_attributes& tensor, Problem::Operand operand) {
    used_.push_back(operand);
    const std::vector<int64_t> extents = extents_of(operand);
    tensor.set_uid(id_of(operand)).set_dim(extents);
    if (operand < Problem::totals) {
      const auto& strides = problem_.strides[operand];
      tensor.set_stride({strides[0], strides[1], strides[2], 1});
    } else {
      tensor.set_stride({extents[1] * extents[2], extents[2], 1, 1})
          .set_data_type(fe::DataType_t::FLOAT)
          .set_is_pass_by_value(operand == Problem::scale);
    }
  }

  Operand input(Problem::Operand operand) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, operand);
    return graph_.tensor(tensor);
  }

  void output(const Operand& tensor, Problem::Operand operand) {
    describe(tensor->set_output(true), operand);
  }

  template <class Attributes>
  Attributes attributes() {
    Attributes result;
    result.set_name("attention").set_attn_scale(input(Problem::scale));
    if (problem_.is_causal) {
      result.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          problem_.length == problem_.key_count ? fe::DiagonalAlignment_t::TOP_LEFT
                                                : fe::DiagonalAlignment_t::BOTTOM_RIGHT);
    }
    return result;
  }

  void add_forward() {
    const bool keeps_totals = problem_.pass == Problem::Pass::forward_with_totals;
    const auto [result, totals] =
        graph_.sdpa(input(Problem::queries), input(Problem::keys), input(Problem::values),
                    attributes<fe::graph::SDPA_attributes>().set_generate_stats(keeps_totals));
    output(result, Problem::result);
    if (keeps_totals) output(totals, Problem::totals);
  }

  void add_backward() {
    const auto [queries, keys, values] = graph_.sdpa_backward(
        input(Problem::queries), input(Problem::keys), input(Problem::values),
        input(Problem::result), input(Problem::result_cotangent), input(Problem::totals),
        attributes<fe::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true));
    output(queries, Problem::query_cotangent);
    output(keys, Problem::key_cotangent);
    output(values, Problem::value_cotangent);
  }

  Gpu& gpu_;
  const Problem problem_;
  fe::graph::Graph graph_;
  std::vector<Problem::Operand> used_;
  int64_t workspace_bytes_ = 0;
  /// Not every engine may be run by two threads at once.
  std::mutex launching_;
};

}  // namespace

std::shared_ptr<CudnnPlan> cudnn_plan(Gpu& gpu, const AttentionProblem& p) {
  PlanKey key{kAttentionKey, static_cast<int64_t>(p.dtype), static_cast<int64_t>(p.pass),
              static_cast<int64_t>(p.is_causal)};
  key.insert(key.end(),
             {p.batch, p.heads, p.key_heads, p.length, p.key_count, p.width, p.value_width});
  for (const auto& strides : p.strides) key.insert(key.end(), strides.begin(), strides.end());
  return cached_plan(gpu, key, [&] {
    start_front_end();
    return std::make_shared<AttentionPlan>(gpu, p);
  });
}

}  // namespace mlx_like::cuda
