#include "compiler/codegen/generate.h"

#include <algorithm>
#include <map>
#include <utility>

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

/// The kernel as a function that runs every so many of a task's blocks.
std::string runner_text(const Chain& chain, const schedule::Kernel& kernel, const Footprints& footprints, int number) {
  std::string arguments;
  int place = 0;
  for (const schedule::Array& array : kernel.parameters())
    arguments +=
        fmt::format(", static_cast<{}*>(buffers[own[{}]])", codegen::cuda_spelling().type(array.dtype), place++);
  return codegen::task_text(kernel, footprints.facts(number)) +
         fmt::format(R"(
WS_INLINE void run{}(int first, int end, ws::u8* shared, void* const* buffers, const ws::u32* own) {{
#pragma unroll 1
  for (int block = first; block < end; block += {}) {{{}
    {}(block, shared{});{}
  }}
}}

)",
                     number, footprints.side_by_side(number, chain),
                     footprints.meets(number) ? "\n    if (block > first) __syncthreads();" : "",
                     codegen::task_symbol(kernel), arguments,
                     footprints.copies_asynchronously(number) ? "\n    ws::commit_copies(), ws::await_copies(0);" : "");
}

/// Blocks of fewer threads than a queue has get helpers of their own, which see only one block's threads.
std::string in_small_blocks(int64_t threads, const std::string& runners) {
  return fmt::format(R"(namespace of{0} {{
#define threadIdx make_uint3(threadIdx.x % {0}, 0, 0)
#define __syncthreads() ::ws::meet_block<{0}>()
{1}#undef threadIdx
#undef __syncthreads
}}

)",
                     threads, codegen::with_helpers(runners));
}

std::string case_text(const Chain& chain, int64_t threads, const Footprints& footprints, int number) {
  const std::string call = threads == chain.threads
                               ? fmt::format("run{}(first, end, ws_shared", number)
                               : fmt::format(
                                     "if (threadIdx.x < {2}) of{1}::run{0}(first + threadIdx.x / {1}, end, "
                                     "ws_shared + threadIdx.x / {1} * {3}",
                                     number, threads, threads * footprints.side_by_side(number, chain),
                                     footprints.block_shared_bytes(number));
  return fmt::format("        case {}:\n          {}, buffers, own);\n          break;\n", number, call);
}

/// It names no buffer, so that chains which repeat, as a model's layers do, have one source.
std::string source_text(const Chain& chain, const Schedule& schedule, const Footprints& footprints,
                        const Tables& tables, const Target& target) {
  std::map<int64_t, std::string> runners;  // by their blocks' threads
  std::string cases;
  for (const int n : footprints.kernels_of(chain)) {
    const int64_t threads = volume(schedule.kernels[n].threads);
    runners[threads] += runner_text(chain, schedule.kernels[n], footprints, n);
    cases += case_text(chain, threads, footprints, n);
  }
  std::string functions;
  for (const auto& [threads, text] : runners)
    functions += threads == chain.threads ? text : in_small_blocks(threads, text);
  std::string parameters;
  std::string addresses;
  std::string next_step;
  for (size_t n = 0; n < tables.buffers.size(); ++n) {
    parameters += fmt::format("\n    void* b{},", n);
    addresses += fmt::format("    buffers[{0}] = b{0};\n", n);
    const schedule::Buffer& buffer = schedule.buffers[tables.buffers[n]];
    if (buffer.steps.empty()) continue;
    next_step += fmt::format("      buffers[{0}] = static_cast<ws::u8*>(b{0}) + step * {1}ll;\n", n,
                             buffer.steps[0] * size_of(buffer.spec.dtype));
  }
  const schedule::Loop* loop = loop_of(chain, schedule);
  const int64_t steps = loop != nullptr ? loop->count : 1;
  word(steps * std::ssize(numbered_tasks(chain)));  // no counter overflows
  if (steps > 1 && !has_independent_queues(chain, schedule, footprints))
    next_step += fmt::format("      ws::await_steps(counters + {}, step);\n", chain.counters * kCounterWords);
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
  for (ws::u32 step = 1;; ++step) {{
    for (const auto* task = reinterpret_cast<const ws::Task*>(queue); task != last; task = task->next()) {{
      const ws::u32* own = arguments + task->arguments;
      const int first = task->first, end = task->end;
      ws::start_prefetches(*task, buffers);
      ws::await_counters(*task, counters, step);
      switch (task->kernel) {{
{cases}      }}
      ws::finish_task(*task, counters);
    }}
    if (step == {steps}) break;
    if (threadIdx.x == 0) {{
{next_step}    }}
    __syncthreads();
  }}
}}
)",
                     fmt::arg("launches", chain.end - chain.first), fmt::arg("queues", chain.queues.size()),
                     fmt::arg("threads", chain.threads),
                     fmt::arg("resident", ceil_div(std::ssize(chain.queues), target.multiprocessors)),
                     fmt::arg("parameters", parameters), fmt::arg("buffers_at", tables.buffers_at),
                     fmt::arg("arguments_at", tables.arguments_at), fmt::arg("queue_at", tables.queue_at),
                     fmt::arg("argument_words", tables.arguments.size()), fmt::arg("addresses", addresses),
                     fmt::arg("cases", cases), fmt::arg("steps", steps), fmt::arg("next_step", next_step));
}

