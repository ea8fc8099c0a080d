#include "judge/isolation.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <map>
#include <mutex>
#include <utility>

#include "device/launch_lines.h"
#include "device/subprocess.h"
#include "device/worker.h"
#include "judge/protocol.h"
#include "support/text.h"

namespace warpsmith {
namespace {

constexpr double kOpenSeconds = 300;
constexpr size_t kLongestMessage = 6000;
/// Copying an arena there and back takes time that is not the candidate's.
constexpr double kCopiedBytesPerSecond = 2e8;

bool uses_triton(const CandidateFile& file) { return file.text.find("import triton") != std::string::npos; }

struct Sandbox {
  Sandbox(const std::vector<std::string>& command, const Limits& limits)
      : process({command, candidate_environment(), shared.descriptor(), limits.output_bytes,
                 limits.memory_bytes > 0 ? limits.memory_bytes : sysconf(_SC_PHYS_PAGES) / 2 * sysconf(_SC_PAGESIZE)}) {
  }

  bool has_network() const {
    std::error_code error;
    const auto own = std::filesystem::read_symlink("/proc/self/ns/net", error);
    return !error && own == std::filesystem::read_symlink(fmt::format("/proc/{}/ns/net", process.id()), error);
  }

  SharedFile shared;
  Subprocess process;
};

std::vector<std::string> server_command(const std::string& device, const std::vector<std::string>& server) {
  return server.empty() ? worker_command("kernels", device) : server;
}

std::vector<std::string> confined(std::vector<std::string> command) {
  command.insert(command.begin(), {worker_command("", "")[0], "confine"});
  return command;
}

/// Processes that have been started and have seen no candidate.
class Spares {
 public:
  static Spares& instance() {
    static auto* const spares = new Spares;
    return *spares;
  }

  void prepare(const std::vector<std::string>& command, const Limits& limits) {
    const std::lock_guard lock(mutex_);
    Spare& spare = spares_[command];
    const std::string key = key_of(limits);
    if (spare.key != key || !spare.sandbox) spare = {key, std::make_unique<Sandbox>(command, limits)};
  }

  std::unique_ptr<Sandbox> take(const std::vector<std::string>& command, const Limits& limits) {
    const std::lock_guard lock(mutex_);
    Spare spare = std::exchange(spares_[command], {});
    if (spare.sandbox && spare.key == key_of(limits) && spare.sandbox->process.alive()) return std::move(spare.sandbox);
    return std::make_unique<Sandbox>(command, limits);
  }

 private:
  struct Spare {
    std::string key;
    std::unique_ptr<Sandbox> sandbox;
  };

  static std::string key_of(const Limits& limits) {
    std::error_code ignored;
    return encode(limits.memory_bytes, limits.output_bytes, candidate_environment(),
                  std::filesystem::current_path(ignored).string());
  }

  std::mutex mutex_;
  std::map<std::vector<std::string>, Spare> spares_;
};

/// Nothing that the other process says is trusted beyond its being well formed.
class IsolatedCandidate final : public Candidate {
 public:
  IsolatedCandidate(std::shared_ptr<Device> device, CandidateFile file, const std::vector<std::string>& server,
                    const Limits& limits)
      : device_(std::move(device)),
        file_(std::move(file)),
        command_(server_command(device_->name(), server)),
        limits_(limits),
        simulates_(device_->simulated() && (server.empty() || uses_triton(file_))),
        sandbox_(Spares::instance().take(confined(command_), limits)) {}

  CallReport call(const Arena& arena, bool watch_closely) override {
    send_arena(arena);
    auto report = ask<CallReport>(encode(Request::Call, arena.signature(), watch_closely), seconds_for(arena));
    receive_arena(arena, 0);
    report.had_network = sandbox_->has_network();
    return report;
  }

  bool start_timing(const Arena& arena, const TimingPlan& plan) override {
    send_arena(arena);
    return ask<bool>(encode(Request::StartTiming, arena.signature(), plan), seconds_for(arena));
  }
  void refill(uint64_t seed) override { tell(encode(Request::Refill, seed), limits_.seconds_per_call); }
  double sample() override { return ask<double>(encode(Request::Sample), limits_.seconds_per_call); }
  void fetch(int call, const Arena& arena) override {
    tell(encode(Request::Fetch, call), seconds_for(arena));
    receive_arena(arena, arena.outputs_offset());
  }
  void sustain(int batches) override { tell(encode(Request::Sustain, batches), limits_.seconds_per_call); }
  int64_t stop_timing() override { return ask<int64_t>(encode(Request::StopTiming), limits_.seconds_per_call); }

 private:
  double seconds_for(const Arena& arena) const {
    return limits_.seconds_per_call + std::floor(static_cast<double>(arena.bytes()) / kCopiedBytesPerSecond);
  }

  void open() {
    try {
      tell(encode(Request::Open, kWireVersion), kOpenSeconds);
    } catch (const ProcessFailure& failure) {
      fail<Undecided>("before it was given the candidate, the process for it {}", failure.what());
    }
  }

  void load() {
    if (loaded_ && sandbox_ && sandbox_->process.alive()) return;
    if (loaded_ || !sandbox_) sandbox_ = Spares::instance().take(confined(command_), limits_);
    loaded_ = false;
    try {
      open();
    } catch (const Undecided&) {
      if (device_->simulated()) throw;
      // Some sandboxes give a process in a new namespace no GPU. The verdict then warns of the network.
      sandbox_ = std::make_unique<Sandbox>(command_, limits_);
      open();
    }
    tell(encode(Request::Load, file_), limits_.seconds_to_load);
    loaded_ = true;
  }

