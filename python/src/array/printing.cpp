#include "mlx_like/array/printing.h"

#include <vector>

#include "python/src/binding/function.h"

namespace mlx_like::python {
namespace {

struct PrintScope {
  PrintOptions options;
  /// One for each time that it has been entered and not left.
  std::vector<PrintOptions> outer;
};

}  // namespace

void bind_printing(nb::module_& m) {
  nb::class_<PrintOptions>(m, "PrintOptions", "How arrays are printed.")
      .def(nb::init<int>(), nb::arg("precision") = PrintOptions{}.precision)
      .def_rw("precision", &PrintOptions::precision,
              "Digits after the point. If negative, up to six significant digits.");

  const nb::class_<PrintScope> scope(m, "PrintOptionsContext",
                                     "The context manager of `printoptions`.");
  def(scope, "__enter__(self, /) -> PrintOptionsContext", "Sets the options.",
      [](PrintScope* self) {
        const PrintOptions outer = get_printoptions();
        set_printoptions(self->options);
        self->outer.push_back(outer);
        return nb::find(self);
      });
  def(scope, "__exit__(self, /, *exception: object)", "Restores the earlier options.",
      [](PrintScope* self, Argument /*exception*/) {
        if (self->outer.empty()) fail("printoptions", "The scope has not been entered.");
        set_printoptions(self->outer.back());
        self->outer.pop_back();
      });

  def(m, "get_printoptions() -> PrintOptions", "A copy of the options in force.", get_printoptions);
  def(m, "set_printoptions(precision=-1)",
      "Prints floats with this many digits after the point, or with -1 up to six significant ones.",
      [](int precision) { set_printoptions({precision}); });
  def(m, "printoptions(precision=-1) -> PrintOptionsContext",
      "A context manager inside which these options hold, for every thread.", [](int precision) {
        return PrintScope{{precision}, {}};
      });
}

}  // namespace mlx_like::python
