// Open MPI's entry points, found at run time. MPI fixes no binary interface: these declarations
// hold for libmpi.so.40, which is Open MPI 3 to 5, and for no other implementation.
#pragma once

#include <cstddef>
#include <string_view>

namespace mlx_like::mpi {

using Comm = struct OpaqueComm*;
using Datatype = struct OpaqueDatatype*;
using ErrorHandler = struct OpaqueErrorHandler*;
using Op = struct OpaqueOp*;
using Request = struct OpaqueRequest*;
using Combiner = void(void* in, void* in_out, int* count, Datatype* datatype);

struct Status {
  int source;
  int tag;
  int error;
  int is_cancelled;
  size_t bytes;
};

inline constexpr int kAnySource = -1;
inline constexpr int kThreadSerialized = 2;
inline constexpr int kThreadMultiple = 3;

#define MLX_LIKE_MPI_FUNCTIONS(X)                                                 \
  X(Comm_dup, Comm, Comm*)                                                        \
  X(Comm_rank, Comm, int*)                                                        \
  X(Comm_set_errhandler, Comm, ErrorHandler)                                      \
  X(Comm_size, Comm, int*)                                                        \
  X(Comm_split, Comm, int, int, Comm*)                                            \
  X(Error_string, int, char*, int*)                                               \
  X(Finalize, void)                                                               \
  X(Finalized, int*)                                                              \
  X(Iallgather, const void*, int, Datatype, void*, int, Datatype, Comm, Request*) \
  X(Iallreduce, const void*, void*, int, Datatype, Op, Comm, Request*)            \
  X(Ibarrier, Comm, Request*)                                                     \
  X(Init_thread, int*, char***, int, int*)                                        \
  X(Initialized, int*)                                                            \
  X(Iprobe, int, int, Comm, int*, Status*)                                        \
  X(Irecv, void*, int, Datatype, int, int, Comm, Request*)                        \
  X(Ireduce_scatter_block, const void*, void*, int, Datatype, Op, Comm, Request*) \
  X(Isend, const void*, int, Datatype, int, int, Comm, Request*)                  \
  X(Op_create, Combiner*, int, Op*)                                               \
  X(Query_thread, int*)                                                           \
  X(Recv, void*, int, Datatype, int, int, Comm, Status*)                          \
  X(Test, Request*, int*, Status*)                                                \
  X(Testall, int, Request*, int*, Status*)

struct Library {
#define MLX_LIKE_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  MLX_LIKE_MPI_FUNCTIONS(MLX_LIKE_DECLARE)
#undef MLX_LIKE_DECLARE

  /// The unsigned integer of 1, 2, 4 or 8 bytes.
  Datatype word_of(size_t bytes) const;

  Comm world = nullptr;
  ErrorHandler errors_return = nullptr;
  Datatype words[4] = {};
};

/// Throws if there is no library, or it is not Open MPI.
const Library& library();

/// Unless the call succeeded, throws an error with MPI's words for the code.
void check(int code, std::string_view op);

}  // namespace mlx_like::mpi
