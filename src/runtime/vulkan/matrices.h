// What warpsmith uses of VK_KHR_cooperative_matrix, which is newer than Debian 12's headers.
#pragma once

#include <vulkan/vulkan_core.h>

namespace warpsmith::vulkan {

constexpr const char* kMatrixExtension = "VK_KHR_cooperative_matrix";

struct MatrixFeatures {
  uint32_t structure = 1000506000;
  void* next = nullptr;
  VkBool32 matrices = VK_FALSE;
  VkBool32 robust_access = VK_FALSE;
};

struct MatrixShape {
  static constexpr uint32_t kFloat16 = 0;
  static constexpr uint32_t kFloat32 = 1;
  static constexpr uint32_t kSubgroup = 3;

  uint32_t structure = 1000506001;
  void* next = nullptr;
  uint32_t m = 0, n = 0, k = 0;
  uint32_t a = 0, b = 0, c = 0, result = 0;  // types
  VkBool32 saturates = VK_FALSE;
  uint32_t scope = 0;
};

using ListMatrixShapes = VkResult(VKAPI_PTR*)(VkPhysicalDevice, uint32_t*, MatrixShape*);

}  // namespace warpsmith::vulkan
