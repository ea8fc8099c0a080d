#include "verify/judge/isolation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "ir/support/text.h"
#include "runtime/confine/compiler.h"
#include "runtime/confine/view.h"
#include "runtime/device/launch_lines.h"
#include "runtime/device/worker.h"
#include "verify/judge/protocol.h"

namespace warpsmith {
namespace {

constexpr double kOpenSeconds = 300;
constexpr size_t kLongestMessage = 6000;
/// Copying an arena there and back takes time that is not the candidate's.
constexpr double kCopiedBytesPerSecond = 2e8;

bool uses_triton(const CandidateFile& file) { return file.modules_use_triton || imports_triton(file.text); }

/// How to start a candidate's process.
struct Recipe {
  Recipe(const std::string& device, const std::vector<std::string>& server, Limits given)
      : command(server.empty() ? worker_command("kernels", device) : server),
        mechanisms(mechanisms_for(!server.empty())),
        limits(std::move(given)) {}

  std::vector<std::string> command;
  std::vector<Mechanism> mechanisms;
  Limits limits;
};

struct Sandbox {
  Sandbox(const Recipe& recipe, Mechanism chosen)
      : mechanism(chosen), process(recipe.command, chosen, recipe.limits, shared.descriptor()) {}

  Mechanism mechanism;
  SharedFile shared;
  ConfinedProcess process;
};

/// Processes that have been started and have seen no candidate.
class Spares {
 public:
  static Spares& instance() {
    static auto* const spares = new Spares;
    return *spares;
  }

  void prepare(const Recipe& recipe) {
    const std::lock_guard lock(mutex_);
    Spare& spare = spares_[recipe.command];
    const std::string key = key_of(recipe);
    if (spare.key != key || !spare.sandbox) spare = {key, start(recipe)};
  }

  std::unique_ptr<Sandbox> take(const Recipe& recipe) {
    const std::lock_guard lock(mutex_);
    Spare spare = std::exchange(spares_[recipe.command], {});
    if (spare.sandbox && spare.key == key_of(recipe) && spare.sandbox->process->alive())
      return std::move(spare.sandbox);
    return start(recipe);
  }

  /// Later processes start with a mechanism that has worked where a better one failed.
  void prefer(const Recipe& recipe, Mechanism mechanism) {
    const std::lock_guard lock(mutex_);
    preferred_[recipe.command] = mechanism;
  }

 private:
  struct Spare {
    std::string key;
    std::unique_ptr<Sandbox> sandbox;
  };

  std::unique_ptr<Sandbox> start(const Recipe& recipe) {
    const auto preferred = std::ranges::find(recipe.mechanisms, preferred_[recipe.command]);
    return std::make_unique<Sandbox>(recipe, preferred == recipe.mechanisms.end() ? recipe.mechanisms[0] : *preferred);
  }

  static std::string key_of(const Recipe& recipe) {
    const Limits& limits = recipe.limits;
    const View view = toolchain_view();
    return encode(limits.memory_bytes, limits.output_bytes, limits.build_folder, recipe.mechanisms,
                  candidate_environment(), view.readable, view.listable);
  }

  std::mutex mutex_;
  std::map<std::vector<std::string>, Spare> spares_;
  std::map<std::vector<std::string>, Mechanism> preferred_;
};

/// Nothing that the other process says is trusted beyond its being well formed.
class IsolatedCandidate final : public Candidate {
 public:
  IsolatedCandidate(std::shared_ptr<Device> device, CandidateFile file, const std::vector<std::string>& server,
                    const Limits& limits)
      : device_(std::move(device)),
        file_(std::move(file)),
        recipe_(device_->name(), server, limits),
        limits_(recipe_.limits),
        is_python_(!server.empty()),
        simulates_(device_->simulated() && (server.empty() || uses_triton(file_))),
        sandbox_(Spares::instance().take(recipe_)) {}

  CallReport call(const Arena& arena, bool watch_closely) override {
    send_arena(arena);
    auto report =
        ask<CallReport>(encode(Request::Call, arena.signature(), watch_closely, simulates_too_), seconds_for(arena));
    receive_arena(arena, 0);
    report.unconfined = sandbox_->mechanism == Mechanism::None;
    return report;
  }

  void simulate_too(bool on) override { simulates_too_ = on; }

