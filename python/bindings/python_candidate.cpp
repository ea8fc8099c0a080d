#include "python_candidate.h"

#include "reference.h"

namespace warpsmith::python {
namespace {

class PythonCandidate final : public LocalCandidate {
 public:
  PythonCandidate(std::shared_ptr<Device> device, nb::object runner)
      : LocalCandidate(std::move(device)), runner_(held(std::move(runner))) {}

  CallReport call(const Arena& arena, bool watch_closely) override {
    const Signature& signature = arena.signature();
    return blaming_python([&] {
      return nb::cast<CallReport>(runner_->attr("call")(signature, spans(arena.writable_inputs(), signature.inputs),
                                                        spans(arena.outputs(), signature.outputs), watch_closely));
    });
  }

  void simulate_too(bool on) override {
    blaming_python([&] { runner_->attr("simulates_too") = on; });
  }

 protected:
  std::optional<Batch> make_batch(const Signature& signature, const std::vector<std::vector<void*>>& inputs,
                                  bool in_graph, Stopwatch& /*stopwatch*/) override {
    return blaming_python([&]() -> std::optional<Batch> {
      nb::list calls;
      for (const std::vector<void*>& pointers : inputs) calls.append(spans(pointers, signature.inputs));
      const auto made = held(runner_->attr("batch")(signature, calls, in_graph));
      if (made->is_none()) return std::nullopt;

      Batch batch{.peak_bytes = nb::cast<int64_t>(made->attr("peak_bytes"))};
      // A graph is launched from here, so no Python runs while it is timed.
      auto* graph = reinterpret_cast<cuda::Handle>(nb::cast<uintptr_t>(made->attr("graph_address")));
      batch.run = [made, graph](Stream stream) {
        if (graph != nullptr) return cuda::check(cuda::driver().launch_graph(graph, stream), "launch a graph");
        blaming_python([&] { made->attr("run")(); });
      };
      batch.collect = [this, made, specs = signature.outputs](size_t call, OutputPointers outputs) {
        blaming_python([&] { made->attr("collect")(call, spans(outputs, specs)); });
      };
      return batch;
    });
  }

 private:
  nb::list spans(OutputPointers pointers, const std::vector<TensorSpec>& specs) const {
    return byte_spans({pointers.data(), pointers.size()}, specs, *device());
  }

  std::shared_ptr<nb::object> runner_;
};

/// In Python, a diagnosis is an error's `failure` and `symptoms`.
template <class Kind>
void carry_diagnoses(nb::handle type) {
  const auto translate = [](const std::exception_ptr& thrown, void* payload) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Diagnosed<Kind>& error) {
      const nb::handle kind = static_cast<PyObject*>(payload);
      const nb::object raised = kind(lossy(error.what()));
      raised.attr("failure") = name_of(error.code);
      raised.attr("symptoms") = error.symptom_names();
      PyErr_SetObject(kind.ptr(), raised.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
}

}  // namespace

void throw_as_own(const nb::python_error& error) {
  const nb::module_ engine = nb::module_::import_("warpsmith._engine");
  if (!error.matches(engine.attr("Error"))) throw InputError(message_of(error));
  const Diagnosis diagnosis = Diagnosis::named(nb::cast<std::string>(error.value().attr("failure")),
                                               nb::cast<std::vector<std::string>>(error.value().attr("symptoms")));
  if (error.matches(engine.attr("Undecided"))) throw Diagnosed<Undecided>(diagnosis, message_of(error));
  if (error.matches(engine.attr("KernelFault"))) throw Diagnosed<KernelFault>(diagnosis, message_of(error));
  throw Diagnosed<InputError>(diagnosis, message_of(error));
}

std::shared_ptr<nb::object> held(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* owned) {
            const nb::gil_scoped_acquire acquired;
            delete owned;
          }};
}

std::string message_of(const nb::python_error& error) {
  const nb::object bytes = nb::str(error.value()).attr("encode")("utf-8", "replace");
  return nb::cast<nb::bytes>(bytes).c_str();
}

std::shared_ptr<Candidate> python_candidate(std::shared_ptr<Device> device, nb::object runner) {
  return std::make_shared<PythonCandidate>(std::move(device), std::move(runner));
}

void bind_call_report(nb::module_& module) {
  module.attr("Error").attr("failure") = name_of(Failure::None);
  module.attr("Error").attr("symptoms") = nb::tuple();
  carry_diagnoses<InputError>(module.attr("InputError"));
  carry_diagnoses<KernelFault>(module.attr("KernelFault"));
  nb::class_<Signature>(module, "Signature")
      .def_ro("inputs", &Signature::inputs, nb::rv_policy::copy)
      .def_ro("outputs", &Signature::outputs, nb::rv_policy::copy)
      .def_ro("backward", &Signature::backward)
      .def_ro("updated", &Signature::updated);
  nb::class_<CallReport>(module, "CallReport")
      .def(nb::init<>())
      .def_rw("uses_atomics", &CallReport::uses_atomics)
      .def_rw("built_to_flush", &CallReport::built_to_flush)
      .def_rw("has_backward", &CallReport::has_backward)
      .def("start_results", [](CallReport& report) { report.returned.emplace(); })
      .def("add_result",
           [](CallReport& report, const std::string& type, bool on_device, const std::string& dtype,
              const Extents& shape, bool aliases_input, bool aliases_earlier) {
             report.returned.value().push_back({type, on_device, dtype, shape, aliases_input, aliases_earlier});
           })
      .def("add_kernel",
           [](CallReport& report, const std::string& name, const std::string& launched_by, double microseconds) {
             report.kernels.push_back({.name = name,
                                       .own = launched_by.empty() && !is_library_kernel(name),
                                       .microseconds = microseconds,
                                       .launched_by = launched_by});
           })
      .def("add_code", [](CallReport& report, const std::string& name, const std::string& ptx, int registers,
                          int spill_bytes, int shared_bytes) {
        for (CallReport::Kernel& kernel : report.kernels) {
          if (kernel.name != name) continue;
          kernel.resources = {registers, shared_bytes, 0, spill_bytes};
          for (std::string& found : instructions_in(ptx)) report.instructions.push_back(std::move(found));
          report.uses_atomics = report.uses_atomics || has_atomics(report.instructions);
        }
      });
}

}  // namespace warpsmith::python
