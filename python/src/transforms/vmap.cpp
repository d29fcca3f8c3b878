#include "mlx_like/transforms/vmap.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"
#include "python/src/runtime/streams.h"
#include "python/src/transforms/axes.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {
namespace {

class Mapped : public Transformed {
 public:
  Mapped(Argument given, Argument in_axes, Argument out_axes)
      : Transformed(given),
        in_axes_(nb::borrow(in_axes.object)),
        out_axes_(nb::borrow(out_axes.object)) {}

  nb::object call(const Call& call) override {
    if (!call.keywords().empty()) {
      fail<TypeError>("vmap", "A mapped function takes its arguments only by position.");
    }
    current_stream();
    const nb::tuple arguments = call.positional();
    const Argument in_axes{in_axes_.ptr(), "vmap", "in_axes"};
    const bool is_lone = arguments.size() == 1;
    if (!is_lone && is_list_or_tuple(in_axes_) && nb::len(in_axes_) != arguments.size()) {
      fail("vmap", "`in_axes` has ", nb::len(in_axes_), " entries, but the call has ",
           arguments.size(), " arguments.");
    }
    nb::object skeleton;
    std::vector<int> out_axes;
    const Function recorded = [&](const std::vector<array>& inputs) {
      const nb::object result = call_python(function, nb::tuple(refilled(arguments, inputs)));
      out_axes = axes_for({out_axes_.ptr(), "vmap", "out_axes"}, result, /*added=*/1);
      skeleton = skeleton_of(result);
      return arrays_in(result);
    };
    const std::vector<array> outputs =
        call_mapped(recorded, arrays_in(arguments),
                    axes_for(in_axes, is_lone ? call.values[0] : arguments.ptr()), out_axes);
    return refilled(skeleton, outputs);
  }

  int traverse(visitproc visit, void* arg) const override {
    Py_VISIT(in_axes_.ptr());
    Py_VISIT(out_axes_.ptr());
    return 0;
  }

 private:
  const nb::object in_axes_;
  const nb::object out_axes_;
};

}  // namespace

void bind_vmap(nb::module_& m) {
  def(m, "vmap(fun: Callable[P, R], in_axes: object = 0, out_axes: object = 0) -> Callable[P, R]",
      "A function that applies `fun` to each slice of its arguments, all at once.\n\n"
      "`in_axes` names the axes to slice, and `out_axes` those along which the results are\n"
      "stacked. Each is an int, None for what all slices share, or a tree of these that follows\n"
      "the arguments or the result as far down as it needs to.",
      [](Argument function, Argument in_axes, Argument out_axes) {
        return to_callable(std::make_unique<Mapped>(function, in_axes, out_axes));
      });
}

}  // namespace mlx_like::python
