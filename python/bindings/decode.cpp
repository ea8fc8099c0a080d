#include "bindings.h"

namespace warpsmith::python {

void bind_decode(nb::module_& module) {
  using decode::Decoder, decode::DecoderOptions, decode::Launching, decode::Llama, decode::Sampler, decode::StepReport;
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
      .def("start", &Decoder::start, "prompt"_a, "new_tokens"_a, Unlocked())
      .def("next", &Decoder::next, "sampler"_a, Unlocked())
      .def("logits", &Decoder::logits)
      .def("reports", &Decoder::reports);
}

}  // namespace warpsmith::python
