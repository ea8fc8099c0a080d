// Nsight Compute: it watches the worker run the program once, and its report is read back as CSV.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include "ir/support/ranges.h"
#include "ir/support/text.h"
#include "runtime/device/gpu.h"
#include "runtime/device/wire.h"
#include "runtime/device/worker.h"
#include "verify/devices/open.h"
#include "verify/profile/figures.h"
#include "verify/profile/tools.h"

namespace warpsmith::profiling {
namespace {

using Row = std::vector<std::string>;

constexpr double kCountingSeconds = 180;
constexpr std::string_view kDuration = "gpu__time_duration.sum";
constexpr std::string_view kStallColumn = "stall_";

/// The lines that are CSV. Nsight Compute quotes every field.
std::vector<Row> csv_rows(std::string_view page) {
  std::vector<Row> rows;
  for (const std::string_view line : lines_in(page)) {
    if (!line.starts_with('"')) continue;
    Row& row = rows.emplace_back(1);
    bool quoted = false;
    for (const char c : line) {
      if (c == '"') {
        quoted = !quoted;
      } else if (c == ',' && !quoted) {
        row.emplace_back();
      } else {
        row.back() += c;
      }
    }
  }
  return rows;
}

std::string field_in(const Row& header, const Row& row, std::string_view column) {
  const size_t at = std::ranges::find(header, column) - header.begin();
  return at < std::min(header.size(), row.size()) ? row[at] : "";
}

double number_in(const Row& header, const Row& row, std::string_view column) {
  std::string digits = field_in(header, row, column);
  std::erase(digits, ',');
  return std::atof(digits.c_str());
}

void add_traffic(Traffic& traffic, const Instruction& instruction, double actual, double ideal) {
  traffic.total += actual;
  // A dense access that starts inside a sector takes one more.
  if (ideal > 0 && actual >= 1.5 * ideal)
    traffic.excesses.push_back({instruction.place, instruction.opcode, actual, ideal});
}

/// The rows are the machine code that ran. They take their lines from the disassembly, where it is the same code.
void read_source_rows(const Row& header, std::span<const Row> rows, KernelFigures& kernel) {
  const std::vector<Instruction> listed = std::exchange(kernel.code, {});
  kernel.has_machine_code = true;
  for (const Row& row : rows) {
    const auto number = [&](std::string_view column) { return number_in(header, row, column); };
    const size_t at = kernel.code.size();
    Instruction& instruction = kernel.code.emplace_back(machine_instruction(field_in(header, row, "Source")));
    if (at < listed.size() && listed[at].opcode == instruction.opcode) instruction.place = listed[at].place;
    instruction.executions = number("Instructions Executed");
    kernel.warp_instructions += instruction.executions;
    for (const std::string& column : header) {
      if (column.starts_with(kStallColumn) && !column.ends_with(')') && number(column) > 0)
        instruction.stalls[column.substr(kStallColumn.size())] = number(column);
    }
    add_traffic(kernel.global, instruction, number("L2 Theoretical Sectors Global"),
                number("L2 Theoretical Sectors Global Ideal"));
    add_traffic(kernel.shared, instruction, number("L1 Wavefronts Shared"), number("L1 Wavefronts Shared Ideal"));
  }
}

void switch_counting(Device& device, bool on) {
  if (device.simulated()) return;
  const cuda::ContextScope scope(static_cast<Gpu&>(device).context());
  cuda::check(Imported<int()>(cuda::driver().library, on ? "cuProfilerStart" : "cuProfilerStop")(), "switch counting");
}

}  // namespace

void read_counters(std::string_view raw_page, std::string_view source_page, Figures& figures) {
  // A header, the units, and a row for each launch.
  const std::vector<Row> raw = csv_rows(raw_page);
  const std::vector<Row> source = csv_rows(source_page);
  std::vector<size_t> starts;
  for (size_t n = 0; n + 1 < source.size(); ++n) {
    if (source[n][0] == "Kernel Name") starts.push_back(n);
  }
  if (raw.size() != figures.kernels.size() + 2 || starts.size() != figures.kernels.size()) {
    fail<Undecided>("Nsight Compute reported {} launches with {} listings, and {} were expected",
                    std::max<size_t>(raw.size(), 2) - 2, starts.size(), figures.kernels.size());
  }
  starts.push_back(source.size());
  for (size_t k = 0; k < figures.kernels.size(); ++k) {
    KernelFigures& kernel = figures.kernels[k];
    const auto number = [&](std::string_view column) { return number_in(raw[0], raw[k + 2], column); };
    if (number(kDuration) > 0) kernel.microseconds = 1e-3 * number(kDuration);
    if (!kernel.resources) {
      kernel.resources = {static_cast<int>(number("launch__registers_per_thread")),
                          static_cast<int>(number("launch__shared_mem_per_block_static"))};
    }
    const size_t first = std::min(starts[k] + 2, starts[k + 1]);
    read_source_rows(source[starts[k] + 1], std::span(source).subspan(first, starts[k + 1] - first), kernel);
  }
}

void count_events(const Compiled& compiled, const std::string& device, const ProfileOptions& options,
                  Figures& figures) {
  const std::optional<std::string> tool = find_tool("ncu");
  if (!tool) throw Undecided("ncu is not on PATH or in the CUDA toolkit");
  const Workshop workshop;
  const std::string report = workshop.path("report.ncu-rep");
  std::vector<std::string> command = {*tool,
                                      "--clock-control=none",
                                      "--profile-from-start=off",
                                      "--section=SourceCounters",
                                      "--section=LaunchStats",
                                      fmt::format("--metrics={}", kDuration),
                                      "--export=" + report};
  std::vector<std::string> worker = worker_command("count", device);
  // Only the first launch of each kernel, in a program that runs to the last of them.
  const std::vector<size_t> counted = transformed(figures.kernels, &KernelFigures::first_launch);
  worker.push_back(workshop.write("request", encode(compiled, options.rules, counted)));
  command.insert(command.end(), worker.begin(), worker.end());
  workshop.run(command, kCountingSeconds);

  const auto page = [&](const std::string& name) {
    return workshop.run({*tool, "--import", report, "--csv", "--print-units=base", "--page=" + name}, kCountingSeconds);
  };
  const std::string raw = page("raw");
  const std::string source = page("source");
  if (!options.keep_folder.empty()) {
    std::error_code ignored;
    std::filesystem::create_directories(options.keep_folder, ignored);
    std::ofstream(options.keep_folder + "/report.ncu-rep", std::ios::binary) << file_bytes(report);
    std::ofstream(options.keep_folder + "/raw.csv") << raw;
    if (!(std::ofstream(options.keep_folder + "/source.csv") << source << std::flush))
      fail("cannot write Nsight Compute's report to {}", options.keep_folder);
  }
  read_counters(raw, source, figures);
}

void run_for_counters(const std::string& device_name, const std::string& request_file) {
  const std::string request = file_bytes(request_file);
  WireReader reader(request);
  const auto compiled = reader.next<Compiled>();
  const auto rules = reader.next<std::vector<InputRule>>();
  const auto counted = reader.next<std::vector<size_t>>();

  const std::shared_ptr<Device> device = open_device(device_name);
  std::vector<Memory> owned;
  const std::vector<TensorSpec>& specs = compiled.executable.inputs;
  const std::vector<void*> inputs = allocate_each(*device, specs, owned);
  for (size_t n = 0; n < specs.size(); ++n)
    random_fill(*device, inputs[n], specs[n], n < rules.size() ? rules[n] : InputRule{}, Pattern::Signed, n);
  const std::vector<void*> outputs = allocate_each(*device, compiled.executable.outputs, owned);
  const Memory workspace = device->allocate(compiled.executable.workspace_bytes);

  // One launch at a time, so that counting can be switched on for some. A scratch buffer is cleared by its first user.
  Compiled step = compiled;
  step.executable.loops.clear();  // only a loop's first step is counted
  for (size_t n = 0; n <= counted.back(); ++n) {
    step.executable.launches = {compiled.executable.launches[n]};
    const std::unique_ptr<Program> program = device->load(step);
    const bool counts = std::ranges::count(counted, n) > 0;
    device->synchronize();
    if (counts) switch_counting(*device, true);
    program->run(inputs, outputs, workspace.get(), nullptr);
    device->synchronize();
    if (counts) switch_counting(*device, false);
    for (const Executable::Argument& argument : step.executable.launches[0].arguments) {
      const auto* map = std::get_if<Executable::TensorMap>(&argument);
      const auto* buffer = map != nullptr ? &map->buffer : std::get_if<Executable::Buffer>(&argument);
      if (buffer != nullptr && buffer->kind == Executable::Buffer::Kind::Scratch)
        step.executable.scratch[buffer->index].zeroed = false;
    }
  }
}

}  // namespace warpsmith::profiling
