#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/confine/process.h"
#include "verify/judge/judge.h"
#include "verify/judge/local_candidate.h"

namespace warpsmith {

/// A candidate's file, and what its process needs to know beside.
struct CandidateFile {
  std::string name;
  std::string text;
  std::string setup;  // a Python candidate's is passed on as it is; that of kernels is their binaries
  bool modules_use_triton = false;
};

/// Whether a Python text seems to.
bool imports_triton(std::string_view text);

/// A `.cu` or `.ptx` file with launch lines. Its process starts at once.
Submission isolated_kernels(const std::shared_ptr<Device>& device, CandidateFile file, const Limits& limits = {});

/// The problem at its own shapes. Undecided if the reference refuses them.
Instance example_of(const Problem& problem);

/// Generated kernels in one source as a candidate's text. An InputError if their tensors are not the problem's.
std::string candidate_text(const Executable& generated, const Problem& problem);

/// A Python file. `server` is a command that calls `serve_candidate`.
Submission isolated_python(const std::shared_ptr<Device>& device, CandidateFile file,
                           const std::vector<std::string>& server, const Limits& limits = {});

/// Starts a process for the next candidate with this server, or for the next file of kernels if there is none. Every
/// candidate gets a fresh process, and most of a short verdict's time would be its start.
void prepare_process(const std::string& device, const std::vector<std::string>& server = {}, const Limits& limits = {});

/// The kernels of `file`, in this process.
std::unique_ptr<LocalCandidate> load_kernels(const std::string& device, const CandidateFile& file);
/// The domain that the comment lines of `file` claim.
Domain kernel_domain(const CandidateFile& file);
Domain python_domain(const CandidateFile& file);

/// The candidate's side: loads the file that the judge sends, and runs it as told until the judge leaves.
void serve_candidate(const std::string& device,
                     const std::function<std::shared_ptr<Candidate>(const CandidateFile&)>& load);

}  // namespace warpsmith
