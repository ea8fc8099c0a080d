#pragma once

#include "bindings.h"

namespace warpsmith::python {

/// An object that may be copied and dropped without the interpreter's lock.
std::shared_ptr<nb::object> held(nb::object object);

std::string message_of(const nb::python_error& error);

/// Throws Undecided or a KernelFault if the exception is that, and an InputError otherwise, with its diagnosis.
[[noreturn]] void throw_as_own(const nb::python_error& error);

/// Calls into Python with its lock, and makes an exception there the engine's.
template <class Action>
auto blaming_python(Action action) {
  const nb::gil_scoped_acquire acquired;
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) throw;
    throw_as_own(error);
  }
}

/// `runner` is a warpsmith.judging.runner.ModelRunner.
std::shared_ptr<Candidate> python_candidate(std::shared_ptr<Device> device, nb::object runner);

void bind_call_report(nb::module_& module);

}  // namespace warpsmith::python
