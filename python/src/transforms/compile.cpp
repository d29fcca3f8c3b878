#include <algorithm>
#include <iterator>

#include "mlx_like/transforms/compile.h"
#include "python/src/binding/function.h"
#include "python/src/binding/trees.h"
#include "python/src/binding/trees_in_place.h"
#include "python/src/runtime/streams.h"
#include "python/src/transforms/argument_key.h"

namespace mlx_like::python {
namespace {

using Arrays = std::vector<array>;

/// What goes with a recording, whose outputs are the result's arrays and then the state's. Only
/// threads that hold the GIL touch it.
struct Note {
  nb::object skeleton;
  size_t state_count = 0;
  /// The form in which the function leaves the tree `outputs`, and which a replay must find.
  RecordingCache::Constants state_form;
  /// What the key and the form refer to.
  nb::list held;

  void hold(const CallKey& key) {
    for (const nb::object& object : key.held) held.append(object);
  }
};

class Compiled : public Transformed {
 public:
  Compiled(Argument given, Argument inputs, Argument outputs, bool shapeless)
      : Transformed(given),
        inputs_(nb::borrow(inputs.object)),
        outputs_(nb::borrow(outputs.object)),
        cache_(shapeless) {}

  nb::object call(const Call& call) override {
    if (!is_compile_enabled()) return call_with_tree(function, call.tree());
    current_stream();
    CallKey key(call);
    const CallKey state(inputs_);
    key.append(state);
    if (const auto compiled = cache_.find(key.constants, key.arrays)) {
      const Note& note = *static_cast<const Note*>(compiled->note.get());
      if (outputs_.is(inputs_) ? fits(state, note) : fits(CallKey(outputs_), note)) {
        return deliver(note, compiled->replay(std::move(key.arrays)));
      }
    }
    return record(call, state);
  }

  int traverse(visitproc visit, void* arg) const override {
    Py_VISIT(inputs_.ptr());
    Py_VISIT(outputs_.ptr());
    for (const void* note : cache_.notes()) {
      Py_VISIT(static_cast<const Note*>(note)->skeleton.ptr());
      Py_VISIT(static_cast<const Note*>(note)->held.ptr());
    }
    return 0;
  }

  std::vector<const CompiledGraph*> recordings() const override { return cache_.unshared(); }

  void clear() override { cache_.clear(); }

 private:
  static bool fits(const CallKey& outputs, const Note& note) {
    return std::ranges::equal(outputs.constants, note.state_form);
  }

  nb::object record(const Call& call, const CallKey& key_of_state) {
    const auto note = std::make_shared<Note>();
    CallKey key(call, is_method());
    const size_t argument_count = key.arrays.size();
    key.append(key_of_state);
    note->hold(key);
    note->hold(key_of_state);
    const Function recorded = [&](std::span<const array> placeholders) {
      const nb::object arguments = refilled(call.tree(), placeholders.first(argument_count));
      TreeUpdate state(inputs_, placeholders.subspan(argument_count));
      try {
        const nb::object result = call_with_tree(function, arguments);
        note->skeleton = skeleton_of(result);
        CallKey left(outputs_);
        note->hold(left);
        note->state_count = left.arrays.size();
        note->state_form = std::move(left.constants);
        Arrays outputs = arrays_in(result);
        for (NodeRef& node : left.arrays) outputs.emplace_back(std::move(node));
        state.undo_outside(outputs_);
        return outputs;
      } catch (const std::exception&) {
        state.undo_outside(nb::none());
        throw;
      }
    };
    return deliver(*note, cache_.record(key.constants, key.arrays, recorded, note));
  }

  nb::object deliver(const Note& note, Inputs outputs) const {
    if (note.state_count == 0 && is_place_of_array(note.skeleton)) {
      return wrap(array(std::move(outputs[0])));
    }
    const Arrays arrays(std::make_move_iterator(outputs.begin()),
                        std::make_move_iterator(outputs.end()));
    const TreeUpdate state(outputs_, std::span(arrays).last(note.state_count));
    return refilled(note.skeleton, arrays);
  }

  const nb::object inputs_;
  const nb::object outputs_;
  RecordingCache cache_;
};

}  // namespace

void bind_compile(nb::module_& m) {
  def(m,
      "compile(fun: Callable[P, R], inputs: object = None, outputs: object = None, "
      "shapeless=False) -> Callable[P, R]",
      "A function that records the ops of `fun` once, and then repeats them without Python.\n\n"
      "It records again for other shapes, dtypes, constants or default streams, and with\n"
      "`shapeless` for other extents only if an op holds one. Arrays that `fun` captures are\n"
      "constants, but those in the tree `inputs` are read on each call, and those in `outputs` "
      "are\n"
      "written. Kernels are fused with or without this.",
      [](Argument function, Argument inputs, Argument outputs, bool shapeless) {
        return to_callable(std::make_unique<Compiled>(function, inputs, outputs, shapeless));
      });
  def(m, "enable_compile()", "Undoes `disable_compile`, and overrides MLX_DISABLE_COMPILE.",
      enable_compile);
  def(m, "disable_compile()", "Makes every compiled function call its original.", disable_compile);
}

}  // namespace mlx_like::python
