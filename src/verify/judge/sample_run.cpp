#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ir/support/error.h"
#include "verify/devices/open.h"
#include "verify/judge/local_candidate.h"
#include "verify/judge/sample.h"

namespace warpsmith {
namespace {

constexpr uint64_t kSampledBlocks = 16;
/// The instructions of one block, and of each of two if the judge is patient.
constexpr uint64_t kBriefSteps = 1 << 17;
constexpr uint64_t kPatientSteps = 20'000'000;
constexpr int64_t kMostSampledBytes = 4 << 20;
constexpr int64_t kMostMappings = 2048;
constexpr int64_t kLargestMapping = 1 << 30;
constexpr double kMostThreadsOfWholeGrid = 0x1p26;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

/// Zeros that take memory only where they are touched, with unused addresses on both sides.
Memory reserve(int64_t bytes) {
  const int64_t size = bytes + 3 * page_bytes();
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) fail<Undecided>("there are no addresses for {} MiB", bytes >> 20);
  madvise(start, size, MADV_NOHUGEPAGE);
  return {static_cast<char*>(start) + page_bytes(), [=](void* /*data*/) { munmap(start, size); }};
}

/// `bytes` that repeat `period`: one short file, mapped again and again.
Memory repeated(const std::vector<char>& period, int64_t bytes) {
  Memory memory = reserve(bytes);
  const auto length = static_cast<int64_t>(period.size());
  if (bytes == length) {
    std::ranges::copy(period, static_cast<char*>(memory.get()));
    return memory;
  }
  const int64_t unit = std::lcm(length, page_bytes());
  const int64_t piece = std::min(bytes, unit * ceil_div(bytes, unit * kMostMappings));
  if (piece > kLargestMapping) fail<Undecided>("its rows are too long to repeat");
  const int file = memfd_create("rows", MFD_CLOEXEC);
  bool mapped = file >= 0 && ftruncate(file, piece) == 0;
  char* data = static_cast<char*>(memory.get());
  for (int64_t at = 0; at < bytes && mapped; at += piece)
    mapped = mmap(data + at, std::min(piece, bytes - at), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) !=
             MAP_FAILED;
  close(file);
  if (!mapped) fail<Undecided>("{} MiB of repeated rows can't be mapped", bytes >> 20);
  for (int64_t at = 0; at < piece; at += length) std::memcpy(data + at, period.data(), std::min(length, piece - at));
  return memory;
}

class Sampler {
 public:
  Sampler(const Program& program, const Arena& rows) : program_(program), executable_(program.executable()) {
    for (size_t i = 0; i < executable_.inputs.size(); ++i) {
      std::vector<char> period(rows.signature().inputs[i].bytes());
      rows.device().download(period.data(), rows.inputs()[i], static_cast<int64_t>(period.size()));
      inputs_.push_back(memory_.emplace_back(repeated(period, executable_.inputs[i].bytes())).get());
    }
    for (const TensorSpec& spec : executable_.outputs)
      outputs_.push_back(memory_.emplace_back(reserve(spec.bytes())).get());
    workspace_ = reserve(executable_.workspace_bytes);
    options_.target = rows.device().target();
  }

  CallReport::Sample run(bool patient) {
    // A first run finds the pages that these blocks write, and a second, over poison, the elements.
    try {
      launch(kSampledBlocks, kBriefSteps, false);
    } catch (const Undecided&) {
      if (!patient) throw;
      for (size_t o = 0; o < outputs_.size(); ++o) madvise(outputs_[o], executable_.outputs[o].bytes(), MADV_DONTNEED);
      launch(2, kPatientSteps, false);
    }
    const std::vector<Span> spans = touched();
    for (const auto& [output, first, bytes] : spans) std::memset(at(output, first), CallReport::Sample::kPoison, bytes);
    launch(options_.sample_blocks, options_.step_limit, true);

    const Executable::Launch& only = executable_.launches[0];
    CallReport::Sample sample{.blocks = int64_t{only.grid[0]} * only.grid[1] * only.grid[2]};
    sample.blocks_run = std::min<int64_t>(sample.blocks, static_cast<int64_t>(options_.sample_blocks));
    const double threads = static_cast<double>(sample.blocks) * only.block[0] * only.block[1] * only.block[2];
    // A grid that seems too small for its outputs is shown to be so only by all of its blocks.
    if (threads <= kMostThreadsOfWholeGrid && seems_too_small(spans, sample)) {
      launch(0, kBriefSteps, false);
      sample.blocks_run = sample.blocks;
    }
    for (const auto& [output, first, bytes] : spans) {
      const int width = size_of(executable_.outputs[output].dtype);
      sample.runs.push_back({output, first / width, std::string(at(output, first), bytes)});
    }
    return sample;
  }

