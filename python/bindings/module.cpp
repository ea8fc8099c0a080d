#include "bindings.h"

NB_MODULE(_engine, module) {
  using namespace warpsmith;
  using namespace warpsmith::python;

  // What PyTorch's caches still hold when the interpreter exits is no leak.
  nb::set_leak_warnings(false);

  // A later registration is tried first, so a base comes before its subclasses.
  const nb::exception<Error> error(module, "Error");
  const nb::exception<InputError> input_error(module, "InputError", error);
  const nb::exception<aten::Unsupported> unsupported(module, "Unsupported", input_error);
  const nb::exception<Undecided> undecided(module, "Undecided", error);
  const nb::exception<KernelFault> kernel_fault(module, "KernelFault", error);
  const nb::exception<InternalError> internal_error(module, "InternalError", error);

  bind_graph(module);
  bind_aten(module);
  bind_device(module);
  bind_tune(module);
  bind_family(module);
  bind_dispatch(module);
  bind_overlaps(module);
  bind_confine(module);
  bind_judge(module);
  bind_check(module);
  bind_optimize(module);
  bind_suite(module);
  bind_sparse(module);
  bind_solve(module);
  bind_decode(module);
  bind_training(module);
  bind_explore(module);
}
