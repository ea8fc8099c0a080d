#include "runtime/device/launch_lines.h"
#include "runtime/device/subprocess.h"
#include "verify/devices/open.h"
#include "verify/judge/jobs.h"
#include "verify/judge/protocol.h"

namespace warpsmith {
namespace {

class Server {
 public:
  using Load = std::function<std::shared_ptr<Candidate>(const CandidateFile&)>;

  Server(std::string device, const Load& load) : device_name_(std::move(device)), load_(load) {}

  void open() {
    if (device_) return;
    auto device = open_device(device_name_);
    parallel_for(3, [&](size_t task) {
      if (task == 0) device->synchronize();
      if (task == 1) prepare_random_fill(*device);
      if (task == 2) prepare_sweep(*device, checksum_code());
    });
    device_ = std::move(device);
  }

  std::string reply_to(std::string_view request) {
    try {
      try {
        return encode(Reply::Done) + answer(WireReader(request));
      } catch (const InputError&) {
        // PyTorch reports an illegal access as an exception of its own.
        if (device_) device_->synchronize();
        throw;
      }
    } catch (const KernelFault& fault) {
      return encode(Reply::Faulted, Complaint{diagnosis_of(fault), fault.what()});
    } catch (const InputError& error) {
      return encode(Reply::Raised, Complaint{diagnosis_of(error), error.what()});
    } catch (const Error& error) {
      return encode(Reply::Undecided, Complaint{diagnosis_of(error), error.what()});
    }
  }

 private:
  std::string answer(WireReader request) {
    switch (request.next<Request>()) {
      case Request::Open:
        if (request.next<int>() != kWireVersion)
          fail<Undecided>("the candidate's process is from another version of warpsmith");
        open();
        return "";
      case Request::Load:
        candidate_ = load_(request.next<CandidateFile>());
        return "";
      case Request::Call: {
        const Arena& arena = receive_arena(request.next<Signature>());
        const bool watch_closely = request.next<bool>();
        candidate_->simulate_too(request.next<bool>());
        const CallReport report = candidate_->call(arena, watch_closely);
        send_arena();
        return encode(report);
      }
      case Request::StartTiming: {
        const Arena& arena = receive_arena(request.next<Signature>());
        return encode(candidate_->start_timing(arena, request.next<TimingPlan>()));
      }
      case Request::Supply:
        device_->upload(arena_->data(), shared_.map(arena_->bytes()), arena_->outputs_offset());
        candidate_->supply(request.next<int>(), *arena_);
        return "";
      case Request::Refill:
        candidate_->refill(request.next<uint64_t>());
        return "";
      case Request::Sample:
        return encode(candidate_->sample());
      case Request::Fetch:
        candidate_->fetch(request.next<int>(), *arena_);
        send_arena(arena_->outputs_offset());
        return "";
      case Request::Sustain:
        candidate_->sustain(request.next<int>());
        return "";
      case Request::StopTiming:
        return encode(candidate_->stop_timing());
    }
    bug("an unknown request");
  }

  /// Successive calls get the same addresses, so that a result cached by pointer is found out.
  const Arena& receive_arena(Signature signature) {
    const int64_t bytes = Arena::bytes_for(signature);
    if (bytes > capacity_) {
      arena_.reset();
      memory_.reset();
      capacity_ = 0;
      memory_ = device_->allocate(bytes);
      capacity_ = bytes;
    }
    arena_.emplace(*device_, std::move(signature), memory_);
    device_->upload(arena_->data(), shared_.map(bytes), bytes);
    device_->synchronize();
    return *arena_;
  }

  void send_arena(int64_t from = 0) {
    device_->synchronize();
    device_->download(static_cast<char*>(shared_.map(arena_->bytes())) + from,
                      static_cast<char*>(arena_->data()) + from, arena_->bytes() - from);
  }

  std::string device_name_;
  const Load& load_;
  std::shared_ptr<Device> device_;
  std::shared_ptr<Candidate> candidate_;
  SharedFile shared_{Subprocess::kSharedFile};
  Memory memory_;
  int64_t capacity_ = 0;
  std::optional<Arena> arena_;
};

/// Compiles once, and binds the launch lines anew for each shape.
class KernelCandidate final : public ProgramCandidate {
 public:
  using Ran = std::shared_ptr<std::vector<std::string>>;

  KernelCandidate(const std::shared_ptr<Device>& device, const CandidateFile& file, Ran ran)
      : ProgramCandidate(device, loader(device, file)), file_(file), ran_(std::move(ran)) {}

  void simulate_too(bool on) override { simulates_too_ = on; }

  CallReport call(const Arena& arena, bool watch_closely) override {
    const bool simulated = simulates_too_ && !device()->target().features().glsl && simulate(arena);
    ran_->clear();
    CallReport report = ProgramCandidate::call(arena, watch_closely);
    report.instructions_ran = device()->simulated();
    if (report.instructions_ran) report.instructions = *ran_;
    report.instructions_ran |= simulated;
    return report;
  }

 private:
  /// On a copy of the arena. False if the simulator can't run it to its end.
  bool simulate(const Arena& arena) {
    const auto simulator = open_simulator({.target = device()->target(),
                                           .step_limit = kStepsBesideGpu,
                                           .sample_blocks = blocks_beside_gpu(arena.bytes())});
    const Arena copy(*simulator, arena.signature());
    device()->download(copy.data(), arena.data(), arena.bytes());
    try {
      KernelCandidate(simulator, file_, ran_).call(copy, false);
      return true;
    } catch (const KernelFault& fault) {
      fail_with<KernelFault>(diagnosis_of(fault), "on the simulator, {}", fault.what());
    } catch (const Error&) {
      return false;
    }
  }

  static Loader loader(const std::shared_ptr<Device>& device, const CandidateFile& file) {
    using Binaries = std::vector<std::shared_ptr<const Binary>>;
    return [device, lines = LaunchLines(source_named(file.name, file.text)),
            binaries =
                file.setup.empty() ? Binaries() : decode<Binaries>(file.setup)](const Signature& signature) mutable {
      Executable executable = lines.bind(signature.inputs, signature.outputs, device->target());
      if (binaries.empty()) binaries = compile(executable, device->compile_options()).binaries;
      return std::shared_ptr<const Program>(device->load({std::move(executable), binaries}));
    };
  }

  CandidateFile file_;
  Ran ran_;
  bool simulates_too_ = false;
};

}  // namespace

std::unique_ptr<LocalCandidate> load_kernels(const std::string& device, const CandidateFile& file) {
  const auto ran = std::make_shared<std::vector<std::string>>();
  const auto note = [ran](const std::vector<std::string>& classes) {
    ran->insert(ran->end(), classes.begin(), classes.end());
  };
  return std::make_unique<KernelCandidate>(
      device == "sim" ? open_simulator({.step_limit = kCandidateSteps, .on_instructions = note}) : open_device(device),
      file, ran);
}

void serve_candidate(const std::string& device,
                     const std::function<std::shared_ptr<Candidate>(const CandidateFile&)>& load) {
  parent::follow();
  Server server(device, load);
  // Before the judge asks, since a spare process has the time.
  server.reply_to(encode(Request::Open, kWireVersion));
  while (const auto request = parent::receive()) parent::send(server.reply_to(*request));
}

}  // namespace warpsmith
