#include "tune/simulate.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <random>
#include <regex>
#include <sstream>

#include "compiler/codegen/generate.h"
#include "compiler/pipeline.h"
#include "ir/evaluate.h"
#include "ir/text.h"
#include "runtime/device/device.h"
#include "verify/devices/open.h"

namespace warpsmith {
namespace {

double allowed_error(const Graph& graph) {
  double epsilon = epsilon_of(DType::F64);
  for (NodeId id = 0; id < graph.node_count(); ++id) {
    if (is_float(graph[id].dtype) && !is_fp8(graph[id].dtype))
      epsilon = std::max(epsilon, epsilon_of(graph[id].tf32 ? DType::F16 : graph[id].dtype));
  }
  return epsilon > 1e-4 ? 3 * epsilon : 200 * epsilon;
}

std::string compare_output(const TensorSpec& spec, const void* data, const Elements& expected, double tolerance) {
  double scale = 0;
  for (const double x : expected.reals) scale += std::isfinite(x) ? std::abs(x) / static_cast<double>(spec.numel()) : 0;
  for (int64_t n = 0; n < spec.numel(); ++n) {
    int64_t offset = 0;
    int64_t rest = n;
    for (size_t d = spec.shape.size(); d-- > 0; rest /= spec.shape[d]) offset += rest % spec.shape[d] * spec.strides[d];
    const double got = read_real(spec.dtype, data, offset);
    const double want = is_float(spec.dtype) ? expected.reals[n] : static_cast<double>(expected.integers[n]);
    const bool close = is_float(spec.dtype) && std::isfinite(want) &&
                       std::abs(got - want) <= tolerance * (std::abs(want) + scale + 0.25);
    if (!close && got != want && !(std::isnan(got) && std::isnan(want))) {
      return fmt::format("element {} of {} is {}, not {}", n, spec.name, got, want);
    }
  }
  return {};
}

}  // namespace

std::string disagreement(const Graph& graph, const Schedule& schedule, unsigned seed, const Target& target,
                         int infinities) {
  const char* named = std::getenv("WARPSMITH_TEST_DEVICE");
  if (named == nullptr && target.features().glsl) named = "vulkan";
  const auto device = named != nullptr ? open_device(named) : open_simulator({.target = target});
  std::mt19937 random(seed);
  std::vector<Memory> memory;
  const auto allocate = [&](const TensorSpec& spec) {
    memory.push_back(device->allocate(spec.bytes() + spec.alignment % 16));
    return static_cast<char*>(memory.back().get()) + spec.alignment % 16;
  };
  std::vector<std::vector<char>> on_host;
  std::vector<const void*> inputs;
  for (const Port& port : graph.inputs()) {
    const TensorSpec spec = graph.spec(port);
    std::vector<char>& host = on_host.emplace_back(spec.bytes());
    for (int64_t n = 0; n < spec.span(); ++n) {
      const int draw = static_cast<int>(random() % 17);
      is_float(spec.dtype) ? write_real(spec.dtype, host.data(), n, (draw - 8) / 4.0)
                           : write_integer(spec.dtype, host.data(), n,
                                           wrap_to(spec.dtype, spec.dtype == DType::U8 ? draw * 15 : draw % 4));
    }
    for (; infinities > 0; --infinities)
      write_real(spec.dtype, host.data(), static_cast<int64_t>(random() % spec.span()), HUGE_VAL);
    void* data = allocate(spec);
    device->upload(data, host.data(), spec.bytes());
    inputs.push_back(data);
  }
  std::vector<void*> outputs;
  for (const Port& port : graph.outputs()) {
    outputs.push_back(port.updates >= 0 ? const_cast<void*>(inputs[port.updates]) : allocate(graph.spec(port)));
    if (port.updates < 0) device->fill(outputs.back(), 0x7B, graph.spec(port).bytes());
  }
  try {
    const auto program = device->load(compile(generate(schedule, target), device->compile_options()));
    const Memory workspace = device->allocate(program->executable().workspace_bytes);
    program->run(inputs, outputs, workspace.get(), nullptr);
    device->synchronize();
  } catch (const Error& error) {
    return error.what();
  }
  for (size_t n = 0; n < inputs.size(); ++n) inputs[n] = on_host[n].data();
  const std::vector<Elements> expected = evaluate(graph, inputs);
  for (size_t n = 0; n < outputs.size(); ++n) {
    const TensorSpec spec = graph.spec(graph.outputs()[n]);
    std::vector<char> host(spec.bytes());
    device->download(host.data(), outputs[n], spec.bytes());
    std::string problem = compare_output(spec, host.data(), expected[n], allowed_error(graph));
    if (!problem.empty()) return problem;
  }
  return {};
}

Target tested_target(const Target& usual) {
  const char* named = std::getenv("WARPSMITH_TEST_DEVICE");
  return named != nullptr && std::string_view(named).starts_with("vulkan") ? open_device(named)->target() : usual;
}

Planning planning_of(const std::string& graph_text) {
  return plan_graph(parse_graph("warpsmith graph 1\n" + graph_text), {});
}

bool plan_has(const Plan& plan, const std::string& wanted) {
  const std::string key = " " + plan.key() + " ";
  std::istringstream words(wanted);
  for (std::string word; words >> word;) {
    if (!plan.parameters.has(word) && key.find(" " + word + " ") == std::string::npos) return false;
  }
  return true;
}

std::vector<size_t> plans_with(const std::vector<Plan>& plans, const std::string& wanted) {
  std::vector<size_t> matching;
  for (size_t n = 0; n < plans.size(); ++n) {
    if (plan_has(plans[n], wanted)) matching.push_back(n);
  }
  return matching;
}

void expect_plans_agree(const std::string& graph_text, const std::string& wanted, size_t most, const Target& usual) {
  const Target target = tested_target(usual);
  const bool stands_in = target.features().glsl && !usual.features().glsl;
  // Only f16 reaches cooperative matrices.
  const std::string text =
      stands_in && target.features().mma ? std::regex_replace(graph_text, std::regex("bf16"), "f16") : graph_text;
  const Graph graph = parse_graph("warpsmith graph 1\n" + text);
  Planning planning = plan_graph(graph, target);
  size_t tried = 0;
  for (Planning::Task& task : planning.tasks) {
    const std::vector<size_t> matching = plans_with(task.plans, stands_in ? "" : wanted);
    const size_t count = std::min(most, matching.size());
    for (size_t n = 0; n < count; ++n, ++tried) {
      task.chosen = matching[n * matching.size() / count];
      EXPECT_EQ(disagreement(graph, planning.schedule(), 1, target), "") << task.plans[task.chosen].description();
    }
    task.chosen = 0;
  }
  EXPECT_GT(tried, 0) << "no plan has '" << wanted << "'";
}

}  // namespace warpsmith