  void send_arena(const Arena& arena) {
    load();
    device_->download(sandbox_->shared.map(arena.bytes()), arena.data(), arena.bytes());
  }

  void receive_arena(const Arena& arena, int64_t from) {
    device_->upload(static_cast<char*>(arena.data()) + from,
                    static_cast<char*>(sandbox_->shared.map(arena.bytes())) + from, arena.bytes() - from);
  }

  /// Gives what follows a reply of Done, and throws for any other.
  std::string tell(const std::string& request, double seconds) {
    if (!sandbox_) throw ProcessFailure("has ended");
    std::string reply;
    try {
      sandbox_->process.send(request, seconds);
      reply = sandbox_->process.receive(seconds);
    } catch (const ProcessTimeout& timeout) {
      sandbox_.reset();
      if (simulates_) fail<Undecided>("the simulator {}", timeout.what());
      throw;
    } catch (const ProcessFailure&) {
      sandbox_.reset();
      throw;
    }
    const auto kind = read<Reply>(reply);
    if (kind == Reply::Done) return reply.substr(1);
    const std::string message = read<std::string>(reply.substr(1)).substr(0, kLongestMessage);
    if (kind == Reply::Raised) throw InputError(message);
    if (kind != Reply::Faulted) throw Undecided(message);
    if (!device_->simulated()) sandbox_.reset();  // its context is spoilt
    throw KernelFault(message);
  }

  template <class Result>
  Result read(const std::string& bytes) {
    try {
      return decode<Result>(bytes);
    } catch (const WireError&) {
      sandbox_.reset();
      throw ProcessFailure("sent a malformed message");
    }
  }

  template <class Result>
  Result ask(const std::string& request, double seconds) {
    return read<Result>(tell(request, seconds));
  }

  std::shared_ptr<Device> device_;
  CandidateFile file_;
  std::vector<std::string> command_;
  Limits limits_;
  bool simulates_;
  std::unique_ptr<Sandbox> sandbox_;
  bool loaded_ = false;
};

std::string domain_text(const LaunchLines& lines) {
  const std::vector<std::string> conditions = lines.requirements();
  const std::string text = "the example's dtypes at any shape that the reference accepts";
  return conditions.empty() ? text : fmt::format("{}, where {}", text, join(conditions, " and "));
}

void check_limits(const Limits& limits) {
  if (!(limits.seconds_per_call > 0 && limits.seconds_to_load > 0 && limits.memory_bytes >= 0 &&
        limits.output_bytes > 0)) {
    fail("the limits on a candidate's time, memory and output must be above zero");
  }
}

}  // namespace

Domain kernel_domain(const CandidateFile& file) {
  const auto lines = std::make_shared<const LaunchLines>(source_named(file.name, file.text));
  const auto admit = [lines, first = std::make_shared<bool>(true)](Signature& signature) {
    if (signature.backward || !lines->admits(signature.inputs, signature.outputs)) return false;
    lines->lay_out(signature.inputs, signature.outputs);
    // The first shapes are the example's: a line that means nothing there is bad input, and no failure of a gate.
    if (std::exchange(*first, false)) lines->bind(signature.inputs, signature.outputs);
    return true;
  };
  const auto takes_strides = [lines](const Signature& signature, size_t input) {
    return lines->takes_strides(signature.inputs, signature.outputs, input);
  };
  return {domain_text(*lines), admit, takes_strides};
}

Domain python_domain(const CandidateFile& file) {
  const LaunchLines lines(source_named(file.name, file.text), "#");
  return {.text = domain_text(lines),
          .admit = [lines](Signature& signature) { return lines.admits(signature.inputs, signature.outputs); },
          .takes_strides = [](const Signature& /*signature*/, size_t /*input*/) { return true; },
          .python = true,
          .interpreted = uses_triton(file)};
}

std::string candidate_text(const Executable& generated, const Problem& problem) {
  const std::optional<Instance> instance = problem.at(problem.example, false);
  if (!instance) fail<Undecided>("the reference of {} refuses its own inputs", problem.name);
  const auto types = [](const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) {
    const auto type = [](const TensorSpec& spec) { return spec.type_text(); };
    return fmt::format("({}) -> ({})", join(inputs, ", ", type), join(outputs, ", ", type));
  };
  const std::string theirs = types(generated.inputs, generated.outputs);
  const std::string wanted = types(instance->signature.inputs, instance->signature.outputs);
  if (theirs != wanted) fail("the candidate is for {}, and {} is {}", theirs, problem.name, wanted);
  return launch_lines_of(generated) + generated.sources.at(0).text;
}

Submission isolated_kernels(const std::shared_ptr<Device>& device, CandidateFile file, const Limits& limits) {
  check_limits(limits);
  Submission submission{file.name, kernel_domain(file)};
  submission.code = std::make_shared<IsolatedCandidate>(device, std::move(file), std::vector<std::string>{}, limits);
  return submission;
}

Submission isolated_python(const std::shared_ptr<Device>& device, CandidateFile file,
                           const std::vector<std::string>& server, const Limits& limits) {
  check_limits(limits);
  ensure(!server.empty(), "a Python candidate needs a server");
  Submission submission{file.name, python_domain(file)};
  submission.code = std::make_shared<IsolatedCandidate>(device, std::move(file), server, limits);
  return submission;
}

void prepare_process(const std::string& device, const std::vector<std::string>& server, const Limits& limits) {
  Spares::instance().prepare(confined(server_command(device, server)), limits);
}

}  // namespace warpsmith
