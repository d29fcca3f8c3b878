// A stand-in for NVRTC, for tests that only count compilations. Its cubin has no section, and ends
// with the source.
#include <elf.h>
#include <nvrtc.h>

#include <cstring>
#include <string>

namespace {

const std::string& cubin_of(nvrtcProgram program) {
  return *reinterpret_cast<std::string*>(program);
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  Elf64_Ehdr header{};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_shoff = sizeof header;
  *program = reinterpret_cast<nvrtcProgram>(
      new std::string(std::string(reinterpret_cast<char*>(&header), sizeof header) + source));
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete &cubin_of(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char* const*) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = cubin_of(program).size();
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  cubin_of(program).copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}

// Only a compilation that fails needs these.
nvrtcResult nvrtcGetPTXSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetPTX(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INVALID_PROGRAM; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { return NVRTC_ERROR_INVALID_PROGRAM; }
const char* nvrtcGetErrorString(nvrtcResult) { return "the stand-in does not do that"; }
// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