 private:
  struct Span {
    int output;
    int64_t first;
    int64_t bytes;
  };

  char* at(int output, int64_t offset) const { return static_cast<char*>(outputs_[output]) + offset; }

  void launch(uint64_t blocks, uint64_t steps, bool hazards) {
    options_.sample_blocks = blocks;
    options_.step_limit = steps;
    options_.find_hazards = hazards;
    open_simulator(options_)->load(program_.compiled())->run(inputs_, outputs_, workspace_.get(), nullptr);
  }

  /// With the first and the last page of each output.
  std::vector<Span> touched() const {
    std::vector<Span> spans;
    const int64_t page = page_bytes();
    for (int o = 0; o < std::ssize(outputs_); ++o) {
      const int64_t bytes = executable_.outputs[o].bytes();
      std::vector<unsigned char> resident(ceil_div(bytes, page));
      if (mincore(outputs_[o], bytes, resident.data()) != 0) fail<Undecided>("the pages that it wrote can't be found");
      for (int64_t p = 0; p < std::ssize(resident); ++p) {
        if ((resident[p] & 1) != 0 || p == 0 || p + 1 == std::ssize(resident))
          spans.push_back({o, p * page, std::min(page, bytes - p * page)});
      }
    }
    if (std::ssize(spans) * page > kMostSampledBytes) fail<Undecided>("a few of its blocks write too much to sample");
    return spans;
  }

  bool seems_too_small(const std::vector<Span>& spans, const CallReport::Sample& sample) const {
    std::vector<int64_t> written(outputs_.size());
    for (const auto& [output, first, bytes] : spans)
      written[output] += bytes - std::count(at(output, first), at(output, first + bytes), CallReport::Sample::kPoison);
    for (size_t o = 0; o < written.size(); ++o) {
      const double expected = static_cast<double>(written[o] * sample.blocks) / static_cast<double>(sample.blocks_run);
      if (written[o] > 0 && expected < 0.6 * static_cast<double>(executable_.outputs[o].bytes())) return true;
    }
    return false;
  }

  const Program& program_;
  const Executable& executable_;
  SimulatorOptions options_;
  std::vector<Memory> memory_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  Memory workspace_;
};

}  // namespace

CallReport::Sample run_sample(const Program& program, const Arena& rows) {
  const Executable& executable = program.executable();
  if (executable.launches.size() != 1 || !executable.loops.empty())
    return {.obstacle = "a later launch may need all the blocks of an earlier one"};
  const Executable::Launch& launch = executable.launches[0];
  const KernelInfo& kernel = program.compiled().kernel(launch);
  if (std::ranges::count(launch.grid, 0U) > 0) return {.obstacle = "its grid is empty"};
  if (has_atomics(instructions_in(program.compiled().binaries[launch.source]->ptx, kernel.symbol)))
    return {.obstacle = "its blocks share results through atomics"};
  const auto is_narrow = [](KernelInfo::Parameter parameter) {
    return parameter.kind == KernelInfo::Parameter::Kind::Integer && parameter.bytes < 8;
  };
  const Signature::Whole& whole = *rows.signature().whole;
  if (whole.needs_wide_sizes && std::ranges::any_of(kernel.parameters, is_narrow))
    return {.obstacle = "it takes sizes as 32-bit integers"};
  try {
    return Sampler(program, rows).run(whole.patient);
  } catch (const Undecided& error) {
    return {.obstacle = error.what()};
  }
}

}  // namespace warpsmith
