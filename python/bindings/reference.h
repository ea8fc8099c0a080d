#pragma once

#include "bindings.h"

namespace warpsmith::python {

/// For each tensor, the bytes of its span as a PyTorch tensor that owns nothing, or None if it is empty.
nb::list byte_spans(InputPointers tensors, const std::vector<TensorSpec>& specs, const Device& device);

/// Calls `function` with the inputs' byte spans, whether eager values are wanted, None or a seed with how far each
/// type's steps are to move, and None or the spans of the choices in `outputs` with how near a tie is. It and `device`
/// must stay alive. It yields (output, first, count, address of the exact values, address of the eager ones or 0).
Reference python_reference(nb::handle function, const std::vector<TensorSpec>& inputs,
                           const std::vector<TensorSpec>& outputs, const Device& device, bool shows_answers = false);

/// Runs a reference under the interpreter's lock. An exception of Python's says that it refuses its inputs.
void refusing(const std::function<void()>& run);

/// Makes `function` the reference for `graph`, unless it is None.
void set_reference(TuneOptions& options, nb::handle function, const Graph& graph, const Device& device);

/// What a problem says of itself, beside its reference.
void bind_declarations(nb::module_& module);

}  // namespace warpsmith::python
