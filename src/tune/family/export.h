#pragma once

#include "tune/family/family.h"
#include "tune/optimize.h"

namespace warpsmith {

/// With all of a family's members. `tuned` is what its `cover` gave.
Export export_of(const Tuned& tuned, const Family& family, const Target& target, const ModelNames& names = {});

}  // namespace warpsmith
