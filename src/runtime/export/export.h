#pragma once

#include <string>
#include <vector>

#include "compiler/codegen/generate.h"
#include "ir/support/target.h"
#include "runtime/device/compile.h"
#include "runtime/export/folder.h"

namespace warpsmith {

/// Kernels that the judge accepted, and what their users need beside them.
struct Export {
  /// What an export quotes of the verdict that accepted it.
  struct Evidence {
    std::string problem;
    std::string device;
    std::string domain;
    std::string json;
  };

  Executable executable;  // with one CUDA source
  Target target;
  Evidence verdict;
  std::string schedule;
  ModelNames names;  // that the source uses
  /// JSON: how PyTorch code calls the kernels (see docs/optimize/export.md). If empty, with each input as an argument.
  std::string model;
  std::vector<File> model_files;  // weights and gradients

  /// How a member's size follows from the length of an input, and the lengths for which it was verified.
  struct SizeRule {
    std::string size;
    Sizing::Place place;
    Range range;
  };

  /// One of the schedules of a problem whose sizes vary. `executable`'s source has its kernels.
  struct Member {
    Compiled compiled;  // with a workspace that suffices for all its sizes
    Sizing sizing;
    std::vector<SizeRule> rules;  // one for each of the problem's sizes
    Index condition = 1;          // that must hold besides
  };
  /// The first whose rules hold the sizes is used. With none, `executable` is for its own shapes alone.
  std::vector<Member> members;
  /// None, or a forward pass that saves tensors and the backward pass that reads them. `model` says how they connect.
  std::vector<Export> passes;
  /// The bytes of each input, if it is a solver. That has nothing for Python, and its launcher waits for while loops.
  std::vector<std::string> solver_inputs;

  bool is_solver() const { return !solver_inputs.empty(); }
};

std::vector<File> export_files(const Export& exported);

}  // namespace warpsmith
