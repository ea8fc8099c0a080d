#pragma once

#include "runtime/confine/process.h"
#include "runtime/device/compile.h"

namespace warpsmith {

/// Runs each build in a confined process of its own, in which no kernel ever runs, so its answer can be cached. A build
/// that breaks a limit is a ProcessFailure.
CompileOptions::Builder confined_builder(const Limits& limits = {});

/// That process.
void serve_build();

}  // namespace warpsmith
