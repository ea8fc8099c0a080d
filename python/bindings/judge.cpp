#include "bindings.h"
#include "python_candidate.h"
#include "reference.h"

namespace warpsmith::python {
namespace {

/// `make` gives the Python reference, under the interpreter's lock.
Reference lazy_reference(std::function<nb::object()> make, const std::vector<TensorSpec>& specs,
                         const std::shared_ptr<Device>& device) {
  return [make = std::move(make), specs, device](InputPointers inputs, const ReferenceRequest& request,
                                                 const ExpectedSink& sink) {
    refusing([&] {
      const nb::object reference = make();
      python_reference(reference, specs, {}, *device)(inputs, request, sink);
    });
  };
}

/// `trace(shapes, backward)` gives None, or a Trace, a function that makes its reference for given input specs, and
/// whether it leaves ties open. If so, the function also takes the outputs' specs and byte spans, and an order.
Tracer python_tracer(const nb::callable& trace, const std::shared_ptr<Device>& device) {
  return [trace = held(trace), device](const std::vector<Extents>& shapes, bool backward) -> std::optional<Trace> {
    const nb::gil_scoped_acquire acquired;
    const nb::object result = (*trace)(shapes, backward);
    if (result.is_none()) return std::nullopt;
    auto traced = nb::cast<Trace>(result[0]);
    const auto make = held(result[1]);
    traced.reference = [make, device](const std::vector<TensorSpec>& specs) {
      return lazy_reference([=] { return (*make)(specs); }, specs, device);
    };
    if (!nb::cast<bool>(result[2])) return traced;
    traced.break_ties = [make, device](const Arena& arena, int order) {
      const auto guided = [make, &arena, order] {
        const std::vector<TensorSpec> outputs = arena.signature().outputs;
        const nb::list spans = byte_spans({arena.outputs().data(), outputs.size()}, outputs, arena.device());
        return (*make)(arena.signature().inputs, nb::make_tuple(outputs, spans, order));
      };
      return lazy_reference(guided, arena.signature().inputs, device);
    };
    return traced;
  };
}

void bind_problems(nb::module_& module) {
  using Role = ExampleInput::Role;
  nb::enum_<Role>(module, "Role")
      .value("ARGUMENT", Role::Argument)
      .value("PARAMETER", Role::Parameter)
      .value("BUFFER", Role::Buffer)
      .value("CONSTANT", Role::Constant);
  nb::class_<ExampleInput>(module, "ExampleInput")
      .def("__init__", [](ExampleInput* self, const TensorSpec& spec, Role role, double low, double high, double size,
                          uintptr_t address, const std::vector<double>& values) {
        new (self) ExampleInput{spec, role, low, high, size, reinterpret_cast<const void*>(address), values};
      });
  using Specs = std::vector<TensorSpec>;
  nb::class_<OperatorCall>(module, "OperatorCall")
      .def(nb::init<std::string, Specs, Specs, std::optional<int>, bool, std::vector<int>, std::vector<int>,
                    std::vector<double>, std::vector<std::string>, double>(),
           "name"_a, "inputs"_a, "outputs"_a, "axis"_a.none(), "is_view"_a, "reads"_a, "writes"_a, "numbers"_a,
           "switches"_a, "repeats"_a)
      .def_ro("name", &OperatorCall::name)
      .def_ro("numbers", &OperatorCall::numbers);
  nb::class_<Trace>(module, "Trace").def(nb::init<Specs, Specs, std::vector<OperatorCall>, std::vector<int>, bool>());
  nb::class_<Problem>(module, "JudgedProblem").def_ro("name", &Problem::name);
  module.def("with_declarations", with_declarations, "problem"_a, "declared"_a);
  module.def("graph_problem", graph_problem);
  module.def("input_names", [](const Graph& graph) { return transformed(graph.inputs(), &Port::name); });
  module.def("traced_problem",
             [](const std::shared_ptr<Device>& device, const std::string& name, const std::vector<ExampleInput>& inputs,
                std::pair<bool, bool> tf32, const nb::callable& trace) {
               return traced_problem(name, inputs, {tf32.first, tf32.second}, python_tracer(trace, device));
             });
}

void bind_submissions(nb::module_& module) {
  nb::class_<CandidateFile>(module, "CandidateFile")
      .def(nb::init<std::string, std::string, std::string, bool>(), "name"_a, "text"_a, "setup"_a = "",
           "modules_use_triton"_a = false)
      .def_ro("name", &CandidateFile::name)
      .def_ro("text", &CandidateFile::text)
      .def_ro("setup", &CandidateFile::setup);
  nb::class_<Submission>(module, "Submission").def_ro("code", &Submission::code);
  module.def("isolated_kernels", isolated_kernels);
  module.def("isolated_python", isolated_python);
  module.def("trusted_python", [](const CandidateFile& file, const std::shared_ptr<Candidate>& code) {
    return Submission{file.name, python_domain(file), code};
  });
  module.def("prepare_process", prepare_process);
  module.def("isolated_schedule", isolated_schedule);
  nb::class_<Candidate>(module, "Candidate").doc() = "Code that the judge can call and time.";
  module.def("python_candidate", python_candidate);
  module.def("serve_candidate", [](const std::string& device, const nb::callable& load) {
    const nb::gil_scoped_release released;
    serve_candidate(device, [&](const CandidateFile& file) {
      return blaming_python([&] { return python_candidate(open_device(device), load(file)); });
    });
  });
}

}  // namespace

void bind_judge(nb::module_& module) {
  bind_problems(module);
  bind_submissions(module);
  bind_call_report(module);
  nb::class_<JudgeOptions>(module, "JudgeOptions")
      .def(nb::init<>())
      .def_rw("level", &JudgeOptions::level)
      .def_rw("fixed_shapes", &JudgeOptions::fixed_shapes)
      .def_rw("reduced_shapes", &JudgeOptions::reduced_shapes)
      .def_rw("seed", &JudgeOptions::seed, nb::arg().none())
      .def_rw("tolerance_scale", &JudgeOptions::tolerance_scale)
      .def_rw("required_instructions", &JudgeOptions::required_instructions)
      .def_rw("least_own_share", &JudgeOptions::least_own_share)
      .def_rw("timed", &JudgeOptions::timed)
      .def_rw("progress", &JudgeOptions::progress)
      .def("add_baseline", [](JudgeOptions& options, const std::string& name, const std::shared_ptr<Candidate>& code) {
        options.baselines.push_back({name, code});
      });
  module.def("judge", judge, Unlocked());
  module.def(
      "replay",
      [](const std::shared_ptr<Device>& device, const Problem& problem, const Submission& submission,
         const std::string& counterexample, double scale) {
        const Replayed result = replay(device, problem, submission, counterexample, scale);
        return std::pair(result.same_inputs, result.failure);
      },
      Unlocked());
  module.def("parse_verdict", parse_verdict);
  module.def("record_verdict", record_verdict, "verdict"_a, "problem_key"_a, "form"_a, "text"_a,
             "microseconds"_a.none(), "source"_a);
}

}  // namespace warpsmith::python
