#pragma once

#include <vulkan/vulkan_core.h>

#include <string_view>

#include "runtime/device/shared_library.h"

namespace warpsmith::vulkan {

// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name.
#define WARPSMITH_IMPORT(name) \
  Imported<decltype(::name)> name { library, #name }
// NOLINTEND(bugprone-macro-parentheses)

/// The loader is opened at run time, so that a machine without it loses nothing else.
struct Loader {
  void* library;
  WARPSMITH_IMPORT(vkEnumerateInstanceVersion);
  WARPSMITH_IMPORT(vkCreateInstance);
  WARPSMITH_IMPORT(vkDestroyInstance);
  WARPSMITH_IMPORT(vkEnumeratePhysicalDevices);
  WARPSMITH_IMPORT(vkGetPhysicalDeviceProperties2);
  WARPSMITH_IMPORT(vkGetPhysicalDeviceFeatures2);
  WARPSMITH_IMPORT(vkGetPhysicalDeviceMemoryProperties);
  WARPSMITH_IMPORT(vkGetPhysicalDeviceQueueFamilyProperties);
  WARPSMITH_IMPORT(vkEnumerateDeviceExtensionProperties);
  WARPSMITH_IMPORT(vkGetInstanceProcAddr);
  WARPSMITH_IMPORT(vkCreateDevice);
  WARPSMITH_IMPORT(vkDestroyDevice);
  WARPSMITH_IMPORT(vkGetDeviceQueue);
  WARPSMITH_IMPORT(vkCreateBuffer);
  WARPSMITH_IMPORT(vkDestroyBuffer);
  WARPSMITH_IMPORT(vkGetBufferMemoryRequirements);
  WARPSMITH_IMPORT(vkGetBufferDeviceAddress);
  WARPSMITH_IMPORT(vkAllocateMemory);
  WARPSMITH_IMPORT(vkFreeMemory);
  WARPSMITH_IMPORT(vkBindBufferMemory);
  WARPSMITH_IMPORT(vkMapMemory);
  WARPSMITH_IMPORT(vkCreateCommandPool);
  WARPSMITH_IMPORT(vkDestroyCommandPool);
  WARPSMITH_IMPORT(vkAllocateCommandBuffers);
  WARPSMITH_IMPORT(vkFreeCommandBuffers);
  WARPSMITH_IMPORT(vkBeginCommandBuffer);
  WARPSMITH_IMPORT(vkEndCommandBuffer);
  WARPSMITH_IMPORT(vkCreateFence);
  WARPSMITH_IMPORT(vkDestroyFence);
  WARPSMITH_IMPORT(vkResetFences);
  WARPSMITH_IMPORT(vkWaitForFences);
  WARPSMITH_IMPORT(vkQueueSubmit);
  WARPSMITH_IMPORT(vkCreateShaderModule);
  WARPSMITH_IMPORT(vkDestroyShaderModule);
  WARPSMITH_IMPORT(vkCreatePipelineCache);
  WARPSMITH_IMPORT(vkDestroyPipelineCache);
  WARPSMITH_IMPORT(vkGetPipelineCacheData);
  WARPSMITH_IMPORT(vkCreateComputePipelines);
  WARPSMITH_IMPORT(vkDestroyPipeline);
  WARPSMITH_IMPORT(vkCreatePipelineLayout);
  WARPSMITH_IMPORT(vkDestroyPipelineLayout);
  WARPSMITH_IMPORT(vkCreateDescriptorSetLayout);
  WARPSMITH_IMPORT(vkDestroyDescriptorSetLayout);
  WARPSMITH_IMPORT(vkCreateDescriptorPool);
  WARPSMITH_IMPORT(vkDestroyDescriptorPool);
  WARPSMITH_IMPORT(vkAllocateDescriptorSets);
  WARPSMITH_IMPORT(vkUpdateDescriptorSets);
  WARPSMITH_IMPORT(vkCmdBindPipeline);
  WARPSMITH_IMPORT(vkCmdBindDescriptorSets);
  WARPSMITH_IMPORT(vkCmdDispatch);
  WARPSMITH_IMPORT(vkCmdPipelineBarrier);
  WARPSMITH_IMPORT(vkCmdCopyBuffer);
  WARPSMITH_IMPORT(vkCmdFillBuffer);
  WARPSMITH_IMPORT(vkCreateQueryPool);
  WARPSMITH_IMPORT(vkDestroyQueryPool);
  WARPSMITH_IMPORT(vkCmdResetQueryPool);
  WARPSMITH_IMPORT(vkCmdWriteTimestamp);
  WARPSMITH_IMPORT(vkGetQueryPoolResults);
};

#undef WARPSMITH_IMPORT

/// Undecided if there is none for Vulkan 1.3.
const Loader& loader();

/// A KernelFault if the device was lost, and Undecided for any other failure to do the `deed`.
void check(VkResult result, std::string_view deed);

}  // namespace warpsmith::vulkan
