#include "runtime/vulkan/pipeline.h"

#include "runtime/device/cache.h"
#include "runtime/device/diagnosis.h"

namespace warpsmith::vulkan {

namespace {

/// A driver may do anything with a shader that asks too much.
void check_fit(const ShaderFacts& facts, const std::string& name, const Adapter& adapter) {
  for (const ShaderFacts::Need& need : facts.needs) {
    const auto offer = adapter.offers.find(need);
    if (offer == adapter.offers.end())
      fail("{} uses SPIR-V's capability or mode {}, which warpsmith does not turn on", name, need.first);
    if (const auto [feature, present] = offer->second; !present)
      fail<Undecided>("{} needs {}, which the Vulkan device {} lacks", name, feature, adapter.name());
  }
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  const auto within = [&](std::string_view what, double wanted, uint32_t most) {
    if (wanted > most) {
      fail_with({.symptoms = {Symptom::Oversized}}, "{} needs {} {}, and the Vulkan device {} has {}", name, wanted,
                what, adapter.name(), most);
    }
  };
  within("bytes of shared memory", static_cast<double>(facts.shared_bytes), limits.maxComputeSharedMemorySize);
  within("threads in a block", 1.0 * facts.block[0] * facts.block[1] * facts.block[2],
         adapter.target.features().threads.block);
  for (size_t n = 0; n < 3; ++n) within("threads along one axis", facts.block[n], limits.maxComputeWorkGroupSize[n]);
  for (size_t n = 0; n < facts.offsets.size(); ++n)
    within("bytes of arguments", facts.offsets[n] + 1.0 * facts.parameters[n].bytes, Pipeline::kArgumentBytes);
}

}  // namespace

Pipeline make_pipeline(const Context& context, const Binary& binary) {
  constexpr VkFlags kFull = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  constexpr std::string_view kKind = "pipelines";
  const Loader& api = context.api;
  const Adapter& adapter = context.adapter;
  Pipeline pipeline{.facts = read_spirv(binary.spirv)};
  check_fit(pipeline.facts, binary.name, adapter);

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
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = adapter.pins_subgroups ? &size : nullptr,
                .flags = pipeline.facts.block[0] % size.requiredSubgroupSize == 0 ? kFull : 0,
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
