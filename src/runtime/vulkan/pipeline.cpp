#include "runtime/vulkan/pipeline.h"

#include "runtime/device/cache.h"

namespace warpsmith::vulkan {

Pipeline make_pipeline(const Context& context, const Binary& binary) {
  constexpr std::string_view kKind = "pipelines";
  const Loader& api = context.api;
  const Adapter& adapter = context.adapter;
  Pipeline pipeline{.facts = read_spirv(binary.spirv)};
  for (const uint32_t capability : pipeline.facts.capabilities) {
    if (const auto feature = adapter.missing.find(capability); feature != adapter.missing.end())
      fail<Undecided>("{} needs {}, which the Vulkan device {} lacks", binary.name, feature->second,
                      adapter.target.name);
  }

  const std::string key =
      std::string(std::begin(adapter.properties.pipelineCacheUUID), std::end(adapter.properties.pipelineCacheUUID)) +
      adapter.target.name + binary.key;
  const std::optional<std::string> stored = Cache().get(kKind, key);
  const auto cache = context.create(api.vkCreatePipelineCache, api.vkDestroyPipelineCache,
                                    VkPipelineCacheCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                                              .initialDataSize = stored ? stored->size() : 0,
                                                              .pInitialData = stored ? stored->data() : nullptr},
                                    "read a pipeline cache");
  const auto module =
      context.create(api.vkCreateShaderModule, api.vkDestroyShaderModule,
                     VkShaderModuleCreateInfo{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                              .codeSize = binary.spirv.size(),
                                              .pCode = reinterpret_cast<const uint32_t*>(binary.spirv.data())},
                     "load " + binary.name);
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo size{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(adapter.target.subgroup_size())};
  const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                         .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                   .pNext = adapter.pins_subgroups ? &size : nullptr,
                                                   .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                                                   .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                   .module = module.get(),
                                                   .pName = "main"},
                                         .layout = context.layout.get()};
  VkPipeline made = nullptr;
  check(api.vkCreateComputePipelines(context.device.get(), cache.get(), 1, &info, nullptr, &made),
        "compile " + binary.name);
  pipeline.handle = context.own(made, api.vkDestroyPipeline);

  if (size_t bytes = 0;
      !stored && api.vkGetPipelineCacheData(context.device.get(), cache.get(), &bytes, nullptr) == VK_SUCCESS) {
    std::string data(bytes, '\0');
    if (api.vkGetPipelineCacheData(context.device.get(), cache.get(), &bytes, data.data()) == VK_SUCCESS)
      Cache().put(kKind, key, data.substr(0, bytes));
  }
  return pipeline;
}

}  // namespace warpsmith::vulkan
