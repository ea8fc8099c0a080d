#pragma once

#include "warpsmith/error.h"

namespace warpsmith {

/// No one schedule serves a range of sizes, though each may have its own.
class Irregular : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace warpsmith
