#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "apps/engine/engine.h"

namespace warpsmith::python {

namespace nb = nanobind;
using namespace nb::literals;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

inline nb::bytes as_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }
inline std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Messages may quote any bytes.
inline nb::str lossy(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

template <class Pointee = void>
std::vector<Pointee*> pointers_at(const std::vector<uintptr_t>& addresses) {
  return transformed(addresses, [](uintptr_t address) { return reinterpret_cast<Pointee*>(address); });
}

/// Python gives small structs as tuples of their members.
template <class Struct, class Tuple>
std::vector<Struct> structs_of(const std::vector<Tuple>& tuples) {
  const auto make = [](const auto&... members) { return Struct{members...}; };
  return transformed(tuples, [&](const Tuple& tuple) { return std::apply(make, tuple); });
}

/// A dict of `"name"_a = value` pairs.
template <class... Pairs>
nb::dict dict_of(Pairs&&... pairs) {
  return nb::borrow<nb::dict>(nb::dict().type()(std::forward<Pairs>(pairs)...));
}

/// One for each file of this folder. module.cpp calls them in order.
void bind_graph(nb::module_& module);
void bind_aten(nb::module_& module);
void bind_device(nb::module_& module);
void bind_tune(nb::module_& module);
void bind_family(nb::module_& module);
void bind_dispatch(nb::module_& module);
void bind_overlaps(nb::module_& module);
void bind_confine(nb::module_& module);
void bind_judge(nb::module_& module);
void bind_check(nb::module_& module);
void bind_optimize(nb::module_& module);
void bind_suite(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_solve(nb::module_& module);
void bind_decode(nb::module_& module);
void bind_training(nb::module_& module);
void bind_explore(nb::module_& module);

}  // namespace warpsmith::python
