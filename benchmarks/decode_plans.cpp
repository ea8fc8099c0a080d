// decode_plans [PLANS]: judges each region's best PLANS plans, among which a GPU's race chooses. It
// takes a small model's decoding and prefill steps, in bf16 and int8, on a GPU or else on the simulator.
#include <fmt/core.h>

#include <set>

#include "apps/generate/llama.h"
#include "compiler/megakernel/plans.h"
#include "tune/region_verdicts.h"
#include "verify/devices/open.h"

namespace {

using namespace warpsmith;

decode::Llama small_model(bool int8) {
  decode::Llama model{2, 256, 512, 4, 2, 64, 2500, 512, 1e-5};
  model.weights["head.norm"] = 0;
  for (const std::string layer : {"layer0", "layer1"}) {
    for (const char* name : {".qkv.norm", ".gate_up.norm"}) model.weights[layer + name] = 0;
    for (const char* name : {".qkv", ".out", ".gate_up", ".down"}) {
      if (int8) model.weights[layer + name + ".scale"] = 0;
    }
  }
  return model;
}

}  // namespace

int main(int count, char** arguments) {
  const size_t most = count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 16;
  const std::shared_ptr<Device> device = open_device();
  const Target& target = device->target();
  std::set<std::string> seen;
  int tried = 0;
  int wrong = 0;
  for (const bool int8 : {false, true}) {
    for (const bool prefill : {true, false}) {
      const decode::Llama model = small_model(int8);
      const Planning planning = prefill ? plan_regions(decode::prefill_step(model, 128, 256, target), target)
                                        : megakernel::plan_tasks(decode::decode_step(model, 512), target);
      for (const Planning::Task& task : planning.tasks) {
        if (!seen.insert(task.signature).second) continue;
        std::vector<Plan> plans = task.plans;
        plans.resize(std::min(plans.size(), most));
        for (const Plan& plan : plans) {
          ++tried;
          const Verdict verdict = verify_region(planning.region(task), plan, device, Level::Quick);
          if (verdict.accepted()) continue;
          ++wrong;
          fmt::print("{}: {}\n", plan.description(), verdict.reason());
        }
      }
    }
  }
  fmt::print("{} of {} plans for {} regions are wrong on {}\n", wrong, tried, seen.size(), device->name());
  return wrong == 0 ? 0 : 1;
}
