#include <nlohmann/json.hpp>
#include <utility>

#include "ir/support/reversed.h"
#include "runtime/device/arguments.h"
#include "runtime/device/cache.h"
#include "runtime/export/parts.h"

namespace warpsmith::exporting {
namespace {

using Json = nlohmann::ordered_json;

std::string json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

Json tensors_json(const std::vector<TensorSpec>& specs) {
  Json tensors = Json::array();
  for (const TensorSpec& spec : specs) {
    tensors.push_back({{"name", spec.name},
                       {"dtype", name_of(spec.dtype)},
                       {"shape", spec.shape},
                       {"strides", spec.strides},
                       {"alignment", spec.alignment}});
  }
  return tensors;
}

Json argument_json(const Executable& executable, const PackedLaunch& launch, const PackedLaunch::Argument& argument) {
  using Kind = Executable::Buffer::Kind;
  if (argument.kind == PackedLaunch::Argument::Kind::Number) return {{"bits", argument.bits}};
  // The inputs, the outputs and the workspace are numbered in one row.
  const Address& address = argument.address;
  const size_t inputs = executable.inputs.size();
  const size_t buffer = address.kind == Kind::Scratch  ? inputs + executable.outputs.size()
                        : address.kind == Kind::Output ? inputs + address.index
                                                       : address.index;
  Json json = {{"buffer", buffer}, {"offset", address.offset}};
  if (!address.steps.empty()) json["steps"] = address.steps;
  if (argument.kind == PackedLaunch::Argument::Kind::TensorMap) {
    const PackedTensorMap& map = launch.maps[argument.bits];
    json["map"] = {{"type", map.element_type},    {"rank", map.rank}, {"sizes", map.sizes},
                   {"strides", map.byte_strides}, {"box", map.box},   {"steps", map.element_strides},
                   {"swizzle", map.swizzle}};
  }
  return json;
}

Json launch_json(const Compiled& compiled, const PackedLaunch& packed, const Target& target) {
  const Executable::Launch& launch = compiled.executable.launches[packed.index];
  Json json = {{"kernel", compiled.kernel(launch).symbol},
               {"grid", launch.grid},
               {"block", launch.block},
               {"shared_bytes", launch.shared_bytes},
               {"dependent", starts_early(launch, packed, target)},
               {"clears", Json::array()},
               {"arguments", Json::array()}};
  for (const auto& [address, bytes] : packed.clears) {
    if (bytes > 0) json["clears"].push_back({{"offset", address.offset}, {"bytes", bytes}});
  }
  for (const auto& argument : packed.arguments) {
    json["arguments"].push_back(argument_json(compiled.executable, packed, argument));
  }
  return json;
}

/// A loop is an item with a count and launches of its own.
Json launches_json(const Compiled& compiled, const Target& target) {
  const std::vector<PackedLaunch> launches = pack_launches(compiled);
  std::vector<Json> lists = {Json::array()};
  auto next = launches.begin();
  for (int n = 0; n < std::ssize(compiled.executable.launches); ++n) {
    for (const Executable::Loop& loop : compiled.executable.loops) {
      if (loop.first == n) lists.push_back(Json::array());
    }
    if (next != launches.end() && std::cmp_equal(next->index, n))
      lists.back().push_back(launch_json(compiled, *next++, target));
    for (const Executable::Loop& loop : reversed(compiled.executable.loops)) {
      if (loop.end != n + 1) continue;
      Json item = {{"count", loop.count}, {"launches", std::move(lists.back())}};
      lists.pop_back();
      lists.back().push_back(std::move(item));
    }
  }
  return lists[0];
}

/// A number, or the text of a formula of sizes.
Json formula_json(const Index& number) {
  return number.is_constant() ? Json(number.constant()) : Json({{"formula", number.text()}});
}

Json formulas_json(const Shape& numbers) {
  Json list = Json::array();
  for (const Index& number : numbers) list.push_back(formula_json(number));
  return list;
}

Json tensors_json(const std::vector<TensorSpec>& specs, const std::vector<SizedTensor>& sized) {
  Json tensors = tensors_json(specs);
  for (size_t n = 0; n < sized.size(); ++n) {
    tensors[n]["shape"] = formulas_json(sized[n].sized_shape());
    tensors[n]["strides"] = formulas_json(sized[n].sized_strides());
  }
  return tensors;
}

Json member_json(const Export::Member& member, const Target& target) {
  const Executable& executable = member.compiled.executable;
  Json json = {{"sizes", Json::object()},
               {"condition", formula_json(member.condition)},
               {"inputs", tensors_json(executable.inputs, member.sizing.inputs)},
               {"outputs", tensors_json(executable.outputs, member.sizing.outputs)},
               {"workspace_bytes", executable.workspace_bytes},
               {"launches", Json::array()}};
  for (const Export::SizeRule& rule : member.rules) {
    json["sizes"][rule.size] = {{"input", rule.place.input},     {"axis", rule.place.axis}, {"unit", rule.place.unit},
                                {"residue", rule.place.residue}, {"least", rule.range.low}, {"most", rule.range.high}};
  }
  for (const PackedLaunch& packed : pack_launches(member.compiled)) {
    const Sizing::Launch& sized = member.sizing.launches[packed.index];
    Json launch = launch_json(member.compiled, packed, target);
    launch["grid"][0] = formula_json(sized.blocks);
    for (const auto& [place, number] : sized.numbers) launch["arguments"][place]["bits"] = formula_json(number);
    for (const auto& [place, map] : sized.maps) {
      launch["arguments"][place]["map"]["sizes"] = formulas_json(map.sizes);
      launch["arguments"][place]["map"]["strides"] = formulas_json(map.byte_strides());
    }
    json["launches"].push_back(std::move(launch));
  }
  return json;
}

}  // namespace

std::string name_literal(std::string_view name) { return json_text(name, -1); }

std::string indented_json(const std::string& json) { return json_text(Json::parse(json), 2) + "\n"; }

std::string plan_json(const std::string& name, const Compiled& compiled, const Export& exported) {
  const Executable& executable = compiled.executable;
  // A traced program refers to the operator by name, so the name tells what it does.
  std::string content = executable.sources[0].text + exported.model;
  for (const File& file : exported.model_files) content += file.name.ends_with(".py") ? file.bytes : "";
  for (const Export& pass : exported.passes) content += pass.executable.sources[0].text;

  Json members = Json::array();
  for (const Export::Member& member : exported.members) members.push_back(member_json(member, exported.target));
  const Json plan = {{"version", kPlanVersion},
                     {"name", name},
                     {"operator", name + "_" + digest(content).substr(0, 8)},
                     {"capability", exported.target.capability},
                     {"clusters", exported.target.features().clusters},
                     {"inputs", tensors_json(executable.inputs)},
                     {"outputs", tensors_json(executable.outputs)},
                     {"workspace_bytes", executable.workspace_bytes},
                     {"updates", updates_in_place(executable)},
                     {"launches", launches_json(compiled, exported.target)},
                     {"members", members},
                     {"domain", exported.verdict.domain},
                     {"model", exported.model.empty() ? Json() : Json::parse(exported.model)}};
  return json_text(plan, 1) + "\n";
}

}  // namespace warpsmith::exporting
