#pragma once

#include <string>
#include <vector>

namespace warpsmith {

/// One thing that warpsmith looks for on this machine.
struct Component {
  std::string name;  // "driver", "gpu", "nvrtc", "headers", "worker", "cache"
  bool found = false;
  bool required = false;  // whether the main job fails without it
  std::string detail;     // what was found and where, or what is lost without it
  std::string remedy;     // how to get it, if it is missing
};

std::vector<Component> examine_machine();

}  // namespace warpsmith
