#include "mlx_like/ops/distributed.h"

#include "python/src/function.h"
#include "python/src/module.h"

namespace mlx_like::python {

using distributed::Group;

template <>
struct Parameter<Group> {
  static Group from(Argument argument) { return *argument.as<Group*>(); }
  static std::string annotation() { return "Group"; }
};

void bind_distributed(nb::module_& core) {
  nb::module_ m = core.def_submodule(
      "distributed", "Ops between processes. Every group has one member: this process.");

  const nb::class_<Group> group(m, "Group", "Processes that take part in the same collectives.");
  def(group, "rank(self, /)", "This process's position in the group, from 0.",
      [](Group* self) { return self->rank(); });
  def(group, "size(self, /)", "The number of members.", [](Group* self) { return self->size(); });
  def(group, "split(self, /, color, key=-1) -> Group",
      "The members that give the same colour, ordered by key. A group of one cannot be split.",
      [](Group* self, int color, int key) { return self->split(color, key); });

  def(m, "is_available(backend='any')", "Whether the backend can connect processes.",
      distributed::is_available);
  def(m, "init(strict=False, backend='any', *, all_gather_factory: Any = None) -> Group",
      "The group of all processes.\n\n"
      "Without a backend that is this process alone, or with `strict` a RuntimeError.",
      [](bool strict, const std::string& backend, Argument /*all_gather_factory*/) {
        return distributed::init(strict, backend);
      });

  constexpr const char* kCollective = "(x, *, group=None, stream=None)";
  def(m, concat("all_sum", kCollective), "The sum of the members' arrays.", distributed::all_sum);
  def(m, concat("all_max", kCollective), "The elementwise maximum of the members' arrays.",
      distributed::all_max);
  def(m, concat("all_min", kCollective), "The elementwise minimum of the members' arrays.",
      distributed::all_min);
  def(m, concat("all_gather", kCollective), "The members' arrays, joined along the first axis.",
      distributed::all_gather);
  def(m, concat("sum_scatter", kCollective),
      "This member's share of the first axis of the members' sum.", distributed::sum_scatter);

  def(m, "send(x, dst, *, group=None, stream=None)",
      "`x`, which is sent to the member of rank `dst` when the result is evaluated.",
      distributed::send);
  def(m, "recv(shape, dtype, src, *, group=None, stream=None)",
      "An array from the member of rank `src`.", distributed::recv);
  def(m, "recv_like(x, src, *, group=None, stream=None)",
      "An array with the shape and dtype of `x`, from the member of rank `src`.",
      distributed::recv_like);
}

}  // namespace mlx_like::python
