// Times work on a Vulkan device by the timestamps in its command buffers, which leave out the host's time between them.
#include "runtime/vulkan/recording.h"
#include "runtime/vulkan/vulkan_device.h"

namespace warpsmith::vulkan {
namespace {

class Timestamps final : public Stopwatch {
 public:
  explicit Timestamps(Context& context) : context_(context) {}

  double microseconds(const StreamWork& work, const StreamWork& lead_in) override {
    const std::lock_guard lock(context_.mutex);
    if (lead_in) lead_in(nullptr);
    const std::shared_ptr<void> stopper(nullptr, [this](void* /*nothing*/) { context_.timed_microseconds.reset(); });
    const double& total = context_.timed_microseconds.emplace(0);
    work(nullptr);
    return total;
  }

  StreamWork capture(const StreamWork& work) override {
    const std::lock_guard lock(context_.mutex);
    Batch batch;
    work(&batch);
    // The commands need what `work` holds.
    return [work, &context = context_, table = batch.table,
            recording =
                std::make_shared<Recording>(context_, batch.commands, std::ssize(batch.table))](Stream /*stream*/) {
      const std::lock_guard running(context.mutex);
      recording->run(table);
    };
  }

  std::vector<double> each_launch(const StreamWork& work) override {
    const std::lock_guard lock(context_.mutex);
    Batch batch;
    work(&batch);
    Recording recording(context_, batch.commands, std::ssize(batch.table), true);
    for (int run = 0; run < 2; ++run) recording.run(batch.table);  // the first warms up
    return recording.microseconds();
  }

 private:
  Context& context_;
};

}  // namespace

bool VulkanDevice::is_timed() const {
  return context_->adapter.timestamp_bits > 0 && context_->adapter.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_CPU;
}

std::unique_ptr<Stopwatch> VulkanDevice::stopwatch() { return std::make_unique<Timestamps>(*context_); }

}  // namespace warpsmith::vulkan
