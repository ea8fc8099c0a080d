#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace warpsmith::python {

namespace nb = nanobind;
using namespace nb::literals;

/// One for each file of this folder. module.cpp calls them in order, and warpsmith/_engine.pyi gives their types.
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
void bind_training(nb::module_& module);
void bind_explore(nb::module_& module);

}  // namespace warpsmith::python
