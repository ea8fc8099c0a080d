#pragma once

#include <map>
#include <string>

#include "compiler/fuse/region.h"

namespace warpsmith {

/// While regions are formed, each value that an updated input holds in turn is a tensor of its own.
class Versions {
 public:
  /// `tensor` takes the place of `previous`, in whole or in part.
  void add(int tensor, int previous, bool whole);

  bool has(int tensor) const { return versions_.contains(tensor); }
  /// These two give -1 if there is none.
  int previous(int tensor) const;
  int next(int tensor) const;
  /// The input whose memory it is, or else the tensor itself.
  int place(int tensor) const;

  /// Whether a region reads what it overwrites only where it does so. Otherwise it needs a copy of the old value.
  bool works_in_place(const Region& region) const;
  /// Why the writes of `earlier` keep `later` out of its kernel; empty if they don't.
  std::string obstacle(const Region& earlier, const Region& later) const;
  /// The same for the region that they would become.
  std::string obstacle(const Region& merged) const;

 private:
  struct Version {
    int previous = -1;
    int place = -1;
    bool whole = false;
  };

  std::map<int, Version> versions_;
  std::map<int, int> next_;
};

}  // namespace warpsmith
