#pragma once

#include "runtime/device/spirv.h"
#include "runtime/vulkan/context.h"

namespace warpsmith::vulkan {

struct Pipeline {
  /// The most that its uniform block may have.
  static constexpr int64_t kArgumentBytes = 4096;

  Owned<VkPipeline> handle;
  ShaderFacts facts;
};

/// Through the cache. Undecided, with the feature's name, if the device lacks one that the kernel uses.
Pipeline make_pipeline(const Context& context, const Binary& binary);

}  // namespace warpsmith::vulkan
