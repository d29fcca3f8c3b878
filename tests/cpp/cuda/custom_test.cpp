// All of the custom kernels' path that needs no GPU.
#include <catch2/catch.hpp>
#include <limits>

#include "backend/cuda/jit/compilation.h"
#include "backend/cuda/jit/custom_errors.h"
#include "mlx_like/base/error.h"
#include "mlx_like/ops/kernels/cuda_template.h"

namespace mlx_like::cuda {
namespace {

using Catch::Contains;
using fast::CudaTemplate;
using Kind = CustomKernel::Parameter::Kind;

std::string cubin_of(const std::string& source, int compute_capability = 90) {
  return Compilation(source, compute_capability, DiskCache(""), Author::user).cubin();
}

/// The source of a kernel from `x` to `out`.
std::string source_of(const std::string& body, const std::string& header = "",
                      Dtype dtype = float32, const fast::TemplateArgs& template_args = {}) {
  return *CudaTemplate("test", {"x"}, {"out"}, body, header)
              .instantiate({std::vector{array({1, 2}, dtype)}, std::vector{dtype}, template_args})
              .code;
}

void check_compiles(const std::string& source, int compute_capability = 90) {
  INFO(source);
  const std::string cubin = cubin_of(source, compute_capability);
  CHECK(cubin.starts_with("\177ELF"));
  CHECK(cubin.find(".text.custom_kernel_test") != std::string::npos);
}

TEST_CASE("every dtype has a device type of its size, as an input, an output and a template") {
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<array> inputs;
  std::vector<Dtype> dtypes;
  fast::TemplateArgs template_args;
  std::string body;
  for (int i = 0; i < kDtypeCount; ++i) {
    const auto dtype = static_cast<Dtype>(i);
    input_names.push_back(concat("in", i));
    output_names.push_back(concat("out", i));
    inputs.emplace_back(1, dtype);
    dtypes.push_back(dtype);
    template_args.emplace_back(concat('T', i), dtype);
    body += concat("{ const T", i, "* from = in", i, "; T", i, "* to = out", i, "; *to = *from;",
                   " static_assert(sizeof(*to) == ", size_of(dtype), "); }\n");
    if (is_integer(dtype)) {
      body += concat("static_assert((T", i, "(-1) < T", i, "(1)) == ", is_signed(dtype), ");\n");
    }
  }
  check_compiles(*CudaTemplate("test", input_names, output_names, body, "")
                      .instantiate({inputs, dtypes, template_args})
                      .code);
}

TEST_CASE("template arguments are true template parameters") {
  check_compiles(source_of(R"(
    static_assert(N == -2147483647 - 1 && M == 3 && YES && !NO && sizeof(T) == 2);
    if constexpr (sizeof(T) == 8) T::no_such_member();
    out[0] = T(x[0]);)",
                           "", float32,
                           {{"T", bfloat16},
                            {"N", std::numeric_limits<int>::min()},
                            {"M", 3},
                            {"YES", true},
                            {"NO", false}}));
}

TEST_CASE("shapes, strides and ranks are passed only where the source names them") {
  const CudaTemplate text("test", {"a", "b", "b_ndim"}, {"out"},
                          "out[0] = a_shape[0] + my_a_strides + a_ndims + b_ndim[0];", "");
  std::vector<Kind> kinds;
  const CustomKernel kernel =
      text.instantiate({std::vector(3, array({1, 2})), std::vector{float32}});
  kinds.reserve(kernel.parameters.size());
  for (const auto& parameter : kernel.parameters) kinds.push_back(parameter.kind);
  CHECK(kinds == std::vector{Kind::input, Kind::input, Kind::input, Kind::output, Kind::shape});

  check_compiles(source_of(R"(
    const int* extents = x_shape.data();
    out[0] = x[elem_to_loc(threadIdx.x, extents, x_strides.data(), x_ndim)];
    out[1] = x[elem_to_loc(size_t(1), x_shape, x_strides, x_ndim)] + x_strides[x_ndim - 1];)"));
}

TEST_CASE("a kernel that needs no header of the toolkit includes none") {
  const std::string source = source_of("out[0] = x[0] > 0 ? expf(x[0]) : -INFINITY + NAN;");
  CHECK_THAT(source, !Contains("#include"));
  check_compiles(source);
}

TEST_CASE("the common headers come without an #include") {
  check_compiles(source_of(R"(
    const auto i = cooperative_groups::this_grid().thread_rank();
    out[i] = __half2float(__float2half(x[i])) + float(__nv_bfloat16(x[i]));
    out[i] += cuda::std::numeric_limits<float>::epsilon() + cuda::std::is_same_v<int32_t, int>;)"));
}

TEST_CASE("MLX's predefined names come without a declaration") {
  for (const Dtype dtype : {float32, bfloat16, int32}) {
    check_compiles(source_of(R"(
      static_assert(WARP_SIZE == 32 && Limits<float>::min() == -inf && Limits<int8_t>::max() == 127);
      const auto warp = cg::tiled_partition<WARP_SIZE>(cg::this_thread_block());
      AlignedVector<T, 4> run = load_vector<4>(x, warp.thread_rank(), size_of(x_shape), T(0));
      run[0] = Limits<T>::min();
      run[1] = Limits<T>::finite_max();
      run[2] = T(complex64_t(1, 2).imag());
      store_vector<4>(out, warp.thread_rank(), run);)",
                             "int size_of(const Shape& shape) { return shape[0] % WARP_SIZE == 0 ? "
                             "shape[0] : MAX_NDIM; }",
                             dtype, {{"T", dtype}}));
  }
}

TEST_CASE("a kernel may declare a predefined name itself") {
  for (const char* header :
       {"constexpr int WARP_SIZE = 7;", "#define WARP_SIZE 7", "enum { ONE = 1, WARP_SIZE = 7 };",
        "static const int WARP_SIZE{7};",
        "namespace own { constexpr int WARP_SIZE = 7; }\nusing namespace own;"}) {
    check_compiles(source_of("static_assert(WARP_SIZE == 7);", header));
  }
  check_compiles(source_of("constexpr int WARP_SIZE = 7; static_assert(WARP_SIZE == 7);"));
  check_compiles(source_of(
      "out[0] = *load_vector(x) + Limits().most;",
      "struct Limits { int most = 1; };\nconst float* load_vector(const float* x) { return x; }"));
}

TEST_CASE("the toolkit's headers and libcu++ can be included") {
  check_compiles(source_of(R"(
    __shared__ __half tile[2];
    __pipeline_memcpy_async(tile, x, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    const cuda::std::array<int64_t, 1> index{1};
    out[0] = twice(tile[index[0]]) + __half(INFINITY);)",
                           R"(
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <cuda_pipeline.h>
    #include <cuda/std/array>
    #include <cuda/std/cmath>
    #include <cuda/std/cstdint>
    __half twice(__half value) { return value + value; })",
                           float16));
}

TEST_CASE("asynchronous copies of each size compile for every supported GPU") {
  const std::string source = source_of(R"(
    extern __shared__ float tile[];
    mlx_like::copy_async<4>(tile, x);
    mlx_like::copy_async<8>(tile + 2, x + 2, 4);
    mlx_like::commit_copies();
    mlx_like::copy_async<16>(tile + 4, x + 4, threadIdx.x);
    mlx_like::commit_copies();
    mlx_like::wait_for_copies<1>();
    out[0] = tile[threadIdx.x];)");
  for (const int compute_capability : {80, 89, 90, 120}) check_compiles(source, compute_capability);
}

TEST_CASE("inline PTX may use the instructions of one architecture") {
  check_compiles(source_of(R"(asm volatile("wgmma.fence.sync.aligned;");)"));
}

TEST_CASE("a trailing comment or backslash swallows none of the generated text") {
  check_compiles(source_of("out[0] = ONE; // \\", "#define ONE 1 \\"));
}

TEST_CASE("a compile error quotes the user's line, counted within its own text") {
  const std::string header = "// 1\n// 2\n// 3\n";
  CHECK_THROWS_WITH(cubin_of(source_of("int i = 0;\nout[i] = no_such_name;", header, float16)),
                    Contains("source(2): error") && Contains("out[i] = no_such_name;") &&
                        !Contains("extern \"C\""));
  CHECK_THROWS_WITH(cubin_of(source_of("out[0] = 1;", header + "int f() { return 1 +; }")),
                    Contains("header(4): error") && Contains("int f() { return 1 +; }"));
}

TEST_CASE("an error in inline PTX quotes the user's line too") {
  const std::string bad = R"(asm volatile("no.such.instruction;");)";
  CHECK_THROWS_WITH(cubin_of(source_of("out[0] = 1;\n\n" + bad + "\nout[1] = 2;")),
                    Contains("source(3): error") && Contains(bad));
  CHECK_THROWS_WITH(cubin_of(source_of("f();", "\nvoid f() { " + bad + " }")),
                    Contains("header(2): error") && Contains(bad));
}

TEST_CASE("an error in the generated text shows the whole source") {
  const std::string source =
      *CudaTemplate("test", {}, {"while"}, "", "").instantiate({{}, std::vector{float32}}).code;
  CHECK_THROWS_WITH(cubin_of(source), Contains("float* while") && Contains("extern \"C\""));
}

TEST_CASE("precompiled code must be whole") {
  const std::string cubin = cubin_of(source_of("out[0] = x[0];"));
  CHECK_NOTHROW(check_image(cubin));
  CHECK_NOTHROW(check_image("// PTX\n.version 8.0\n.target sm_80\n"));
  for (const size_t length : {size_t{8}, cubin.size() / 2, cubin.size() - 1}) {
    CHECK_THROWS_WITH(check_image(cubin.substr(0, length)), Contains("cubin that is cut short"));
  }

  const std::string fatbin_header("\x50\xED\x55\xBA\1\0\x10\0\x08\0\0\0\0\0\0\0", 16);
  CHECK_NOTHROW(check_image(fatbin_header + "12345678"));
  CHECK_THROWS_WITH(check_image(fatbin_header + "1234567"), Contains("fatbin that is cut short"));

  CHECK_THROWS_WITH(check_image(""), Contains("not a cubin"));
  CHECK_THROWS_WITH(check_image("__global__ void f() {}"), Contains("use cuda_kernel"));
}

}  // namespace
}  // namespace mlx_like::cuda
