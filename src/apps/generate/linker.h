#pragma once

#include <map>
#include <set>

#include "compiler/fuse/fuse.h"

namespace warpsmith::decode {

/// Joins graphs into one program. A port's name is that of a buffer, so later graphs read what earlier ones wrote, and
/// a buffer may be written many times. Graphs have no way to change part of a tensor; this adds one, for caches.
class Linker {
 public:
  /// Where an element of an output goes, and whether it does.
  struct Place {
    Index offset;
    Index guard = 1;
  };

  /// Sends a contiguous output to a buffer, whose other elements stay as they are.
  struct Route {
    std::string output;
    TensorSpec buffer;
    std::function<Place(const Index& element, const Index& position)> place;
  };

  /// A cache's rows past the position are not read, and count as 0.
  struct Bound {
    std::string input;
    int64_t row = 0;  // elements
  };

  /// `position` is the name of an i32 input, whose value is below `positions`.
  Linker(std::string position, int64_t positions);

  /// `fusion` is of one graph. What passes between its regions gets names that start with `scope`.
  void add(const Fusion& fusion, const std::string& scope, const std::vector<Route>& routes = {},
           const std::vector<Bound>& bounds = {});

  /// A buffer that nothing writes is an input, one of `outputs` is an output, and any other is scratch. Each of `kept`
  /// is an output and an input as well, since it holds what earlier runs left.
  Fusion finish(const std::set<std::string>& outputs, const std::set<std::string>& kept) const;

 private:
  int buffer(const TensorSpec& spec);
  Region linked(const Fusion::Part& part, const std::vector<TensorSpec>& specs, const std::vector<Route>& routes,
                const std::vector<Bound>& bounds);

  const int64_t positions_;
  std::vector<TensorSpec> buffers_;  // the first is the position
  std::map<std::string, int> numbers_;
  std::vector<Region> regions_;  // their tensors are numbered as the buffers are
};

}  // namespace warpsmith::decode
