/* Runs the export in argv[1] on a device of this program's own, with zeros as inputs, and prints its first output. */
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>
#include <warpsmith/runtime.h>

int main(int argc, char** argv) {
  const VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo wishes = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = NULL;
  VkPhysicalDevice physical = NULL;
  uint32_t count = 1;
  if (argc != 2 || vkCreateInstance(&wishes, NULL, &instance) != VK_SUCCESS) return 9;
  if (vkEnumeratePhysicalDevices(instance, &count, &physical) < 0 || count == 0) return 9;

  VkPhysicalDeviceVulkan13Features v13 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceVulkan12Features v12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v13};
  VkPhysicalDeviceVulkan11Features v11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &v12};
  VkPhysicalDeviceFeatures2 features = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
  vkGetPhysicalDeviceFeatures2(physical, &features);
  const float priority = 1;
  const VkDeviceQueueCreateInfo queues = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                          .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features, .queueCreateInfoCount = 1,
                                   .pQueueCreateInfos = &queues};
  VkDevice device = NULL;
  VkQueue queue = NULL;
  if (vkCreateDevice(physical, &info, NULL, &device) != VK_SUCCESS) return 9;
  vkGetDeviceQueue(device, 0, 0, &queue);

  const warpsmith_vulkan own = {instance, physical, device, queue, 0};
  warpsmith_model* model = NULL;
  warpsmith_status status = warpsmith_open_on(argv[1], &own, &model);
  warpsmith_tensor tensor;
  for (char name[] = "in0"; status == WARPSMITH_OK && warpsmith_describe(model, name, &tensor) == WARPSMITH_OK;
       ++name[2]) {
    void* zeros = calloc(tensor.bytes, 1);
    status = warpsmith_write(model, name, zeros, tensor.bytes);
    free(zeros);
  }
  float output = 0;
  if (status == WARPSMITH_OK) status = warpsmith_run(model);
  if (status == WARPSMITH_OK) status = warpsmith_read(model, "out0", &output, sizeof output);
  status == WARPSMITH_OK ? printf("%.9g\n", output) : fprintf(stderr, "%s\n", warpsmith_last_error());
  warpsmith_close(model);
  /* The validation layer reports anything of the model's that is left. */
  vkDestroyDevice(device, NULL);
  vkDestroyInstance(instance, NULL);
  return (int)status;
}
