#include <nanobind/stl/set.h>

#include "bindings.h"

namespace warpsmith::python {

void bind_decode(nb::module_& module) {
  using namespace decode;
  module.def("megakernel_of", megakernel_of, "graph"_a, "device"_a);
  nb::class_<StepShape>(module, "StepShape")
      .def(nb::init<int64_t, int64_t, int64_t>(), "batch"_a, "tokens"_a, "span"_a)
      .def_ro("batch", &StepShape::batch)
      .def_ro("tokens", &StepShape::tokens)
      .def_ro("span", &StepShape::span);
  nb::class_<Step>(module, "Step")
      .def(nb::init<Tuned, std::map<std::string, uintptr_t>, std::set<std::string>, bool>(), "tuned"_a, "weights"_a,
           "states"_a, "takes_blocks"_a);
  nb::class_<CausalModel>(module, "CausalModel")
      .def(nb::init<int64_t, int64_t, std::set<int64_t>, decltype(CausalModel::compile)>(), "vocabulary"_a, "context"_a,
           "stop_tokens"_a, "compile"_a);
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<double, double, int64_t, double, double, uint64_t>(), "repetition_penalty"_a = 1.0,
           "temperature"_a = 0.0, "top_k"_a = 0, "top_p"_a = 1.0, "min_p"_a = 0.0, "seed"_a = 0);
  nb::class_<DecoderOptions>(module, "DecoderOptions")
      .def(nb::init<>())
      .def_rw("launching", &DecoderOptions::launching)
      .def_rw("budget_seconds", &DecoderOptions::budget_seconds)
      .def_rw("progress", &DecoderOptions::progress);
  nb::class_<ChainReport>(module, "ChainReport")
      .def_ro("megakernel", &ChainReport::megakernel)
      .def_ro("graph_microseconds", &ChainReport::graph_microseconds)
      .def_ro("megakernel_microseconds", &ChainReport::megakernel_microseconds)
      .def_ro("refusal", &ChainReport::refusal);
  nb::class_<StepReport>(module, "StepReport")
      .def_ro("span", &StepReport::span)
      .def_ro("launches", &StepReport::launches)
      .def_ro("chains", &StepReport::chains)
      .def_ro("verdict", &StepReport::verdict);
  nb::class_<Decoder>(module, "Decoder")
      .def(nb::init<CausalModel, std::shared_ptr<Device>, DecoderOptions>(), "model"_a, "device"_a, "options"_a)
      .def("start", &Decoder::start, "prompts"_a, "new_tokens"_a.none(), "sampling"_a, Unlocked())
      .def("next", &Decoder::next, Unlocked())
      .def("logits", &Decoder::logits)
      .def("reports", &Decoder::reports);
}

}  // namespace warpsmith::python
