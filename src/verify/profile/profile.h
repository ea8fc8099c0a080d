// Why a program is slow. `measure` gathers figures, and `diagnose` turns them into findings; see docs/judge/profile.md.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/device/random_fill.h"
#include "verify/judge/roofline.h"

namespace warpsmith {

struct Profile {
  static constexpr int kVersion = 1;

  struct Finding {
    /// "spills", "occupancy", "wave-tail", "coalescing", "bank-conflicts", "load-width", "tensor-cores", "stalls" or
    /// "launch-gaps".
    std::string analysis;
    std::string kernel;  // empty if it is about the whole program
    std::string evidence;
    std::string remedy;
    double share = 0;  // a rough estimate of the part of the program's time that is lost to it
    std::string file;
    int line = 0;      // 0 if unknown
    std::string code;  // that line's text
  };

  /// All launches of one kernel with one grid and block.
  struct Kernel {
    std::string name;
    int launches = 0;
    int64_t blocks = 0;
    int threads = 0;
    int registers = 0;  // 0 if unknown
    int shared_bytes = 0;
    int spill_bytes = 0;
    double occupancy = 0;  // the share of a multiprocessor's threads that can be resident
    bool tensor_cores = false;
    std::optional<double> microseconds;  // of all its launches, under Nsight Compute or by timestamps
  };

  std::string device;
  std::string bound;  // "memory", "compute" or "launch"; empty with no roofline
  double roofline_microseconds = 0;
  std::optional<double> microseconds;
  std::vector<std::string> instruments;  // "compiler", "disassembler", "simulator", "nsight-compute", "timestamps"
  std::vector<std::string> analyses;     // those that fit the bound, and ran
  std::vector<Kernel> kernels;
  std::vector<Finding> findings;  // the largest share first
  std::vector<std::string> notes;
};

struct ProfileOptions {
  std::vector<InputRule> rules;        // one for each input, or none
  std::optional<double> microseconds;  // if it has been timed; otherwise it is timed here, on a GPU
  /// False leaves out all that runs the kernels, so that only the compiler's report and the code are read.
  bool runs = true;
  bool counters = true;     // whether Nsight Compute may be used
  std::string keep_folder;  // if not empty, Nsight Compute's report stays here
  std::function<void(const std::string&)> progress;
};

/// It does not check results. Code that does not compile is an InputError, and a fault on a GPU is a KernelFault.
Profile profile(const std::shared_ptr<Device>& device, Executable executable, const Work& work,
                const ProfileOptions& options = {});

std::string to_text(const Profile& profile);
std::string to_json_text(const Profile& profile);
/// An InputError if the text is no profile, or one of a later version.
Profile parse_profile(std::string_view json);

}  // namespace warpsmith
