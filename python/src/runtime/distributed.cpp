#include "mlx_like/distributed/distributed.h"

#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"

namespace mlx_like::python {

using distributed::Group;

template <>
struct Parameter<Group> {
  static Group from(Argument argument) { return *argument.as<Group*>(); }
  static std::string annotation() { return "Group"; }
};

namespace {

using distributed::OptionalGroup;

/// The first `init` waits for the other processes.
Group or_world(const OptionalGroup& group) {
  return group ? *group : without_gil([] { return distributed::init(); });
}

template <auto kOp>
array collective(const array& x, const OptionalGroup& group, StreamOrDevice s) {
  return kOp(x, or_world(group), s);
}

template <auto kOp>
array with_peer(const array& x, int peer, const OptionalGroup& group, StreamOrDevice s) {
  return kOp(x, peer, or_world(group), s);
}

}  // namespace

void bind_distributed(nb::module_& core) {
  nb::module_ m = core.def_submodule(
      "distributed",
      "Ops between processes, on NCCL or MPI. They are lazy, and run in the order of building.");

  const nb::class_<Group> group(m, "Group", "Processes that take part in the same collectives.");
  def(group, "rank(self, /)", "This process's position in the group, from 0.",
      [](Group* self) { return self->rank(); });
  def(group, "size(self, /)", "The number of members.", [](Group* self) { return self->size(); });
  def(group, "split(self, /, color, key=-1) -> Group",
      "The members that give the same colour, ordered by key or, where that is negative, by rank."
      "\n\nEvery member must call it, and it waits for them.",
      [](Group* self, int color, int key) {
        return without_gil([&] { return self->split(color, key); });
      });

  def(m, "is_available(backend='any')",
      "Whether the library of 'mpi' or 'nccl', or with 'any' either, can be used.",
      distributed::is_available);
  def(m, "init(strict=False, backend='any', *, all_gather_factory: Any = None) -> Group",
      "The group of all the processes that mpirun, torchrun or srun started.\n\n"
      "If there are several and nothing connects them, it raises a RuntimeError. A process that\n"
      "is alone is a group of one, or with `strict` raises too.",
      [](bool strict, const std::string& backend, Argument /*all_gather_factory*/) {
        return without_gil([&] { return distributed::init(strict, backend); });
      });

  constexpr const char* kCollective = "(x, *, group=None, stream=None)";
  def(m, concat("all_sum", kCollective), "The sum of the members' arrays.",
      collective<distributed::all_sum>);
  def(m, concat("all_max", kCollective), "The elementwise maximum of the members' arrays.",
      collective<distributed::all_max>);
  def(m, concat("all_min", kCollective), "The elementwise minimum of the members' arrays.",
      collective<distributed::all_min>);
  def(m, concat("all_gather", kCollective), "The members' arrays, joined along the first axis.",
      collective<distributed::all_gather>);
  def(m, concat("sum_scatter", kCollective),
      "This member's share of the first axis of the members' sum.",
      collective<distributed::sum_scatter>);

  def(m, "send(x, dst, *, group=None, stream=None)",
      "`x`, once it has been sent to the member of rank `dst`.", with_peer<distributed::send>);
  def(m, "recv(shape, dtype, src, *, group=None, stream=None)",
      "An array from the member of rank `src`.",
      [](const Shape& shape, Dtype dtype, int src, const OptionalGroup& from, StreamOrDevice s) {
        return distributed::recv(shape, dtype, src, or_world(from), s);
      });
  def(m, "recv_like(x, src, *, group=None, stream=None)",
      "An array with the shape and dtype of `x`, from the member of rank `src`.",
      with_peer<distributed::recv_like>);
}

}  // namespace mlx_like::python
