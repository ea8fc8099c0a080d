#pragma once

#include <map>

#include "compiler/executable/executable.h"
#include "ir/sizes.h"

namespace warpsmith {

/// How the numbers of an executable follow from its schedule's sizes. Its code is the same for all of them.
struct Sizing {
  struct Map {
    Shape sizes;
    Shape strides;
    int element_bytes = 0;

    /// Of each dimension but the first, as the driver takes them.
    Shape byte_strides() const;
  };

  struct Launch {
    Index blocks;
    std::map<size_t, Index> numbers;  // both by their place among the arguments
    std::map<size_t, Map> maps;
  };

  /// An input's dimension whose length is `unit * size + residue`.
  struct Place {
    size_t input = 0;
    size_t axis = 0;
    int64_t unit = 1;
    int64_t residue = 0;
  };

  Bindings sizes;
  std::vector<SizedTensor> inputs;
  std::vector<SizedTensor> outputs;
  std::vector<SizedTensor> scratch;
  std::vector<Launch> launches;

  /// Sets those numbers, and lays out the workspace. A size that has no value takes its usual one.
  void apply(Executable& executable, const Bindings& values) const;
  /// Lays out a workspace that suffices for all values of the sizes.
  void reserve(Executable& executable) const;
  /// Where a size can be read off; an InputError if nowhere.
  Place place_of(const std::string& size) const;
  /// The values that inputs of these shapes give the sizes.
  Bindings values_for(const std::vector<Extents>& shapes) const;
};

}  // namespace warpsmith
