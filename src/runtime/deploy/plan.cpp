#include "runtime/deploy/plan.h"

#include "ir/support/json.h"
#include "ir/support/system.h"
#include "runtime/device/arguments.h"
#include "runtime/device/cache.h"
#include "runtime/device/spirv.h"

namespace warpsmith::deploy {

WARPSMITH_JSON_FIELDS(Roles, inputs, outputs, weights, constants, tied, routines, no_training)

namespace {

using Buffer = Executable::Buffer;

constexpr std::string_view kPlanFormat = "warpsmith vulkan";
constexpr int kVulkanPlanVersion = 1;
constexpr std::array<std::string_view, 3> kBufferKinds = {"input", "output", "scratch"};

Json json_of(const TensorSpec& spec) {
  return {{"name", spec.name},
          {"dtype", name_of(spec.dtype)},
          {"shape", spec.shape},
          {"strides", spec.strides},
          {"alignment", spec.alignment}};
}

TensorSpec spec_in(const Json& json) {
  TensorSpec spec{json.at("name"), enumerator_named(json.at("dtype"), DType::F64, "is no type"), json.at("shape"),
                  json.at("strides"), json.at("alignment")};
  if (spec.shape.size() != spec.strides.size() || spec.alignment < 1) fail("the layout of {} is malformed", spec.name);
  return spec;
}

Json json_of(const Buffer& buffer) {
  return {{"kind", kBufferKinds.at(static_cast<size_t>(buffer.kind))},
          {"index", buffer.index},
          {"offset", buffer.offset},
          {"steps", buffer.steps}};
}

Buffer buffer_in(const Json& json) {
  const auto kind = std::ranges::find(kBufferKinds, json.at("kind").get<std::string>()) - kBufferKinds.begin();
  return {static_cast<Buffer::Kind>(kind), json.at("index"), json.at("offset"), json.at("steps")};
}

Json json_of(const Executable::Launch& launch) {
  Json json = {{"shader", launch.source},    {"grid", launch.grid},
               {"threads", launch.block[0]}, {"shared_bytes", launch.shared_bytes},
               {"arguments", Json::array()}, {"written", Json::array()}};
  for (const Executable::Argument& argument : launch.arguments) {
    const auto* buffer = std::get_if<Buffer>(&argument);
    json["arguments"].push_back(buffer != nullptr ? json_of(*buffer) : Json(std::get<int64_t>(argument)));
  }
  for (const Buffer& buffer : launch.written) json["written"].push_back(json_of(buffer));
  return json;
}

Executable::Launch launch_in(const Json& json) {
  Executable::Launch launch{.source = json.at("shader"),
                            .kernel = "main",
                            .grid = json.at("grid"),
                            .block = {json.at("threads"), 1, 1},
                            .shared_bytes = json.at("shared_bytes")};
  for (const Json& argument : json.at("arguments")) {
    argument.is_object() ? launch.arguments.emplace_back(buffer_in(argument))
                         : launch.arguments.emplace_back(argument.get<int64_t>());
  }
  for (const Json& buffer : json.at("written")) launch.written.push_back(buffer_in(buffer));
  return launch;
}

Json program_json(const std::string& name, const Compiled& compiled, std::vector<File>& files) {
  const Executable& executable = compiled.executable;
  Json json = {{"workspace_bytes", executable.workspace_bytes}};
  for (const char* list : {"shaders", "inputs", "outputs", "scratch", "launches", "loops"}) json[list] = Json::array();
  for (size_t n = 0; n < executable.sources.size(); ++n) {
    const std::string path = fmt::format("{}/{}.{}", kDeployedFolder, name, executable.sources[n].name);
    const std::string& spirv = compiled.binaries[n]->spirv;
    files.push_back({path, executable.sources[n].text});
    files.push_back({path + ".spv", spirv});
    json["shaders"].push_back({{"file", path + ".spv"}, {"sha256", digest(spirv)}});
  }
  for (const TensorSpec& spec : executable.inputs) json["inputs"].push_back(json_of(spec));
  for (const TensorSpec& spec : executable.outputs) json["outputs"].push_back(json_of(spec));
  for (const auto& [spec, offset, zeroed] : executable.scratch)
    json["scratch"].push_back({{"tensor", json_of(spec)}, {"offset", offset}, {"zeroed", zeroed}});
  for (const Executable::Launch& launch : executable.launches) json["launches"].push_back(json_of(launch));
  for (const auto& [first, end, count, condition] : executable.loops)
    json["loops"].push_back(
        {{"first", first}, {"end", end}, {"count", count}, {"condition", condition ? json_of(*condition) : Json()}});
  return json;
}

Compiled program_in(const Json& json, const std::string& folder) {
  Compiled compiled{{.workspace_bytes = json.at("workspace_bytes")}};
  Executable& executable = compiled.executable;
  for (const Json& shader : json.at("shaders")) {
    Binary binary{.name = shader.at("file"), .key = shader.at("sha256")};
    binary.spirv = file_bytes(folder + "/" + binary.name);
    if (digest(binary.spirv) != binary.key) fail("{}/{} is missing or damaged", folder, binary.name);
    binary.kernels = {{"main", "main", read_spirv(binary.spirv).parameters}};
    executable.sources.push_back({binary.name, "", Executable::Source::Language::Glsl});
    compiled.binaries.push_back(std::make_shared<const Binary>(std::move(binary)));
  }
  for (const Json& spec : json.at("inputs")) executable.inputs.push_back(spec_in(spec));
  for (const Json& spec : json.at("outputs")) executable.outputs.push_back(spec_in(spec));
  for (const Json& each : json.at("scratch"))
    executable.scratch.push_back({spec_in(each.at("tensor")), each.at("offset"), each.at("zeroed")});
  for (const Json& launch : json.at("launches")) executable.launches.push_back(launch_in(launch));
  for (const Json& loop : json.at("loops")) {
    executable.loops.push_back({loop.at("first"), loop.at("end"), loop.at("count")});
    if (!loop.at("condition").is_null()) executable.loops.back().condition = buffer_in(loop.at("condition"));
  }
  validate(executable);
  return compiled;
}

}  // namespace

std::vector<File> export_files(const Plan& plan, const HostTensors& tensors) {
  std::vector<File> files = {{fmt::format("{}/{}", kDeployedFolder, kDeployedMarker),
                              fmt::format("{} for libwarpsmith_runtime. The next export replaces this whole folder, so "
                                          "keep checkpoints elsewhere.\n",
                                          kExportBanner)}};
  const auto stored = [&](const std::vector<std::string>& names) {
    HostTensors chosen;
    for (const std::string& name : names) chosen[name] = tensors.at(name);
    return safetensors_of(chosen);
  };
  files.push_back({std::string(kWeightsFile), stored(plan.roles.weights)});
  files.push_back({std::string(kConstantsFile), stored(plan.roles.constants)});
  Json content = plan.roles;
  content["subgroup_size"] = plan.subgroup;
  for (const auto& [name, compiled] : plan.programs) content["programs"][name] = program_json(name, compiled, files);
  // A wrong offset would reach outside the tensors, and a shader can't be stopped.
  const Json whole = {{"format", kPlanFormat},
                      {"version", kVulkanPlanVersion},
                      {"sha256", digest(one_line(content))},
                      {"plan", content}};
  files.push_back({"plan.json", whole.dump(1, ' ', false, Json::error_handler_t::replace) + "\n"});
  return files;
}

Plan read_plan(const std::string& folder) {
  const std::string path = folder + "/plan.json";
  const std::string text = file_bytes(path);
  if (text.empty()) fail("{} is missing or empty, so {} holds no export", path, folder);
  return reading_json(path + " is damaged", [&] {
    const Json whole = parse_json(text);
    if (whole.value("format", "") != kPlanFormat) fail("{} is not of an export for Vulkan", path);
    if (whole.at("version") != kVulkanPlanVersion)
      fail("{} has version {}, and this library reads {}", path, one_line(whole.at("version")), kVulkanPlanVersion);
    const Json& content = whole.at("plan");
    if (whole.at("sha256") != digest(one_line(content)))
      fail("{} was changed after the judge accepted its kernels", path);
    Plan plan{content.get<Roles>(), content.at("subgroup_size")};
    for (const auto& [name, program] : content.at("programs").items())
      plan.programs[name] = program_in(program, folder);
    return plan;
  });
}

}  // namespace warpsmith::deploy
