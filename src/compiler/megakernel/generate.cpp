#include "compiler/codegen/generate.h"

#include <algorithm>
#include <map>

#include "compiler/codegen/cuda/kernel.h"
#include "compiler/executable/executable.h"
#include "compiler/megakernel/tables.h"
#include "ir/support/error.h"
#include "ir/support/text.h"
#include "warpsmith/embedded.h"

namespace warpsmith::megakernel {
namespace {

constexpr int kCounterWords = 8;  // each has a sector of its own
constexpr int kWordsToALine = 24;

uint32_t word(int64_t value) {
  if (value > UINT32_MAX) fail("a megakernel's tables hold 32-bit numbers, and {} is too large", value);
  return static_cast<uint32_t>(value);
}

std::string table_text(std::string_view name, const std::vector<uint32_t>& words) {
  std::string text = fmt::format("__device__ const ws::u32 {}[] = {{", name);
  for (size_t n = 0; n < words.size(); ++n)
    text += fmt::format("{}{},", n % kWordsToALine == 0 ? "\n  " : "", words[n]);
  return text + "0};\n";
}

std::string case_text(const Megakernel& megakernel, const Footprints& footprints, int number) {
  const schedule::Kernel& kernel = megakernel.schedule.kernels[number];
  std::string arguments;
  int place = 0;
  for (const schedule::Array& array : kernel.parameters())
    arguments +=
        fmt::format(", static_cast<{}*>(buffers[own[{}]])", codegen::cuda_spelling().type(array.dtype), place++);
  const int64_t threads = volume(kernel.threads);
  return fmt::format(R"(      case {}:
#pragma unroll 1
        for (int block = first; block < end; ++block) {{{}
          {}{}(block{});
        }}
        break;
)",
                     number, footprints.meets(number) ? "\n          if (block > first) __syncthreads();" : "",
                     threads < megakernel.threads ? fmt::format("if (threadIdx.x < {}) ", threads) : "",
                     codegen::task_symbol(kernel), arguments);
}

std::string source_text(const Megakernel& megakernel, const Footprints& footprints, const Tables& tables,
                        const Target& target) {
  std::string functions;
  std::string cases;
  for (int n = 0; n < std::ssize(megakernel.schedule.kernels); ++n) {
    functions += codegen::task_text(megakernel.schedule.kernels[n], footprints.facts(n)) + "\n";
    cases += case_text(megakernel, footprints, n);
  }
  std::string parameters;
  std::string addresses;
  for (size_t n = 0; n < tables.buffers.size(); ++n) {
    parameters += fmt::format("\n    void* b{},  // {}", n, megakernel.schedule.buffers[tables.buffers[n]].name);
    addresses += fmt::format("    buffers[{0}] = b{0};\n", n);
  }
  return functions + table_text("ws_arguments", tables.arguments) + table_text("ws_starts", tables.starts) +
         table_text("ws_queues", tables.queues) +
         fmt::format(R"(
// {launches} launches as tasks on {queues} queues. Each block runs one queue.
extern "C" __global__ void __launch_bounds__({threads}, {resident}) megakernel({parameters}
    ws::u32* counters) {{
  extern __shared__ __align__(1024) ws::u8 ws_shared[];
  auto* buffers = reinterpret_cast<void**>(ws_shared + {buffers_at});
  auto* arguments = reinterpret_cast<ws::u32*>(ws_shared + {arguments_at});
  auto* queue = reinterpret_cast<ws::u32*>(ws_shared + {queue_at});
  const ws::u32 words = ws_starts[blockIdx.x + 1] - ws_starts[blockIdx.x];
  ws::stage_table(arguments, ws_arguments, {argument_words});
  ws::stage_table(queue, ws_queues + ws_starts[blockIdx.x], words);
  if (threadIdx.x == 0) {{
{addresses}  }}
  __syncthreads();
  const auto* last = reinterpret_cast<const ws::Task*>(queue + words);
  for (const auto* task = reinterpret_cast<const ws::Task*>(queue); task != last; task = task->next()) {{
    const ws::u32* own = arguments + task->arguments;
    const int first = task->first, end = task->end;
    ws::start_prefetches(*task, buffers);
    ws::await_counters(*task, counters);
    switch (task->kernel) {{
{cases}    }}
    ws::finish_task(*task, counters);
  }}
}}
)",
                     fmt::arg("launches", megakernel.schedule.launches.size()),
                     fmt::arg("queues", megakernel.queues.size()), fmt::arg("threads", megakernel.threads),
                     fmt::arg("resident", ceil_div(std::ssize(megakernel.queues), target.multiprocessors)),
                     fmt::arg("parameters", parameters), fmt::arg("buffers_at", tables.buffers_at),
                     fmt::arg("arguments_at", tables.arguments_at), fmt::arg("queue_at", tables.queue_at),
                     fmt::arg("argument_words", tables.arguments.size()), fmt::arg("addresses", addresses),
                     fmt::arg("cases", cases));
}

}  // namespace

