#include "runtime/device/graph_loops.h"

#include <algorithm>
#include <atomic>

#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

constexpr size_t kMostLoopGraphs = 256;

/// The graph that a stream is captured into, and the nodes that its next work follows.
struct CapturePoint {
  explicit CapturePoint(Stream stream) {
    int status = 0;
    cuda::check(cuda::driver().capture_info(stream, &status, nullptr, &graph, &nodes, &count), "find a captured graph");
  }

  cuda::Handle graph = nullptr;
  const cuda::Handle* nodes = nullptr;
  size_t count = 0;
};

std::vector<uintptr_t> addresses_of(const WhileLoop& loop) {
  const auto& [inputs, outputs, workspace, steps] = loop.pointers;
  std::vector<uintptr_t> numbers(steps.begin(), steps.end());
  const auto add = [&](const void* address) { numbers.push_back(reinterpret_cast<uintptr_t>(address)); };
  std::ranges::for_each(inputs, add);
  std::ranges::for_each(outputs, add);
  add(workspace);
  add(loop.condition);
  add(&loop.which);
  return numbers;
}

void capture_into(cuda::Handle graph, const StreamWork& work) {
  const cuda::Driver& driver = cuda::driver();
  Stream stream = nullptr;
  cuda::check(driver.create_stream(&stream, cuda::kNonBlockingStream), "make a stream");
  const std::shared_ptr<void> owner(stream, [&](Stream own) { driver.destroy_stream.quietly(own); });
  cuda::check(driver.begin_capture_into(stream, graph, nullptr, nullptr, 0, cuda::kCaptureRelaxed), "start a loop");
  try {
    work(stream);
  } catch (...) {
    driver.end_capture(stream, &graph);
    throw;
  }
  cuda::check(driver.end_capture(stream, &graph), "capture a loop");
}

}  // namespace

Compiled loop_condition_code(const CompileOptions& options) {
  return compile(
      {.sources = {{"loop_condition.cu", std::string(embedded::condition_kernel())}},
       .launches = {{.kernel = "loop_condition", .arguments = std::vector<Executable::Argument>(6, int64_t{0})}}},
      options);
}

GraphLoops::GraphLoops(Gpu& gpu) : context_(gpu.context()) {
  const Compiled code = loop_condition_code(gpu.compile_options());
  kernel_ = gpu.function(*code.binaries[0], code.kernel(code.executable.launches[0]));
}

bool GraphLoops::are_supported() {
  int version = 0;
  return cuda::driver().version(&version) == 0 && version >= 12040;
}

Repeated GraphLoops::repeat(Stream stream, const WhileLoop& loop, const StreamWork& step) const {
  if (cuda::is_capturing(stream)) {
    add_loop(stream, loop, true, step);
    return Repeated::ToItsEnd;
  }
  if (loop.which.count == 1 || !loop.is_innermost) return Repeated::NotAtAll;
  const std::lock_guard lock(mutex_);
  if (graphs_.size() == kMostLoopGraphs) graphs_.clear();
  const auto [entry, is_new] = graphs_.try_emplace(addresses_of(loop));
  if (is_new) return Repeated::NotAtAll;
  if (!entry->second) entry->second = graph_of(loop, step);
  cuda::check(cuda::driver().launch_graph(entry->second.get(), stream), "launch a graph");
  return Repeated::ToItsEndOrLimit;
}

GraphLoops::Instance GraphLoops::graph_of(const WhileLoop& loop, const StreamWork& step) const {
  const cuda::Driver& driver = cuda::driver();
  cuda::Handle graph = nullptr;
  cuda::check(driver.create_graph(&graph, 0), "make a graph");
  const std::shared_ptr<void> owner(graph, [&](cuda::Handle own) { driver.destroy_graph.quietly(own); });
  capture_into(graph, [&](Stream own) { add_loop(own, loop, false, step); });
  cuda::Handle instance = nullptr;
  cuda::check(driver.instantiate_graph(&instance, graph, 0), "instantiate a graph");
  return {instance, [&driver](cuda::Handle own) { driver.destroy_graph_instance.quietly(own); }};
}

void GraphLoops::add_loop(Stream stream, const WhileLoop& loop, bool traps, const StreamWork& step) const {
  const cuda::Driver& driver = cuda::driver();
  static std::atomic<unsigned> captured;  // graphs may run side by side, so each loop counts its steps apart
  unsigned counter = captured++;
  const char* condition = loop.condition;
  int64_t limit = loop.which.count;
  cuda::WhileNode parameters{.context = context_};
  cuda::check(driver.create_condition(&parameters.handle, CapturePoint(stream).graph, context_, 0, 0),
              "make a condition");
  const auto pass_condition = [&](Stream on, bool starts) {
    std::array<void*, 6> arguments = {&parameters.handle, &condition, &limit, &counter, &starts, &traps};
    const cuda::LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, on, nullptr, 0};
    cuda::check(driver.launch(&config, kernel_, arguments.data(), nullptr), "launch a loop's condition");
  };
  pass_condition(stream, true);

  const CapturePoint point(stream);
  cuda::Handle node = nullptr;
  cuda::check(driver.add_node(&node, point.graph, point.nodes, point.count, &parameters), "add a loop to a graph");
  cuda::check(driver.set_dependencies(stream, &node, 1, cuda::kSetDependencies), "add a loop to a graph");
  capture_into(parameters.body[0], [&](Stream inner) {
    step(inner);
    pass_condition(inner, false);
  });
}

}  // namespace warpsmith
