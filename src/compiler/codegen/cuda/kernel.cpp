#include <utility>

#include "compiler/codegen/cuda/writer.h"

namespace warpsmith::codegen {

using namespace schedule;

namespace {

std::string shared_memory(int64_t byte) { return byte == 0 ? "ws_shared" : fmt::format("ws_shared + {}", byte); }

}  // namespace

std::string CudaWriter::function(const Legend* legend, bool as_task) {
  if (legend != nullptr) comment(kernel.note);
  signature(legend, as_task);
  bind(kernel.grid, as_task ? "ws_block" : "blockIdx.x",
       [&] { bind(kernel.threads, "threadIdx.x", [&] { body(as_task); }); });
  close();
  return wgmma_functions_ + text;
}

void CudaWriter::signature(const Legend* legend, bool as_task) {
  Names parameters;
  if (as_task) {
    line("WS_INLINE void {}(", task_symbol(kernel));
    parameters = {"ws::u32 ws_block", "ws::u8* ws_shared"};
  } else {
    line("extern \"C\" __global__ void __launch_bounds__({}{}){} {}(", volume(kernel.threads),
         kernel.resident == 0 ? "" : fmt::format(", {}", kernel.resident),
         kernel.cluster == 1 ? "" : fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster), kernel_symbol(kernel));
  }
  for (const Array& array : kernel.parameters()) {
    parameters.push_back(fmt::format("{}{}* {}", array.space == Array::Space::Read ? "const " : "",
                                     spelling.type(array.dtype), named(array.name)));
  }
  for (const TensorMap& map : kernel.maps)
    parameters.push_back("const __grid_constant__ ws::TensorMap " + named(map.name));
  for (const auto& [name, size] : facts.sizes)
    parameters.push_back(fmt::format("{} {}", spelling.index_type(size.range()), named(name)));
  for (size_t n = 0; n < parameters.size(); ++n) {
    const std::string parameter = parameters[n] + (n + 1 < parameters.size() ? "," : "");
    const bool remarked = legend != nullptr && n < legend->tensors.size();
    remarked ? line("    {:<32}  // {}", parameter, legend->tensors[n]) : line("    {}", parameter);
  }
  open(")");
}

void CudaWriter::body(bool as_task) {
  if (facts.shared_bytes > 0 && !as_task) line("extern __shared__ __align__(1024) ws::u8 ws_shared[];");
  for (const auto& [name, offset] : facts.array_offsets) {
    if (kernel.array(name) != nullptr)
      line("auto* {} = reinterpret_cast<{}*>({});", named(name), stored_type(name), shared_memory(offset));
  }
  if (facts.combines_cluster) line("ws::announce_block_started();");
  if (!kernel.pipelines.empty()) {
    for (const Pipeline& pipeline : kernel.pipelines) {
      line("const ws::Pipeline<{}, {}> {}{{ws::shared_address({})}};", pipeline.stages, kernel.cluster,
           named(pipeline.name), shared_memory(facts.array_offsets.at(pipeline.name)));
    }
    open("if (threadIdx.x == 0)");
    for (const TensorMap& map : kernel.maps) line("ws::prefetch({});", named(map.name));
    for (const Pipeline& pipeline : kernel.pipelines) {
      line("{}.start({}{});", named(pipeline.name), pipeline.consumers,
           pipeline.copiers > 0 ? fmt::format(", {}", pipeline.copiers) : "");
    }
    close();
    line("{}();", kernel.cluster > 1 ? "ws::meet_cluster" : "__syncthreads");
  }
  if (!as_task) line("ws::follow_previous_kernel();");
  block(kernel.body);
  if (!kernel.pipelines.empty() && kernel.cluster > 1)
    line("ws::meet_cluster();  // the others may still signal this block");
}

void CudaWriter::enter(const Role& role) {
  if (role.registers == 0) return;
  line("ws::{}_registers_to<{}>();", role.registers >= facts.launch_registers ? "raise" : "lower", role.registers);
}

void CudaWriter::await_cluster() {
  if (!std::exchange(cluster_started_, true)) line("ws::await_cluster_started();");
}

void CudaWriter::pass_elements(const std::string& call, const Elements& elements) {
  open(fmt::format("{}[&](int {})", call, elements.counter));
  const size_t opened = text.size();
  const std::string result = elements.element();
  const bool is_short = text.size() == opened;
  line("return {};", result);
  close(");");
  if (is_short) text.replace(opened - 1, std::string::npos, " return " + result + "; });\n");
}

std::string CudaWriter::exchange_argument(std::optional<int64_t> byte) const {
  return byte ? ", " + shared_memory(*byte) : "";
}

// The shuffle shows the compiler that a warp agrees on the value, so roles and descriptors cost no thread's registers.
std::string CudaWriter::thread_digit(const std::string& digit, const Index& stride) const {
  return divisible(stride, 32) && !kernel.pipelines.empty() ? "__shfl_sync(~0u, " + digit + ", 0)" : digit;
}

std::string kernel_text(const Kernel& kernel, const Facts& facts, const Legend* legend) {
  return CudaWriter(kernel, facts, legend != nullptr ? legend->names : ModelNames()).function(legend, false);
}

std::string task_text(const Kernel& kernel, const Facts& facts) {
  const Legend legend;
  return CudaWriter(kernel, facts, {}).function(&legend, true);
}

}  // namespace warpsmith::codegen
