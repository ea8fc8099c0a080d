// Runs each family of instructions on a GPU and on the simulator, with the same inputs. See docs/judge/accuracy.md.
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <filesystem>
#include <set>
#include <thread>

#include "conformance/recording.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "runtime/device/subprocess.h"
#include "verify/devices/open.h"

namespace warpsmith::conformance {
namespace {

constexpr std::string_view kUsage = R"(usage:
  conformance record FOLDER [DEVICE]   runs the cases on the GPU, writes FOLDER/recording.txt, and replays it;
                                       FOLDER/outputs.txt has every output in full, to show where they differ
  conformance replay FILE [PART]       compares the simulator with either file, in the cases whose names hold PART
  conformance shrink OUTPUTS FILE      makes the small file from the full one
  conformance print [PART]             prints the cases as one PTX module
)";

constexpr unsigned kMostWorkers = 8;
constexpr double kSecondsForCase = 30;

Cases cases_named(std::string_view part = "") {
  Cases cases;
  add_scalar_cases(cases);
  add_cooperative_cases(cases);
  add_matrix_cases(cases);
  add_copy_cases(cases);
  std::set<std::string> names;
  for (const Case& test : cases) ensure(names.insert(test.name).second, "two cases are named " + test.name);
  std::erase_if(cases, [&](const Case& test) { return test.name.find(part) == std::string::npos; });
  return cases;
}

/// A fault spoils a GPU's context, so the cases run in processes that can be replaced.
void serve(const std::string& device_name) {
  parent::follow();
  const Cases cases = cases_named();
  const auto device = open_device(device_name);
  while (const auto index = parent::receive()) {
    try {
      parent::send(static_cast<char>(Result::Kind::Output) + cases.at(std::stoul(*index)).run(*device));
    } catch (const Error& error) {
      parent::send(static_cast<char>(Result::Kind::Failure) + std::string(error.what()));
    }
  }
}

Recording record(const Cases& cases, const std::string& device_name) {
  Recording recording{open_device(device_name)->target().name};
  const Subprocess::Options options = {{std::filesystem::read_symlink("/proc/self/exe"), "serve", device_name}};
  std::vector<Result> results(cases.size());
  std::atomic<size_t> next = 0;
  parallel_for(std::min(kMostWorkers, std::thread::hardware_concurrency()), [&](size_t) {
    std::optional<Subprocess> worker;
    for (size_t i = next++; i < cases.size(); i = next++) {
      try {
        if (!worker) worker.emplace(options);
        worker->send(std::to_string(i), kSecondsForCase);
        const std::string reply = worker->receive(kSecondsForCase);
        results[i] = {static_cast<Result::Kind>(reply.at(0)), reply.substr(1)};
      } catch (const ProcessFailure& failure) {
        results[i] = {Result::Kind::Failure, fmt::format("the process {}", failure.what())};
      }
      results[i].fingerprint = cases[i].fingerprint();
      if (results[i].kind == Result::Kind::Failure) worker.reset();
    }
  });
  for (size_t i = 0; i < cases.size(); ++i) recording.results[cases[i].name] = std::move(results[i]);
  return recording;
}

int replay(const Cases& cases, const Recording& recording) {
  std::vector<std::string> differences(cases.size());
  parallel_for(cases.size(), [&](size_t i) {
    const auto recorded = recording.results.find(cases[i].name);
    try {
      differences[i] = recorded == recording.results.end()
                           ? "it has not been recorded"
                           : difference(cases[i], recorded->second, cases[i].run(*open_simulator({})));
    } catch (const Error& error) {
      differences[i] = fmt::format("it failed on the simulator: {}", error.what());
    }
  });
  for (size_t i = 0; i < cases.size(); ++i) {
    if (!differences[i].empty()) fmt::print("FAILED {}: {}\n", cases[i].name, differences[i]);
  }
  const size_t agreeing = std::ranges::count(differences, "");
  const auto exact = std::ranges::count_if(cases, [](const Case& test) { return test.tolerance.exact(); });
  fmt::print("{} of {} cases agree with {}; {} must be bit-exact\n", agreeing, cases.size(), recording.device, exact);
  return agreeing == cases.size() && !cases.empty() ? 0 : 1;
}

int run_command(std::vector<std::string> arguments) {
  arguments.resize(3);
  const auto& [command, first, second] = std::tie(arguments[0], arguments[1], arguments[2]);
  if (command == "replay") return replay(cases_named(second), read_recording(first));
  if (command == "record" && !first.empty()) {
    const Cases cases = cases_named();
    const Recording recording = record(cases, second.empty() ? "cuda" : second);
    write_recording(first + "/recording.txt", shrunk(cases, recording));
    write_recording(first + "/outputs.txt", recording);
    return replay(cases, recording);
  }
  if (command == "shrink") {
    write_recording(second, shrunk(cases_named(), read_recording(first)));
  } else if (command == "print") {
    fmt::print("{}", kModuleHead);
    int number = 0;
    for (const Case& test : cases_named(first)) fmt::print("// {}\n{}", test.name, test.entry(ptx("case$0", number++)));
  } else if (command == "serve") {
    serve(first);
  } else {
    fail("{}", kUsage);
  }
  return 0;
}

}  // namespace
}  // namespace warpsmith::conformance

int main(int count, char** arguments) {
  try {
    return warpsmith::conformance::run_command({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
