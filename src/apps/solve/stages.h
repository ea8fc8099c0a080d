#pragma once

#include <map>
#include <string>

#include "apps/solve/sketch.h"
#include "compiler/executable/linker.h"
#include "tune/family/member.h"

namespace warpsmith::solve {

/// What a problem's data decide: the values of the sizes, and tables of integers that lie in one array.
struct Tables {
  std::map<std::string, int64_t> sizes;
  std::vector<int32_t> numbers;
  std::map<std::string, int64_t> starts;

  /// An empty one gets an entry that is never read, since no size is 0.
  void add(const std::string& name, std::span<const int32_t> table);
};

/// Stages by name, each tuned and verified for all its sizes when it is first needed.
class Stages {
 public:
  using Draw = std::function<void(Sketch&)>;

  Stages(std::shared_ptr<Device> device, DType dtype, TuneOptions options)
      : device_(std::move(device)), dtype_(dtype), options_(std::move(options)) {}

  struct Stage {
    std::string name;
    std::vector<std::string> sizes;
    family::Member member;
  };

  /// One that `takes_slices` may be given tensors that start anywhere.
  const Stage& get(const std::string& name, const Draw& draw, bool takes_slices);

 private:
  std::shared_ptr<Device> device_;
  DType dtype_;
  TuneOptions options_;
  std::map<std::string, Stage> known_;
};

/// What differs from call to call of one stage.
struct Binding {
  struct Slice {
    std::string whole;
    int64_t first = 0;
  };
  std::map<std::string, Slice> tensors;
  std::map<std::string, int64_t> sizes;
  bool takes_slices = false;
};

/// Calls of stages, joined into one program. A tensor that is neither an input nor a table is scratch.
class Sequence {
 public:
  /// `inputs` has one named "tables", and says of each whether it is updated.
  Sequence(Stages& stages, const Tables& tables, const std::vector<std::pair<TensorSpec, bool>>& inputs);

  void call(const std::string& name, const Stages::Draw& draw, const Binding& binding = {});
  /// Repeats for as long as the bool of that name holds.
  void repeat(const std::string& condition, const std::function<void()>& body);

  Compiled finish();
  /// In the order of their sources.
  const std::vector<const Stages::Stage*>& called() const { return called_; }

 private:
  Executable::Buffer buffer_for(const TensorSpec& port, const Binding& binding);

  Stages& stages_;
  const Tables& tables_;
  Linker linker_;
  std::map<std::string, Executable::Buffer> buffers_;
  std::vector<const Stages::Stage*> called_;
  std::map<std::string, int> first_sources_;
  Compiled code_;
};

}  // namespace warpsmith::solve
