#include "apps/generate/step_job.h"

#include <utility>

#include "compiler/megakernel/plans.h"
#include "ir/support/text.h"
#include "tune/driver.h"
#include "tune/region_verdicts.h"

namespace warpsmith::decode {
namespace {

class StepJob : public Job {
 public:
  StepJob(Fusion step, bool as_tasks, const std::shared_ptr<Device>& device, const TuneOptions& options)
      : Job(device, options), step_(std::move(step)), as_tasks_(as_tasks) {}

 private:
  Planning plan() override { return (as_tasks_ ? megakernel::plan_tasks : plan_regions)(step_, device_->target()); }

  /// Goes on from the task that was last rejected.
  Verdict verify(const Tuned& /*tuned*/, const Planning& planning) override {
    Verdict verdict;
    if (device_->simulated() && options_.will_run) return verdict;
    for (; next_ < planning.tasks.size(); ++next_) {
      const Planning::Task& task = planning.tasks[next_];
      verdict = verify_region(planning.region(task), task.plans[task.chosen], device_, options_.level);
      if (!verdict.accepted()) break;
    }
    return verdict;
  }

  std::optional<std::string> retreat(Planning& planning) override {
    Planning::Task& task = planning.tasks[next_];
    if (task.plans.size() == 1) return std::nullopt;
    task.plans.erase(task.plans.begin() + static_cast<int64_t>(std::exchange(task.chosen, 0)));
    return "other kernels for the " + summary(planning.region(task));
  }

  std::optional<std::string> cache_key() const override {
    std::string key = fmt::format("step {} {} {}\n", as_tasks_, step_.inputs, step_.outputs);
    for (const SizedTensor& tensor : step_.tensors) key += fmt::format("{} {}\n", tensor.name, tensor.type_text());
    for (const Fusion::Part& part : step_.parts)
      key += fmt::format("{}\n{}\n", join(part.tensors), signature(part.region));
    return key;
  }

  const Fusion step_;
  const bool as_tasks_;
  size_t next_ = 0;
};

}  // namespace

Tuned tune_step(Fusion step, bool as_tasks, const std::shared_ptr<Device>& device, const TuneOptions& options) {
  return StepJob(std::move(step), as_tasks, device, options).run();
}

}  // namespace warpsmith::decode
