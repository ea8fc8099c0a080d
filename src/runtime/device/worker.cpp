#include "runtime/device/worker.h"

#include <unistd.h>

#include <filesystem>
#include <future>
#include <map>

#include "ir/support/system.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/shared_library.h"
#include "runtime/device/wire.h"

namespace warpsmith {

auto fields(RaceOptions& v) { return std::tie(v.rules, v.seconds_per_run); }
auto fields(Measurement& v) { return std::tie(v.failure, v.microseconds, v.rounds); }

namespace {

/// What the worker says, and what follows it in the message.
enum class RaceNews : uint8_t {
  Starting,  // a candidate's index
  Finished,  // the measurements
  Faulted,   // the cause; the candidate that started last has spoiled the context
  Refused,   // the cause; no candidate is to blame
};

/// For making a context, compiling the fill kernel and filling large inputs on a busy machine.
constexpr double kSetupSeconds = 120;
/// A GPU never unloads code, so the process is replaced now and then.
constexpr size_t kMostCandidatesLoaded = 4000;

bool same_tensors(const std::vector<TensorSpec>& a, const std::vector<TensorSpec>& b) {
  return std::ranges::equal(
      a, b, [](const TensorSpec& x, const TensorSpec& y) { return x.dtype == y.dtype && x.bytes() == y.bytes(); });
}

std::string answer_race(Device& device, std::string_view request) {
  WireReader reader(request);
  if (reader.next<int>() != kWireVersion) fail<Undecided>("warpsmith-worker is from another version of warpsmith");
  const auto options = reader.next<RaceOptions>();
  const auto starting = [](size_t candidate) { parent::send(encode(RaceNews::Starting, candidate)); };
  return encode(RaceNews::Finished, race_here(device, reader.next<std::vector<Compiled>>(), options, starting));
}

}  // namespace

std::vector<std::string> worker_command(const std::string& role, const std::string& device) {
  namespace fs = std::filesystem;
  std::vector<fs::path> places;
  if (const std::string chosen = environment_value("WARPSMITH_WORKER"); !chosen.empty()) {
    places = {chosen};
  } else {
    std::error_code ignored;
    const fs::path library = file_holding(reinterpret_cast<const void*>(&worker_command));
    for (const fs::path& holder :
         {fs::canonical(library, ignored), library, fs::canonical("/proc/self/exe", ignored)}) {
      if (!holder.is_absolute()) continue;
      places.push_back(holder.parent_path() / "warpsmith-worker");
      places.push_back(holder.parent_path().parent_path() / "bin/warpsmith-worker");
    }
  }
  const auto path =
      std::ranges::find_if(places, [](const fs::path& place) { return access(place.c_str(), X_OK) == 0; });
  if (path == places.end())
    fail<Undecided>("the program warpsmith-worker was not found; reinstall warpsmith or set WARPSMITH_WORKER");
  std::vector<std::string> command = {*path, role, device};
  for (const std::string& folder : nvidia_folders()) command.push_back(folder);
  return command;
}

void serve_races(const std::function<std::shared_ptr<Device>()>& open) {
  parent::follow();
  const auto opened = std::async(std::launch::async, [&] {
                        auto device = open();
                        auto compiling = std::async(std::launch::async, [&] { prepare_random_fill(*device); });
                        device->synchronize();
                        compiling.get();
                        return device;
                      }).share();
  while (const auto request = parent::receive()) {
    try {
      parent::send(answer_race(*opened.get(), *request));
    } catch (const KernelFault& fault) {
      parent::send(encode(RaceNews::Faulted, std::string(fault.what())));
    } catch (const Error& error) {
      parent::send(encode(RaceNews::Refused, std::string(error.what())));
    }
  }
}

Worker& Worker::shared(const std::string& device) {
  static std::mutex mutex;
  // Never destroyed: each worker leaves when this process does.
  static auto* const workers = new std::map<std::string, std::unique_ptr<Worker>>;
  const std::lock_guard lock(mutex);
  std::unique_ptr<Worker>& worker = (*workers)[device];
  if (!worker) worker = std::make_unique<Worker>(device);
  return *worker;
}

void Worker::start() {
  process_.reset();
  process_ = std::make_unique<Subprocess>(Subprocess::Options{worker_command("race", device_)});
  loaded_ = 0;
}

int Worker::process_id() { return process_ ? process_->id() : -1; }

Worker::Attempt Worker::attempt(const std::vector<Compiled>& batch, const RaceOptions& options) {
  if (!process_ || !process_->alive() || loaded_ > kMostCandidatesLoaded) start();
  loaded_ += batch.size();
  const double run_seconds = options.seconds_per_run * (device_ == "sim" ? 10 : 1);
  std::optional<size_t> running;
  std::string cause;
  try {
    process_->send(encode(kWireVersion, options, batch), kSetupSeconds);
    while (cause.empty()) {
      const std::string message = process_->receive(running ? run_seconds : kSetupSeconds);
      WireReader reader(message);
      const auto news = reader.next<RaceNews>();
      if (news == RaceNews::Finished) return {reader.next<std::vector<Measurement>>()};
      if (news == RaceNews::Refused) throw Undecided(reader.next<std::string>());
      if (news == RaceNews::Starting) running = reader.next<size_t>();
      if (news == RaceNews::Faulted) cause = reader.next<std::string>();
    }
  } catch (const ProcessFailure& failure) {
    cause = fmt::format("the worker {}", failure.what());
  }
  start();
  if (!running) fail<Undecided>("no candidate could be run: {}", cause);
  return {{}, running, cause};
}

std::vector<Measurement> Worker::race(std::span<const Compiled> candidates, const RaceOptions& options) {
  const std::lock_guard lock(mutex_);
  std::vector<Measurement> results(candidates.size());
  std::vector<size_t> places;
  std::vector<Compiled> batch;
  for (size_t c = 0; c < candidates.size(); ++c) {
    results[c].failure = candidates[c].error;
    if (!results[c].ran()) continue;
    places.push_back(c);
    batch.push_back(candidates[c]);
    const Executable& first = batch.front().executable;
    if (!same_tensors(first.inputs, candidates[c].executable.inputs) ||
        !same_tensors(first.outputs, candidates[c].executable.outputs)) {
      fail("the candidates in a race must have the same inputs and outputs");
    }
  }
  while (!batch.empty()) {
    const Attempt outcome = attempt(batch, options);
    if (!outcome.culprit) {
      for (size_t k = 0; k < batch.size(); ++k) results[places[k]] = outcome.measurements.at(k);
      break;
    }
    const auto culprit = static_cast<ptrdiff_t>(*outcome.culprit);
    results[places.at(culprit)].failure = outcome.cause;
    places.erase(places.begin() + culprit);
    batch.erase(batch.begin() + culprit);
  }
  return results;
}

}  // namespace warpsmith
