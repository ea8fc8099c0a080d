#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/subprocess.h"

namespace warpsmith {

/// What a candidate's process and its children may use between them.
struct Limits {
  double seconds_per_call = 60;
  double seconds_to_load = 600;  // a Python file may build an extension
  int64_t memory_bytes = 0;      // 0 for half of the machine's
  int64_t output_bytes = int64_t{4} << 20;
  /// A folder for its sources and extensions that outlives it, for the next process of the same candidate.
  std::string build_folder;
};

enum class Mechanism : uint8_t { Namespaces, UserNamespaces, Landlock, None };
constexpr bool has_namespaces(Mechanism mechanism) { return mechanism < Mechanism::Landlock; }
std::string_view name_of(Mechanism mechanism);

/// Those that work here and that WARPSMITH_CONFINEMENT allows, the best first. Python may do anything, so it gets None
/// only if the user has asked for that, and is Undecided if there is no other.
std::vector<Mechanism> mechanisms_for(bool python);

/// A command that sees only the toolchain and a scratch folder of its own, which is its home and working folder.
class ConfinedProcess {
 public:
  /// `variables` (NAME=value) are added to its environment.
  ConfinedProcess(const std::vector<std::string>& command, Mechanism mechanism, const Limits& limits,
                  int shared_file = -1, const std::vector<std::string>& variables = {});

  Subprocess* operator->() { return &process_; }

 private:
  TemporaryFolder folder_;
  Subprocess process_;
};

/// Runs a Python `command` until it sends a message, which this gives, or until it ends or breaks a limit.
std::optional<std::string> run_confined(const std::vector<std::string>& command,
                                        const std::vector<std::string>& variables, const Limits& limits);

/// The role "confine" of warpsmith-worker, with the arguments after that word. It ends as its command does.
[[noreturn]] void supervise(char** arguments);
inline std::string scratch_in(const std::string& folder) { return folder + "/scratch"; }

}  // namespace warpsmith
