#include "backend/cuda/jit/nvrtc.h"

#include <dlfcn.h>

#include <filesystem>
#include <memory>
#include <span>

#include "backend/cuda/driver/embedded.h"
#include "backend/cuda/driver/library.h"
#include "backend/cuda/jit/custom_errors.h"
#include "backend/cuda/jit/custom_headers.h"
#include "backend/cuda/jit/disk_cache.h"
#include "backend/cuda/jit/launchers.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

extern const std::span<const EmbeddedFile> kKernelHeaders;

namespace {

const ToolkitHeaders& toolkit_headers() {
  static const auto* const headers = new ToolkitHeaders(Nvrtc::get().path());
  return *headers;
}

std::vector<std::string> options_for_user(int compute_capability) {
  // The suffix opens the instructions of that one architecture, such as wgmma. Line information
  // leads the assembler's errors, and profilers, back to the user's text.
  std::vector<std::string> options = {
      concat("--gpu-architecture=sm_", compute_capability, compute_capability >= 90 ? "a" : ""),
      "--std=c++20",
      "--device-as-default-execution-space",
      "--generate-line-info",
      "--pre-include=backend/cuda/kernels/common/custom.cuh",
      "--no-cache"};
  for (const std::string& folder : toolkit_headers().folders) {
    options.push_back("--include-path=" + folder);
  }
  return options;
}

std::vector<std::string> options_for(int compute_capability, Author author) {
  if (author == Author::user) return options_for_user(compute_capability);
  // Contraction would make a fused result differ from the unfused one. NVRTC's own cache would
  // start the driver, and keep a second copy of each kernel. Only sm_90a has wgmma.
  return {concat("--gpu-architecture=sm_", compute_capability, compute_capability == 90 ? "a" : ""),
          "--std=c++20",
          "--device-as-default-execution-space",
          "--minimal",
          "--fmad=false",
          "--no-cache"};
}

}  // namespace

const Nvrtc& Nvrtc::get() {
  static const Nvrtc* const instance = new Nvrtc;
  return *instance;
}

Nvrtc::Nvrtc() {
  const Library library = Library::from_toolkit("libnvrtc.so.13");
  library.find("nvrtcCreateProgram", create_);
  library.find("nvrtcDestroyProgram", destroy_);
  library.find("nvrtcCompileProgram", compile_);
  library.find("nvrtcGetCUBINSize", cubin_size_);
  library.find("nvrtcGetCUBIN", cubin_);
  library.find("nvrtcGetPTXSize", ptx_size_);
  library.find("nvrtcGetPTX", ptx_);
  library.find("nvrtcGetProgramLogSize", log_size_);
  library.find("nvrtcGetProgramLog", log_);
  library.find("nvrtcGetErrorString", error_string_);
  decltype(&nvrtcVersion) get_version = nullptr;
  library.find("nvrtcVersion", get_version);
  int major = 0;
  int minor = 0;
  check(get_version(&major, &minor), "nvrtcVersion");
  version_ = concat(major, '.', minor);
  path_ = library.path();
  std::error_code ignored;
  library_size_ = concat(std::filesystem::file_size(path_, ignored));

  // NVRTC opens its builtins by bare name, which misses a folder that is not on the loader's path.
  // If they are not beside it either, its own error says so.
  const auto builtins =
      std::filesystem::path(path_).replace_filename("libnvrtc-builtins.so." + version_);
  dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);

  std::string digests;
  for (const EmbeddedFile& header : kKernelHeaders) {
    header_names_.push_back(header.path);
    header_texts_.push_back(header.contents.data());
    digests += header.path + digest_of(header.contents);
  }
  headers_digest_ = digest_of(digests);
}

std::string Nvrtc::fingerprint(int compute_capability, Author author) const {
  std::string text = concat("nvrtc ", version_, ' ', library_size_, ' ', headers_digest_);
  for (const std::string& option : options_for(compute_capability, author)) text += ' ' + option;
  if (author == Author::user) text += toolkit_headers().stamp;
  return text + '\n';
}

std::string Nvrtc::compile(const std::string& source, int compute_capability, Author author) const {
  nvrtcProgram program = nullptr;
  check(create_(&program, source.c_str(), "kernel.cu", static_cast<int>(header_names_.size()),
                header_texts_.data(), header_names_.data()),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, decltype(destroy_)> owner(&program, destroy_);

  std::vector<std::string> options = options_for(compute_capability, author);
  // NVRTC ignores this pragma, and can only turn contraction off for a whole kernel.
  if (author == Author::user && source.find("STDC FP_CONTRACT OFF") != std::string::npos) {
    options.emplace_back("--fmad=false");
  }
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const nvrtcResult result = compile_(program, static_cast<int>(pointers.size()), pointers.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = log_of(program);
    fail<DeviceError>("cuda", "NVRTC ", version_, " could not compile a kernel for sm_",
                      compute_capability, " (", error_string_(result), "):\n",
                      author == Author::user ? explain_log(log, source, ptx_of(program))
                                             : concat(log, "\nThe source is:\n", source));
  }

  size_t size = 0;
  check(cubin_size_(program, &size), "nvrtcGetCUBINSize");
  std::string cubin(size, '\0');
  check(cubin_(program, cubin.data()), "nvrtcGetCUBIN");
  return cubin;
}

void Nvrtc::check(nvrtcResult result, const char* call) const {
  if (result != NVRTC_SUCCESS) fail<DeviceError>("cuda", call, " failed: ", error_string_(result));
}

std::string Nvrtc::log_of(nvrtcProgram program) const {
  size_t size_with_zero = 0;
  check(log_size_(program, &size_with_zero), "nvrtcGetProgramLogSize");
  std::vector<char> log(size_with_zero + 1);
  check(log_(program, log.data()), "nvrtcGetProgramLog");
  return log.data();
}

std::string Nvrtc::ptx_of(nvrtcProgram program) const {
  size_t size_with_zero = 0;
  if (ptx_size_(program, &size_with_zero) != NVRTC_SUCCESS) return {};
  std::vector<char> ptx(size_with_zero + 1);
  return ptx_(program, ptx.data()) == NVRTC_SUCCESS ? ptx.data() : "";
}

std::string nvrtc_description() {
  try {
    const Nvrtc& nvrtc = Nvrtc::get();
    return concat(nvrtc.version(), " (", nvrtc.path(), ')');
  } catch (const DeviceError& error) {
    return error.what();
  }
}

}  // namespace mlx_like::cuda
