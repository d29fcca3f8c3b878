#pragma once

#include <nvrtc.h>

#include <string>
#include <vector>

#include "backend/cuda/jit/author.h"

namespace mlx_like::cuda {

/// The run-time compiler. Any number of threads may compile at once.
class Nvrtc {
 public:
  /// Opens the library on first use. Throws DeviceError if it is missing.
  static const Nvrtc& get();

  /// "13.0".
  const std::string& version() const { return version_; }
  const std::string& path() const { return path_; }

  /// All but the source that decides what `compile` returns: the compiler, its options and the
  /// headers that it can find.
  std::string fingerprint(int compute_capability, Author author) const;

  /// The cubin. Throws a DeviceError that holds the compiler's log.
  std::string compile(const std::string& source, int compute_capability, Author author) const;

 private:
  Nvrtc();
  void check(nvrtcResult result, const char* call) const;
  std::string log_of(nvrtcProgram program) const;
  /// Empty if the compiler did not get so far.
  std::string ptx_of(nvrtcProgram program) const;

  decltype(&nvrtcCreateProgram) create_ = nullptr;
  decltype(&nvrtcDestroyProgram) destroy_ = nullptr;
  decltype(&nvrtcCompileProgram) compile_ = nullptr;
  decltype(&nvrtcGetCUBINSize) cubin_size_ = nullptr;
  decltype(&nvrtcGetCUBIN) cubin_ = nullptr;
  decltype(&nvrtcGetPTXSize) ptx_size_ = nullptr;
  decltype(&nvrtcGetPTX) ptx_ = nullptr;
  decltype(&nvrtcGetProgramLogSize) log_size_ = nullptr;
  decltype(&nvrtcGetProgramLog) log_ = nullptr;
  decltype(&nvrtcGetErrorString) error_string_ = nullptr;
  std::string version_;
  std::string path_;
  /// Tells apart the builds that share a version.
  std::string library_size_;
  std::string headers_digest_;
  std::vector<const char*> header_names_;
  std::vector<const char*> header_texts_;
};

}  // namespace mlx_like::cuda
