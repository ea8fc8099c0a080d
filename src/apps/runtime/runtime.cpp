// The C library that runs exports for Vulkan.
#include "warpsmith/runtime.h"

#include <algorithm>

#include "ir/support/error.h"
#include "runtime/deploy/model.h"
#include "runtime/vulkan/vulkan_device.h"

struct warpsmith_model : warpsmith::deploy::Model {  // NOLINT(readability-identifier-naming)
  using Model::Model;
};

namespace warpsmith {
namespace {

thread_local std::string last_error;

warpsmith_status failed(warpsmith_status status, const std::exception& error) {
  last_error = error.what();
  return status;
}

warpsmith_status guarded(std::initializer_list<const void*> pointers, const auto& work) try {
  if (std::ranges::count(pointers, nullptr) > 0) fail("an argument is a null pointer");
  work();
  return WARPSMITH_OK;
} catch (const InputError& error) {
  return failed(WARPSMITH_BAD_INPUT, error);
} catch (const KernelFault& error) {
  return failed(WARPSMITH_FAULT, error);
} catch (const std::exception& error) {
  return failed(WARPSMITH_UNAVAILABLE, error);
}

warpsmith_model* opened(const char* folder, std::unique_ptr<vulkan::Context> context, int ordinal) {
  return new warpsmith_model(
      folder, std::make_shared<vulkan::VulkanDevice>(std::move(context), ordinal, vulkan::VulkanDevice::Compiler()));
}

}  // namespace
}  // namespace warpsmith

using namespace warpsmith;

const char* warpsmith_last_error() { return last_error.c_str(); }

warpsmith_status warpsmith_open(const char* folder, int device, warpsmith_model** model) {
  return guarded({folder, model}, [&] {
    *model = nullptr;
    *model = opened(folder, std::make_unique<vulkan::Context>(vulkan::adapter_at(device)), device);
  });
}

warpsmith_status warpsmith_open_on(const char* folder, const warpsmith_vulkan* vulkan, warpsmith_model** model) {
  const warpsmith_vulkan given = vulkan != nullptr ? *vulkan : warpsmith_vulkan{};
  return guarded({folder, given.instance, given.physical_device, given.device, given.queue, model}, [&] {
    *model = nullptr;
    vulkan::Adapter adapter({static_cast<VkInstance>(given.instance), [](VkInstance /*borrowed*/) {}},
                            static_cast<VkPhysicalDevice>(given.physical_device));
    adapter.queue_family = given.queue_family;
    *model = opened(folder,
                    std::make_unique<vulkan::Context>(std::move(adapter), static_cast<VkDevice>(given.device),
                                                      static_cast<VkQueue>(given.queue)),
                    0);
  });
}

void warpsmith_close(warpsmith_model* model) { delete model; }

warpsmith_status warpsmith_describe(const warpsmith_model* model, const char* name, warpsmith_tensor* tensor) {
  return guarded({model, name, tensor}, [&] {
    const TensorSpec& spec = model->spec(name);
    *tensor = {name_of(spec.dtype).data(), spec.shape.size(), spec.shape.data(),
               static_cast<size_t>(spec.numel() * size_of(spec.dtype))};
  });
}

warpsmith_status warpsmith_write(warpsmith_model* model, const char* name, const void* data, size_t bytes) {
  return guarded({model, name, bytes > 0 ? data : name}, [&] {
    model->write(name, {static_cast<const char*>(data), bytes});
  });
}

warpsmith_status warpsmith_read(warpsmith_model* model, const char* name, void* data, size_t bytes) {
  return guarded({model, name, bytes > 0 ? data : name}, [&] {
    const std::string elements = model->read(name);
    if (elements.size() != bytes)
      fail("{} is {}, which has {} bytes, not {}", name, model->spec(name).type_text(), elements.size(), bytes);
    elements.copy(static_cast<char*>(data), bytes);
  });
}

warpsmith_status warpsmith_run(warpsmith_model* model) {
  return guarded({model}, [&] { model->run(); });
}

warpsmith_status warpsmith_train_sgd(warpsmith_model* model, double learning_rate, double momentum,
                                     double weight_decay) {
  return guarded({model}, [&] { model->train(deploy::Sgd{learning_rate, momentum, weight_decay}); });
}

warpsmith_status warpsmith_train_adamw(warpsmith_model* model, double learning_rate, double beta1, double beta2,
                                       double epsilon, double weight_decay) {
  return guarded({model}, [&] { model->train(deploy::AdamW{learning_rate, beta1, beta2, epsilon, weight_decay}); });
}

warpsmith_status warpsmith_save(warpsmith_model* model, const char* path) {
  return guarded({model, path}, [&] { model->save(path); });
}

warpsmith_status warpsmith_load(warpsmith_model* model, const char* path) {
  return guarded({model, path}, [&] { model->load(path); });
}
