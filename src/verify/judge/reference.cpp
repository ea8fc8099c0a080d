#include "verify/judge/reference.h"

#include <bit>
#include <cmath>

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "runtime/device/random_fill.h"
#include "runtime/device/sweep.h"
#include "verify/judge/tolerance.h"

namespace warpsmith {
namespace {

/// `graph` with each result rounded to the type that it is computed in, so that it overflows where kernels do.
Graph at_own_precision(const Graph& graph) {
  return rewrite_with_bodies(graph, [](Graph& copy, const Node& node) {
    const NodeId id = copy.add(node);
    const bool computes = node.primitive == Primitive::Elementwise || node.reducer.has_value();
    if (!computes || compute_type(node.dtype) != DType::F32) return id;
    return copy.convert(Op::Cast, copy.convert(Op::RoundTo, id, DType::F32), node.dtype);
  });
}

bool rounds(Op op) {
  return (op >= Op::Add && op <= Op::Div) || op == Op::Pow || op == Op::Atan2 || op == Op::Hypot ||
         (op >= Op::Exp && op <= Op::QuickExp2);
}

/// Steps of float32 and float64 move as those of a PyTorch reference do: equal results alike, exact ones not at all,
/// and a third of the nodes never, since a kernel may fuse one of two products into the sum that takes them.
StepChange moving(const StepPerturbation& steps) {
  return [steps](NodeId id, const Node& node, double x) {
    if (!rounds(node.op) || is_narrow_float(node.dtype) || !std::isfinite(x) || round_to(DType::F32, x) == x ||
        derive_seed(steps.seed, id) % 3 == 0)
      return x;
    const auto noise = static_cast<int64_t>(derive_seed(steps.seed, std::bit_cast<uint64_t>(std::abs(x))));
    return x + x * (std::ldexp(static_cast<double>(noise), -63) * steps.share * step_uncertainty(node.dtype));
  };
}

Memory uploaded_as(Device& device, const Elements& elements, const TensorSpec& spec) {
  std::vector<char> bytes(spec.numel() * size_of(spec.dtype));
  for (size_t i = 0; i < elements.reals.size(); ++i) write_real(spec.dtype, bytes.data(), i, elements.reals[i]);
  for (size_t i = 0; i < elements.integers.size(); ++i)
    write_integer(spec.dtype, bytes.data(), i, elements.integers[i]);
  return uploaded(device, bytes.data(), bytes.size());
}

std::vector<Memory> outputs_of(Device& device, const Program& program, InputPointers inputs) {
  std::vector<Memory> outputs;
  const std::vector<void*> pointers = allocate_each(device, program.executable().outputs, outputs);
  const Memory workspace = device.allocate(program.executable().workspace_bytes);
  program.run(inputs, pointers, workspace.get(), nullptr);
  device.synchronize();
  return outputs;
}

}  // namespace

Reference graph_reference(std::shared_ptr<Device> device, Graph graph, std::vector<TensorSpec> layouts) {
  return [device = std::move(device), graph = std::move(graph), layouts = std::move(layouts)](
             InputPointers inputs, const ReferenceRequest& request, const ExpectedSink& sink) {
    std::vector<std::vector<char>> copies;
    std::vector<const void*> pointers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorSpec port = graph.spec(graph.inputs()[i]);
      pointers.push_back(
          copies.emplace_back(downloaded_as(*device, inputs[i], layouts.empty() ? port : layouts[i], port)).data());
    }
    const std::vector<Elements> exact = evaluate(graph, pointers, request.steps ? moving(*request.steps) : nullptr);
    const std::vector<Elements> eager =
        request.with_eager ? evaluate(at_own_precision(graph), pointers) : std::vector<Elements>{};
    for (size_t o = 0; o < exact.size(); ++o) {
      const TensorSpec spec = graph.spec(graph.outputs()[o]);
      const void* values =
          is_float(spec.dtype) ? static_cast<const void*>(exact[o].reals.data()) : exact[o].integers.data();
      const Memory wide = uploaded(*device, values, 8 * spec.numel());
      const Memory narrow = request.with_eager ? uploaded_as(*device, eager[o], spec) : nullptr;
      sink({static_cast<int>(o), 0, spec.numel(), wide.get(), narrow.get()});
    }
  };
}

Reference program_reference(std::shared_ptr<Device> device, std::shared_ptr<const Program> exact,
                            std::shared_ptr<const Program> eager) {
  for (const TensorSpec& spec : exact->executable().outputs) {
    ensure(spec.dtype == DType::F64 || spec.dtype == DType::I64, "a reference program must write f64 and i64");
  }
  return [device = std::move(device), exact = std::move(exact), eager = std::move(eager)](
             InputPointers inputs, const ReferenceRequest& request, const ExpectedSink& sink) {
    if (request.steps) return;
    const std::vector<Memory> wide = outputs_of(*device, *exact, inputs);
    const auto narrow =
        request.with_eager && eager ? outputs_of(*device, *eager, inputs) : std::vector<Memory>(wide.size());
    for (size_t o = 0; o < wide.size(); ++o) {
      sink({static_cast<int>(o), 0, exact->executable().outputs[o].numel(), wide[o].get(), narrow.at(o).get()});
    }
  };
}

}  // namespace warpsmith