Tables::Tables(const Megakernel& megakernel, const Footprints& footprints) {
  std::map<int, uint32_t> places;
  const auto place_of = [&](int buffer) {
    const auto [place, is_new] = places.emplace(buffer, buffers.size());
    if (is_new) buffers.push_back(buffer);
    return place->second;
  };
  std::vector<uint32_t> first_argument;
  for (int launch = 0; launch < std::ssize(megakernel.schedule.launches); ++launch) {
    first_argument.push_back(arguments.size());
    for (const int buffer : footprints.arguments_of(launch)) arguments.push_back(place_of(buffer));
  }
  int64_t longest = 0;
  for (const Queue& queue : megakernel.queues) {
    starts.push_back(word(std::ssize(queues)));
    for (const Task& task : queue) {
      queues.insert(queues.end(), {word(footprints.kernel_of(task.launch)), first_argument[task.launch],
                                   word(task.first), word(task.first + task.blocks),
                                   task.signals < 0 ? UINT32_MAX : word(int64_t{task.signals} * kCounterWords),
                                   word(std::ssize(task.waits)), word(std::ssize(task.prefetches))});
      for (const Wait& wait : task.waits)
        queues.insert(queues.end(), {word(int64_t{wait.counter} * kCounterWords), word(wait.count)});
      for (const Prefetch& prefetch : task.prefetches) {
        const int size = size_of(megakernel.schedule.buffers[prefetch.buffer].spec.dtype);
        const int64_t first = prefetch.first * size / 16;
        const int64_t end = (prefetch.first + prefetch.elements) * size / 16;
        queues.insert(queues.end(), {place_of(prefetch.buffer), word(first), word(end - first)});
      }
    }
    longest = std::max(longest, std::ssize(queues) - starts.back());
  }
  starts.push_back(word(std::ssize(queues)));
  buffers_at = footprints.shared_bytes();
  arguments_at = buffers_at + 8 * std::ssize(buffers);
  queue_at = arguments_at + 4 * std::ssize(arguments);
  shared_bytes = queue_at + 4 * longest;
}

Executable generate(const Megakernel& megakernel, const Target& target) {
  validate(megakernel, target);
  const Footprints footprints(megakernel.schedule, target);
  const Tables tables(megakernel, footprints);
  Executable executable = warpsmith::generate(megakernel.schedule, target, Sources::Single);
  executable.sources = {{"megakernel.cu", codegen::with_helpers(source_text(megakernel, footprints, tables, target),
                                                                embedded::tasks_header())}};

  Executable::Launch launch{.kernel = "megakernel",
                            .grid = {word(std::ssize(megakernel.queues)), 1, 1},
                            .block = {word(megakernel.threads), 1, 1},
                            .shared_bytes = word(tables.shared_bytes)};
  const auto buffers = executable_buffers(megakernel.schedule);
  for (const int buffer : tables.buffers)
    launch.arguments.emplace_back(buffers.at(megakernel.schedule.buffers[buffer].name));
  launch.arguments.emplace_back(
      Executable::Buffer{Executable::Buffer::Kind::Scratch, static_cast<int>(executable.scratch.size())});
  const int64_t counter_words = int64_t{std::max(megakernel.counters, 1)} * kCounterWords;
  executable.scratch.push_back({TensorSpec::contiguous("counters", DType::I32, {counter_words}), 0, true});
  executable.launches = {std::move(launch)};
  // With one launch all scratch buffers are alive together, so none shares memory behind the validator's back.
  plan_workspace(executable);
  return executable;
}

}  // namespace warpsmith::megakernel
