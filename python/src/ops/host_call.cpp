// Python functions as nodes of a graph.
#include "mlx_like/ops/host_call.h"

#include <cstddef>
#include <utility>

#include "python/src/array/operands.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/graph_callback.h"
#include "python/src/binding/slots.h"
#include "python/src/binding/stored_error.h"
#include "python/src/runtime/observing.h"

namespace mlx_like::python {
namespace {

using Arrays = std::vector<array>;

/// The base of a NumPy view. It keeps the array alive, and lends its memory for reading only.
struct Elements {
  PyObject base;
  const array* owner;
  const void* first;
};

PyTypeObject* elements_type = nullptr;

Elements* as_elements(PyObject* self) { return reinterpret_cast<Elements*>(self); }

int lend(PyObject* self, Py_buffer* view, int flags) {
  const Elements& elements = *as_elements(self);
  return PyBuffer_FillInfo(view, self, const_cast<void*>(elements.first),
                           static_cast<Py_ssize_t>(elements.owner->nbytes()), /*readonly=*/1,
                           flags);
}

void deallocate(PyObject* self) {
  delete as_elements(self)->owner;
  free_instance(self);
}

nb::object elements_of(const array& value, const void* first) {
  nb::object self = owned(PyType_GenericAlloc(elements_type, 0));
  as_elements(self.ptr())->owner = new array(value);
  as_elements(self.ptr())->first = first;
  return self;
}

nb::module_ import_for(const char* module, std::string_view need, std::string_view way_out = {}) {
  try {
    return nb::module_::import_(module);
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_ImportError)) throw;
    const std::string message =
        concat("[host_call] ", need, ". Install it with: pip install ", module, way_out);
    nb::raise_from(error, PyExc_ImportError, "%s", message.c_str());
  }
}

nb::module_ import_numpy() { return import_for("numpy", "The function's inputs need NumPy"); }

nb::object numpy_dtype_of(Dtype dtype) {
  const nb::object make = import_numpy().attr("dtype");
  if (dtype != bfloat16) return make(to_string(dtype).c_str());
  return make(import_for("ml_dtypes", "A bfloat16 input needs ml_dtypes",
                         ", or convert the input with astype(mx.float32).")
                  .attr("bfloat16"));
}

/// What the core runs on a stream's thread.
class PythonFunction {
 public:
  PythonFunction(nb::handle function, const Arrays& inputs, std::vector<Dtype> output_dtypes,
                 int first_output_rank)
      : function_(function),
        output_dtypes_(std::move(output_dtypes)),
        first_output_rank_(first_output_rank) {
    const nb::object name = nb::getattr(function, "__qualname__", nb::none());
    name_ = nb::isinstance<nb::str>(name)
                ? Argument{name.ptr(), "host_call", "fn"}.as<std::string>()
                : type_name_of(function);
    if (inputs.empty()) return;
    nb::list dtypes;
    for (const array& input : inputs) dtypes.append(numpy_dtype_of(input.dtype()));
    input_dtypes_ = SharedObject(std::move(dtypes));
    ndarray_class_ = SharedObject(import_numpy().attr("ndarray"));
  }

  const std::string& name() const { return name_; }
  const GraphCallback& callback() const { return function_; }

  Arrays operator()(const Arrays& inputs) const {
    // Finding the elements takes the core's locks, so it comes before the GIL.
    std::vector<const void*> elements;
    elements.reserve(inputs.size());
    for (const array& input : inputs) elements.push_back(input.bytes());

    const AcquiredGil gil;
    try {
      nb::list views;
      for (size_t i = 0; i < inputs.size(); ++i) {
        views.append(ndarray_class_.get()(shape_to_python(inputs[i].shape()),
                                          input_dtypes_.get()[i],
                                          elements_of(inputs[i], elements[i])));
      }
      // Its `__del__` must not run in a destructor here, in case Python exits meanwhile.
      const SharedObject result(call_python(function_.get(), nb::tuple(views)));
      return outputs_from(result.get());
    } catch (const nb::python_error& error) {
      note_running_site(error);
      throw StoredError(error);
    }
  }

 private:
  Arrays outputs_from(nb::handle result) const {
    if (result.is_none()) return {};
    const std::string description = concat("the result of ", name_);
    const Argument whole{result.ptr(), "host_call", description.c_str()};
    if (!is_list_or_tuple(result)) return {output_from(whole, 0)};

    // For one output, a list may be the array itself. Its items then have too low a rank.
    const bool may_be_one = output_dtypes_.size() == 1 && first_output_rank_ > 0;
    Arrays outputs;
    for (const nb::handle item : items_of(whole, "a sequence")) {
      outputs.push_back(output_from(whole.part(item), outputs.size()));
      if (may_be_one && outputs[0].ndim() < first_output_rank_) return {output_from(whole, 0)};
    }
    return may_be_one && outputs.empty() ? Arrays{output_from(whole, 0)} : outputs;
  }

  /// Python's numbers and NumPy's doubles go straight to the output's dtype, not by way of float32.
  array output_from(Argument value, size_t position) const {
    const bool is_for_the_core = is_array(value.object) || position >= output_dtypes_.size();
    return is_for_the_core ? construct(value) : construct(value, output_dtypes_[position]);
  }

  GraphCallback function_;
  SharedObject ndarray_class_;
  SharedObject input_dtypes_;
  std::string name_;
  std::vector<Dtype> output_dtypes_;
  int first_output_rank_;
};

template <class T>
std::vector<T> vector_of(Argument sequence, std::string_view expected) {
  std::vector<T> values;
  for (const nb::handle item : items_of(sequence, expected)) {
    values.push_back(sequence.part(item).as<T>());
  }
  return values;
}

Arrays call_on_host(Argument fn, Argument given_inputs, Argument output_shapes,
                    Argument output_dtypes, std::optional<StreamOrDevice> s) {
  if (PyCallable_Check(fn.object) == 0) fn.reject("callable");
  // One array is a sequence too, of rows that nobody means as the inputs.
  if (is_operand(given_inputs.object)) given_inputs.reject("a list of arrays");
  const auto inputs = given_inputs.as<Arrays>();
  const auto shapes = vector_of<Shape>(output_shapes, "a sequence of shapes");
  const auto dtypes = vector_of<Dtype>(output_dtypes, "a sequence of dtypes");
  const int first_rank = shapes.empty() ? 0 : static_cast<int>(shapes[0].size());
  const PythonFunction function(fn.object, inputs, dtypes, first_rank);
  Arrays outputs =
      host_call(function, inputs, shapes, dtypes, s.value_or(StreamOrDevice()), function.name());
  function.callback().set_holder(outputs[0].node()->inputs[0]->action);
  return outputs;
}

}  // namespace

void bind_host_call(nb::module_& m) {
  elements_type = make_type("mlx_like.core.Elements", sizeof(Elements),
                            Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                            {slot(Py_bf_getbuffer, lend), slot(Py_tp_dealloc, deallocate)});
  def(m,
      "host_call(fn: Callable[..., Any], inputs: Sequence[Operand], "
      "output_shapes: Sequence[int | Sequence[int]], output_dtypes: Sequence[Dtype], "
      "stream: StreamOrDevice = None)",
      "The lazy results of `fn(*inputs)`, which runs on a CPU stream's thread, once.\n\n"
      "`fn` gets read-only NumPy views, which it may keep. It returns an array, or a sequence of\n"
      "them, of the given shapes; they are copied, and converted to the given dtypes. Its "
      "exception\n"
      "is raised to whoever reads the results. It has no gradient.",
      call_on_host);
}

}  // namespace mlx_like::python