int source_number(Executable& executable, Executable::Source source) {
  const auto known = std::ranges::find(executable.sources, source.text, &Executable::Source::text);
  if (known != executable.sources.end()) return static_cast<int>(known - executable.sources.begin());
  executable.sources.push_back(std::move(source));
  return static_cast<int>(executable.sources.size()) - 1;
}

void add_chain(Executable& executable, const Chain& chain, const Schedule& schedule, const Footprints& footprints,
               const Target& target) {
  const Tables tables(chain, schedule, footprints);
  const std::string suffix = chain.first == 0 ? "" : fmt::format("_{}", chain.first);
  const std::string text =
      codegen::with_helpers(source_text(chain, schedule, footprints, tables, target), embedded::tasks_header());
  Executable::Launch launch{.source = source_number(executable, {"megakernel" + suffix + ".cu", text}),
                            .kernel = "megakernel",
                            .grid = {word(std::ssize(chain.queues)), 1, 1},
                            .block = {word(chain.threads), 1, 1},
                            .shared_bytes = word(tables.shared_bytes),
                            .cooperative = true};
  const auto buffers = executable_buffers(schedule);
  const std::vector<bool> written = footprints.written_by(chain);
  for (const int number : tables.buffers) {
    Executable::Buffer buffer = buffers.at(schedule.buffers[number].name);
    buffer.steps.clear();  // the kernel moves it
    launch.arguments.emplace_back(buffer);
    if (written[number]) launch.written.push_back(buffer);
  }
  launch.arguments.emplace_back(
      Executable::Buffer{Executable::Buffer::Kind::Scratch, static_cast<int>(executable.scratch.size())});
  const int64_t counter_words = int64_t{chain.counters + 1} * kCounterWords;  // the last counts a loop's steps
  executable.scratch.push_back({TensorSpec::contiguous("counters" + suffix, DType::I32, {counter_words}), 0, true});
  executable.launches.push_back(std::move(launch));
}

}  // namespace

Tables::Tables(const Chain& chain, const Schedule& schedule, const Footprints& footprints) {
  std::map<int, uint32_t> places;
  const auto place_of = [&](int buffer) {
    const auto [place, is_new] = places.emplace(buffer, buffers.size());
    if (is_new) buffers.push_back(buffer);
    return place->second;
  };
  std::vector<uint32_t> first_argument;
  for (int launch = chain.first; launch < chain.end; ++launch) {
    first_argument.push_back(arguments.size());
    for (const int buffer : footprints.arguments_of(launch)) arguments.push_back(place_of(buffer));
  }
  int64_t longest = 0;
  for (const Queue& queue : chain.queues) {
    starts.push_back(word(std::ssize(queues)));
    for (const Task& task : queue) {
      queues.insert(queues.end(), {word(footprints.kernel_of(task.launch)), first_argument[task.launch - chain.first],
                                   word(task.first), word(task.first + task.blocks),
                                   task.signals < 0 ? UINT32_MAX : word(int64_t{task.signals} * kCounterWords),
                                   word(std::ssize(task.waits)), word(std::ssize(task.prefetches))});
      for (const Wait& wait : task.waits)
        queues.insert(queues.end(), {word(int64_t{wait.counter} * kCounterWords), word(wait.count)});
      for (const Prefetch& prefetch : task.prefetches) {
        const int size = size_of(schedule.buffers[prefetch.buffer].spec.dtype);
        const int64_t first = prefetch.first * size / 16;
        const int64_t end = (prefetch.first + prefetch.elements) * size / 16;
        queues.insert(queues.end(), {place_of(prefetch.buffer), word(first), word(end - first)});
      }
    }
    longest = std::max(longest, std::ssize(queues) - starts.back());
  }
  starts.push_back(word(std::ssize(queues)));
  buffers_at = footprints.shared_bytes(chain);
  arguments_at = buffers_at + 8 * std::ssize(buffers);
  queue_at = arguments_at + 4 * std::ssize(arguments);
  shared_bytes = queue_at + 4 * longest;
}

Executable generate(const Megakernel& megakernel, const Target& target) {
  Executable executable = warpsmith::generate(megakernel.schedule, target);
  if (megakernel.chains.empty()) return executable;
  const Footprints footprints(megakernel, target);
  validate(megakernel, footprints, target);
  const std::vector<Executable::Source> sources = std::exchange(executable.sources, {});
  const std::vector<Executable::Launch> launches = std::exchange(executable.launches, {});
  int next = 0;
  const auto keep_until = [&](int end) {
    for (; next < end; ++next) {
      const int source = source_number(executable, sources[launches[next].source]);
      executable.launches.emplace_back(launches[next]).source = source;
    }
  };
  for (const Chain& chain : megakernel.chains) {
    keep_until(chain.first);
    // It takes the place of its launches, and of its loop.
    const int here = static_cast<int>(executable.launches.size());
    std::erase_if(executable.loops,
                  [&](const Executable::Loop& loop) { return loop.first == here && chain.end > chain.first; });
    for (Executable::Loop& loop : executable.loops) {
      if (loop.first < here) continue;
      loop.first -= chain.end - chain.first - 1;
      loop.end -= chain.end - chain.first - 1;
    }
    add_chain(executable, chain, megakernel.schedule, footprints, target);
    next = chain.end;
  }
  keep_until(static_cast<int>(launches.size()));
  // A chain's scratch buffers are alive together, so none shares memory behind the validator's back.
  plan_workspace(executable);
  return executable;
}

}  // namespace warpsmith::megakernel
