#include "python/src/binding/signature.h"

#include <algorithm>

namespace mlx_like::python {
namespace {

using Kind = Signature::Entry::Kind;

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// Removes and returns the text before the first separator that is outside brackets.
std::string_view take_until(std::string_view& text, char separator) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth > 0 || text[end] != separator); ++end) {
    if (text[end] == '(' || text[end] == '[') ++depth;
    if (text[end] == ')' || text[end] == ']') --depth;
  }
  const std::string_view taken = trimmed(text.substr(0, end));
  text = trimmed(text.substr(std::min(end + 1, text.size())));
  return taken;
}

nb::object evaluate(const std::string& expression, nb::handle globals) {
  if (expression.empty()) return {};
  if (expression == "None") return nb::none();
  return owned(PyRun_String(expression.c_str(), Py_eval_input, globals.ptr(), globals.ptr()));
}

}  // namespace

Signature::Signature(std::string_view text, nb::handle globals) : name(take_until(text, '(')) {
  std::string_view list = take_until(text, ')');
  if (text.starts_with("->")) result = trimmed(text.substr(2));

  Kind next = Kind::ordinary;
  while (!list.empty()) {
    std::string_view item = take_until(list, ',');
    if (item == "/") {
      for (Entry& earlier : parameters) earlier.kind = Kind::positional_only;
      continue;
    }
    Kind kind = next;
    if (item.starts_with('*')) {
      next = Kind::keyword_only;
      item.remove_prefix(1);
      if (item.empty()) continue;
      kind = Kind::variadic;
      is_variadic_ = true;
    }
    std::string_view declaration = take_until(item, '=');
    Entry& entry = parameters.emplace_back();
    entry.kind = kind;
    entry.name = take_until(declaration, ':');
    entry.annotation = declaration;
    entry.default_text = item;
    entry.interned_name = owned(PyUnicode_InternFromString(entry.name.c_str()));
    entry.default_value = evaluate(entry.default_text, globals);
    if (kind < Kind::variadic) ++most_positional_;
  }
}

void Signature::prepare() {
  defaults_.clear();
  keywords_.clear();
  for (const Entry& entry : parameters) {
    defaults_.push_back({entry.default_value.ptr(), name.c_str(), entry.name.c_str()});
    if (!entry.default_value.is_valid()) end_of_required_ = defaults_.size();
    const bool has_keyword = entry.kind == Kind::ordinary || entry.kind == Kind::keyword_only;
    keywords_.push_back(has_keyword ? entry.interned_name.ptr() : nullptr);
  }
}

size_t Signature::index_of_keyword(PyObject* keyword) const {
  const auto text = Argument{keyword, name.c_str(), "keyword"}.as<std::string>();
  const auto found = std::ranges::find(parameters, text, &Entry::name);
  if (found == parameters.end()) {
    fail<TypeError>(name, "There is no parameter `", text, "` in ", *this, ".");
  }
  if (found->kind == Kind::positional_only || found->kind == Kind::variadic) {
    fail<TypeError>(name, "`", found->name, "` must be passed by position.");
  }
  return found - parameters.begin();
}

nb::object Signature::match(PyObject* const* values, size_t positional, PyObject* keywords,
                            Argument* matched) const {
  const size_t count = keywords_.size();
  const size_t leading = std::min(positional, most_positional_);
  std::ranges::copy(defaults_, matched);
  for (size_t i = 0; i < leading; ++i) matched[i].object = values[i];

  nb::object rest;
  if (is_variadic_) {
    rest = owned(PyTuple_New(static_cast<Py_ssize_t>(positional - leading)));
    for (size_t i = leading; i < positional; ++i) {
      PyTuple_SET_ITEM(rest.ptr(), i - leading, Py_NewRef(values[i]));
    }
    matched[most_positional_].object = rest.ptr();
  } else if (positional > leading) {
    fail<TypeError>(name, positional, " positional arguments are too many for ", *this, ".");
  }

  const size_t keyword_count = keywords == nullptr ? 0 : PyTuple_GET_SIZE(keywords);
  for (size_t i = 0; i < keyword_count; ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    // Names that are written in a program are interned.
    size_t place = leading;
    while (place < count && keywords_[place] != keyword) ++place;
    if (place == count) place = index_of_keyword(keyword);
    if (place < leading) fail<TypeError>(name, "`", matched[place].name, "` is given twice.");
    matched[place].object = values[positional + i];
  }

  for (size_t i = leading; i < end_of_required_; ++i) {
    if (matched[i].object == nullptr) {
      fail<TypeError>(name, "`", matched[i].name, "` is missing from a call of ", *this, ".");
    }
  }
  return rest;
}

nb::object Signature::to_inspect() const {
  const nb::module_ inspect = nb::module_::import_("inspect");
  const nb::object parameter = inspect.attr("Parameter");
  nb::list list;
  for (const Entry& entry : parameters) {
    const nb::object fallback =
        entry.default_value.is_valid() ? entry.default_value : nb::object(parameter.attr("empty"));
    list.append(parameter(entry.interned_name, static_cast<int>(entry.kind),
                          nb::arg("default") = fallback));
  }
  return inspect.attr("Signature")(list);
}

std::string to_string(const Signature& signature) {
  std::string list;
  const auto add = [&list](const std::string& item) { list += (list.empty() ? "" : ", ") + item; };
  Kind last = Kind::ordinary;
  for (const Signature::Entry& entry : signature.parameters) {
    if (last == Kind::positional_only && entry.kind != last) add("/");
    if (last < Kind::variadic && entry.kind == Kind::keyword_only) add("*");
    add((entry.kind == Kind::variadic ? "*" : "") + entry.name);
    if (entry.name != "self") list += ": " + entry.annotation;
    if (!entry.default_text.empty()) list += " = " + entry.default_text;
    last = entry.kind;
  }
  if (last == Kind::positional_only) add("/");
  return concat(signature.name, '(', list, ") -> ", signature.result);
}

}  // namespace mlx_like::python
