#include "runtime/confine/compiler.h"

#include "runtime/device/build.h"
#include "runtime/device/diagnosis.h"
#include "runtime/device/worker.h"
#include "runtime/shaders/glslang.h"

namespace warpsmith {
namespace {

enum class BuildOutcome : uint8_t { Built, Refused, Undecided };

}  // namespace

CompileOptions::Builder confined_builder(const Limits& limits) {
  return [limits](const Build& build) {
    ConfinedProcess process(worker_command("build", "sim"), mechanisms_for(false).front(), limits);
    process->send(encode(build), limits.seconds_per_call);
    const std::string reply = process->receive(limits.seconds_per_call);
    WireReader reader(reply);
    const auto outcome = reader.next<BuildOutcome>();
    if (outcome == BuildOutcome::Refused)
      throw Diagnosed<InputError>{reader.next<Diagnosis>(), reader.next<std::string>()};
    if (outcome != BuildOutcome::Built) throw Undecided(reader.next<std::string>());
    return reader.next<Binary>();
  };
}

void serve_build() {
  const auto request = parent::receive();
  if (!request) return;
  try {
    const auto build = decode<Build>(*request);
    const bool is_glsl = build.language == Executable::Source::Language::Glsl;
    parent::send(encode(BuildOutcome::Built, is_glsl ? run_glslang(build) : run_build(build)));
  } catch (const InputError& error) {
    parent::send(encode(BuildOutcome::Refused, diagnosis_of(error), std::string(error.what())));
  } catch (const Error& error) {
    parent::send(encode(BuildOutcome::Undecided, std::string(error.what())));
  }
}

}  // namespace warpsmith
