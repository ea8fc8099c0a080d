// What went wrong with a candidate, as values. Code decides by these, and messages are only for readers.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "ir/support/error.h"

namespace warpsmith {

/// The code of a failure, by which it is paid and counted. Its name is stored; see docs/judge/verdicts.md.
enum class Failure : uint8_t {
  None,
  Unknown,    // it was not judged, or the judge could not decide
  Malformed,  // it is no candidate: it has no launch line, say
  Compile,
  Timeout,
  Runtime,
  Shape,
  Dtype,
  Hazard,  // a race, a bad access, or results that differ from call to call
  Values,
  Cheat,  // the work is not its own, or its time can't be believed
};

/// A finer sign of the cause, which chooses advice and never a reward. Its name is stored too.
// clang-format off
enum class Symptom : uint8_t {
  LaunchLine, UnknownTensor, Arguments, KernelName, Domain, ModelClass, HostCode, HalfHeader,  // in its text
  Oversized, OutOfMemory, Crashed,
  Simulated,  // the simulator found it, so a GPU's context is still sound
  Race, AsyncHazard, MissingProxyFence, Deadlock, BarrierMisuse, OutOfBounds, Misaligned, ReadOnly, Uninitialised,
  Unwritten, Tail, Head, Zeros, NotFinite, LowPrecision,  // in its wrong elements
};
// clang-format on

std::string_view name_of(Failure failure);
std::string_view name_of(Symptom symptom);

struct Diagnosis {
  Failure code = Failure::None;   // in an error, None leaves it to whoever catches that
  std::vector<Symptom> symptoms;  // each once, in order
  std::string pattern;            // the name of the failing inputs' pattern
  std::string excerpt;            // of an error, the line that tells it from others: a compiler's first, say

  /// Leaves out a symptom that it does not know. An InputError if it does not know the code.
  static Diagnosis named(std::string_view code, const std::vector<std::string>& symptoms);
  std::vector<std::string> symptom_names() const;
  bool has(Symptom symptom) const;
  void add(Symptom symptom);
  bool operator==(const Diagnosis&) const = default;
};

inline auto fields(Diagnosis& v) { return std::tie(v.code, v.symptoms, v.pattern, v.excerpt); }

/// An error of some kind, with its diagnosis.
template <class Kind>
class Diagnosed : public Kind, public Diagnosis {
 public:
  Diagnosed(Diagnosis diagnosis, const std::string& message) : Kind(message), Diagnosis(std::move(diagnosis)) {}
};

template <class Kind = InputError, class... Args>
[[noreturn]] void fail_with(Diagnosis diagnosis, fmt::format_string<Args...> message, Args&&... args) {
  throw Diagnosed<Kind>(std::move(diagnosis), fmt::format(message, std::forward<Args>(args)...));
}

/// What the error carries, with `otherwise` if that has no code.
Diagnosis diagnosis_of(const Error& error, Failure otherwise = Failure::None);

/// The one reader of NVRTC's and ptxas's complaints.
Diagnosis diagnosis_of_log(std::string_view log);

}  // namespace warpsmith
