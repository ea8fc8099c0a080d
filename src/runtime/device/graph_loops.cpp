#include "runtime/device/graph_loops.h"

#include <atomic>

#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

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
       .launches = {{.kernel = "loop_condition", .arguments = std::vector<Executable::Argument>(5, int64_t{0})}}},
      options);
}

GraphLoops::GraphLoops(Gpu& gpu) : context_(gpu.context()) {
  const Compiled code = loop_condition_code(gpu.compile_options());
  kernel_ = gpu.function(*code.binaries[0], code.kernel(code.executable.launches[0]));
}

void GraphLoops::capture(Stream stream, const char* condition, int64_t limit, const StreamWork& step) const {
  const cuda::Driver& driver = cuda::driver();
  static std::atomic<unsigned> captured;  // graphs may run side by side, so each loop counts its steps apart
  unsigned counter = captured++;
  cuda::WhileNode loop{.context = context_};
  cuda::check(driver.create_condition(&loop.handle, CapturePoint(stream).graph, context_, 0, 0), "make a condition");
  const auto pass_condition = [&](Stream on, bool starts) {
    std::array<void*, 5> parameters = {&loop.handle, &condition, &limit, &counter, &starts};
    const cuda::LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, 0, on, nullptr, 0};
    cuda::check(driver.launch(&config, kernel_, parameters.data(), nullptr), "launch a loop's condition");
  };
  pass_condition(stream, true);

  const CapturePoint point(stream);
  cuda::Handle node = nullptr;
  cuda::check(driver.add_node(&node, point.graph, point.nodes, point.count, &loop), "add a loop to a graph");
  cuda::check(driver.set_dependencies(stream, &node, 1, cuda::kSetDependencies), "add a loop to a graph");
  capture_into(loop.body[0], [&](Stream inner) {
    step(inner);
    pass_condition(inner, false);
  });
}

}  // namespace warpsmith
