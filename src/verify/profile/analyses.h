// Each analysis turns one kind of measurement into a finding. To add one, write it and list it in diagnose.cpp.
#pragma once

#include "verify/profile/figures.h"

namespace warpsmith::profiling {

/// How many blocks of a kernel fit on a multiprocessor.
struct Residency {
  int blocks = 0;
  enum class Limit : uint8_t { Threads, Blocks, Registers, SharedMemory } limit = Limit::Threads;
};

Residency residency_of(const KernelFigures& kernel, const Target& target);

/// One kernel, as an analysis sees it.
struct Subject {
  const KernelFigures& kernel;
  const Target& target;
  double microseconds;  // of one launch: measured, or else estimated
};

/// A finding's share is of the kernel's own time. The caller fills in the names.
using Analysed = std::optional<Profile::Finding>;

Analysed find_spills(const Subject& subject);
Analysed find_low_occupancy(const Subject& subject);
Analysed find_wave_tail(const Subject& subject);
Analysed find_scattered_accesses(const Subject& subject);
Analysed find_bank_conflicts(const Subject& subject);
Analysed find_narrow_loads(const Subject& subject);
Analysed find_stalls(const Subject& subject);

/// These are about the whole program.
Analysed find_idle_tensor_cores(const Figures& figures);
Analysed find_launch_gaps(const Figures& figures, double microseconds);

/// About what each further launch adds to a CUDA graph.
constexpr double kLaunchMicroseconds = 1.5;

int launches_of(const Figures& figures);
/// The time of the GEMMs on the ordinary float32 units.
double plain_gemm_microseconds(const Figures& figures);

}  // namespace warpsmith::profiling
