#include "decode.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>

#include "apps/generate/decoder.h"
#include "compiler/megakernel/megakernel.h"
#include "compiler/megakernel/plans.h"

namespace warpsmith::python {
namespace {

std::string megakernel_of(const Graph& graph, const Device& device) {
  const Target& target = device.target();
  megakernel::Megakernel lowered = megakernel::lower(megakernel::plan_tasks(fuse(graph), target).schedule(), target);
  megakernel::plan_prefetches(lowered, target, megakernel::usual_prefetching(target));
  validate(lowered, target);
  return to_text(lowered);
}

}  // namespace

void bind_decode(nb::module_& module) {
  using decode::Decoder, decode::DecoderOptions, decode::Launching, decode::Llama, decode::Sampler, decode::StepReport;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  module.def("megakernel_of", megakernel_of, "graph"_a, "device"_a);
  nb::class_<Llama>(module, "Llama")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, double, std::vector<float>,
                    std::map<std::string, uintptr_t>>(),
           "layers"_a, "width"_a, "mlp_width"_a, "heads"_a, "key_heads"_a, "head_width"_a, "vocabulary"_a, "context"_a,
           "norm_epsilon"_a, "frequencies"_a, "weights"_a);
  module.def("check_prompt", decode::check_prompt, "model"_a, "prompt"_a, "new_tokens"_a);
  nb::class_<Sampler>(module, "Sampler")
      .def(nb::init<double, int64_t, double, uint64_t>(), "temperature"_a, "top_k"_a, "top_p"_a, "seed"_a);
  nb::enum_<Launching>(module, "Launching")
      .value("AUTO", Launching::Auto)
      .value("MEGAKERNEL", Launching::Megakernel)
      .value("GRAPH", Launching::Graph);
  nb::class_<DecoderOptions>(module, "DecoderOptions")
      .def(nb::init<>())
      .def_rw("launching", &DecoderOptions::launching)
      .def_rw("budget_seconds", &DecoderOptions::budget_seconds)
      .def_rw("progress", &DecoderOptions::progress);
  nb::class_<StepReport>(module, "StepReport")
      .def_ro("span", &StepReport::span)
      .def_ro("launches", &StepReport::launches)
      .def_ro("megakernel", &StepReport::megakernel)
      .def_ro("graph_microseconds", &StepReport::graph_microseconds)
      .def_ro("megakernel_microseconds", &StepReport::megakernel_microseconds)
      .def_ro("prefetch_bytes", &StepReport::prefetch_bytes)
      .def_ro("refusal", &StepReport::refusal)
      .def_ro("schedule", &StepReport::schedule);
  nb::class_<Decoder>(module, "Decoder")
      .def(nb::init<Llama, std::shared_ptr<Device>, DecoderOptions>(), "model"_a, "device"_a, "options"_a)
      .def("start", &Decoder::start, "prompt"_a, "new_tokens"_a, Released())
      .def("next", &Decoder::next, "sampler"_a, Released())
      .def("logits", &Decoder::logits)
      .def("reports", &Decoder::reports);
}

}  // namespace warpsmith::python
