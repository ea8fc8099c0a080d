#include "reference.h"

#include <nanobind/ndarray.h>

#include "python_candidate.h"

namespace warpsmith::python {
namespace {

nb::object moves_of(const StepPerturbation& steps) {
  nb::dict sizes;
  for (const DType dtype : {DType::F16, DType::BF16, DType::F32, DType::F64})
    sizes[nb::cast(dtype)] = steps.share * step_uncertainty(dtype);
  return nb::make_tuple(steps.seed, sizes);
}

}  // namespace

nb::list byte_spans(InputPointers tensors, const std::vector<TensorSpec>& specs, const Device& device) {
  const int device_type = device.is_cuda() ? nb::device::cuda::value : nb::device::cpu::value;
  const int gpu = device.is_cuda() ? std::stoi(device.name().substr(device.name().find(':') + 1)) : 0;
  nb::list spans;
  for (size_t n = 0; n < tensors.size(); ++n) {
    const auto size = static_cast<size_t>(specs[n].bytes());
    const nb::ndarray<nb::pytorch, uint8_t> bytes(const_cast<void*>(tensors[n]), {size}, {}, {}, nb::dtype<uint8_t>(),
                                                  device_type, gpu);
    spans.append(size == 0 ? nb::none() : nb::cast(bytes, nb::rv_policy::reference));
  }
  return spans;
}

Reference python_reference(nb::handle function, const std::vector<TensorSpec>& inputs,
                           const std::vector<TensorSpec>& outputs, const Device& device, bool shows_answers) {
  return [function, inputs, outputs, &device, shows_answers](InputPointers tensors, const ReferenceRequest& request,
                                                             const ExpectedSink& sink) {
    const nb::gil_scoped_acquire acquired;
    const nb::object steps = request.steps ? moves_of(*request.steps) : nb::none();
    nb::object choices = nb::none();
    if (!request.choices.empty())
      choices = nb::make_tuple(byte_spans(request.choices.first(outputs.size()), outputs, device), request.near_tie);
    const bool shows = shows_answers && request.answers.size() >= outputs.size();
    const nb::list answers = byte_spans(request.answers.first(shows ? outputs.size() : 0), outputs, device);
    for (const nb::handle piece :
         function(byte_spans(tensors, inputs, device), request.with_eager, steps, choices, answers)) {
      const auto address = [&](int field) { return reinterpret_cast<const void*>(nb::cast<uintptr_t>(piece[field])); };
      sink({nb::cast<int>(piece[0]), nb::cast<int64_t>(piece[1]), nb::cast<int64_t>(piece[2]), address(3), address(4)});
    }
  };
}

void refusing(const std::function<void()>& run) {
  const nb::gil_scoped_acquire acquired;
  try {
    run();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    throw InputError(message_of(error));
  }
}

void set_reference(TuneOptions& options, nb::handle function, const Graph& graph, const Device& device) {
  if (function.is_none()) return;
  options.reference =
      python_reference(function, graph.specs(graph.inputs()), graph.specs(graph.outputs()), device, true);
  // The judge moves inputs a little, which may make those that a problem drew invalid.
  if (options.declared) {
    options.reference = [plain = options.reference](const auto&... arguments) {
      refusing([&] { plain(arguments...); });
    };
  }
}

}  // namespace warpsmith::python