  bool start_timing(const Arena& arena, const TimingPlan& plan) override {
    send_arena(arena);
    return ask<bool>(encode(Request::StartTiming, arena.signature(), plan), seconds_for(arena));
  }
  void supply(int set, const Arena& arena) override {
    if (sandbox_) device_->download(sandbox_->shared.map(arena.bytes()), arena.data(), arena.outputs_offset());
    tell(encode(Request::Supply, set), seconds_for(arena));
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

  /// Some sandboxes give a process no GPU under one mechanism, and do under the next.
  void open() {
    for (bool is_first = true;; is_first = false) {
      const Mechanism mechanism = sandbox_->mechanism;
      std::string cause;
      try {
        tell(encode(Request::Open, kWireVersion), kOpenSeconds);
        // A passing shortage of GPU memory must not leave later candidates unconfined.
        if (!is_first && mechanism != Mechanism::None) Spares::instance().prefer(recipe_, mechanism);
        return;
      } catch (const ProcessFailure& failure) {
        cause = fmt::format("the process for it {}", failure.what());
      } catch (const Undecided& error) {
        cause = error.what();
      }
      const auto next = std::ranges::find(recipe_.mechanisms, mechanism) + 1;
      if (device_->simulated() || next == recipe_.mechanisms.end()) {
        sandbox_.reset();
        fail<Undecided>("before the candidate was loaded, with the confinement '{}': {}", name_of(mechanism), cause);
      }
      sandbox_ = std::make_unique<Sandbox>(recipe_, *next);
    }
  }

  /// With machine code for the simulator too, so that the resources gate has the assembler's counts.
  void compile_kernels(const Signature& signature) {
    if (refusal_) throw Diagnosed(*refusal_);
    const auto builder = [this](const Build& build) {
      try {
        return confined_builder(limits_)(build);
      } catch (const InputError& error) {
        refusal_.emplace(diagnosis_of(error), error.what());
      } catch (const ProcessFailure& failure) {
        refusal_.emplace(diagnosis_of(failure, Failure::Compile),
                         fmt::format("{} does not compile: the compiler {}", file_.name, failure.what()));
      }
      throw Diagnosed(*refusal_);
    };
    const LaunchLines lines(source_named(file_.name, file_.text));
    const bool simulated = device_->simulated();
    file_.setup = encode(compile(lines.bind(signature.inputs, signature.outputs, device_->target()),
                                 {device_->target(), true, simulated, simulated, builder})
                             .binaries);
  }

  void load(const Signature& signature) {
    if (loaded_ && sandbox_ && sandbox_->process->alive()) return;
    if (!is_python_ && file_.setup.empty()) compile_kernels(signature);
    if (loaded_ || !sandbox_) sandbox_ = Spares::instance().take(recipe_);
    loaded_ = false;
    open();
    tell(encode(Request::Load, file_), limits_.seconds_to_load);
    loaded_ = true;
  }

  void send_arena(const Arena& arena) {
    load(arena.signature());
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
      sandbox_->process->send(request, seconds);
      reply = sandbox_->process->receive(seconds);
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
    const auto [claimed, whole] = read<Complaint>(reply.substr(1));
    const std::string message = whole.substr(0, kLongestMessage);
    // The one code that it may claim is the one that earns least.
    Diagnosis diagnosis = Diagnosis::named("none", claimed.symptom_names());
    diagnosis.excerpt = claimed.excerpt.substr(0, kLongestMessage);
    if (kind == Reply::Raised && claimed.code == Failure::Compile) diagnosis.code = Failure::Compile;
    if (kind == Reply::Raised) throw Diagnosed<InputError>(diagnosis, message);
    if (kind != Reply::Faulted) throw Diagnosed<Undecided>(diagnosis, message);
    if (!device_->simulated() && !diagnosis.has(Symptom::Simulated)) sandbox_.reset();  // its context is spoilt
    throw Diagnosed<KernelFault>(diagnosis, message);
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
  Recipe recipe_;
  const Limits& limits_;
  std::optional<Diagnosed<InputError>> refusal_;  // the compiler's
  bool is_python_;
  bool simulates_;
  std::unique_ptr<Sandbox> sandbox_;
  bool loaded_ = false;
  bool simulates_too_ = false;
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

bool imports_triton(std::string_view text) {
  constexpr size_t kLongestImport = 120;
  for (size_t at = 0; (at = text.find("triton", at)) != std::string_view::npos; ++at) {
    std::string_view before = text.substr(0, at).substr(at - std::min(at, kLongestImport));
    before.remove_prefix(before.rfind('\n') + 1);
    if (contains(before, "import") || before.ends_with("from ")) return true;
  }
  return false;
}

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

Instance example_of(const Problem& problem) {
  std::optional<Instance> instance = problem.at(problem.example, false);
  if (!instance) fail<Undecided>("the reference of {} refuses its own inputs", problem.name);
  return std::move(*instance);
}

std::string candidate_text(const Executable& generated, const Problem& problem) {
  const Signature signature = example_of(problem).signature;
  const auto types = [](const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) {
    const auto type = [](const TensorSpec& spec) { return spec.type_text(); };
    return fmt::format("({}) -> ({})", join(inputs, ", ", type), join(outputs, ", ", type));
  };
  const std::string theirs = types(generated.inputs, generated.outputs);
  const std::string wanted = types(signature.inputs, signature.outputs);
  if (theirs != wanted) fail("the candidate is for {}, and {} is {}", theirs, problem.name, wanted);
  return launch_lines_of(generated) + whole_source(generated);
}

Submission isolated_kernels(const std::shared_ptr<Device>& device, CandidateFile file, const Limits& limits) {
  check_limits(limits);
  check_language(source_named(file.name, file.text), device->target());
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
  Spares::instance().prepare({device, server, limits});
}

}  // namespace warpsmith
