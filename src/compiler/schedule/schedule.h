#pragma once

#include <string>
#include <vector>

#include "compiler/schedule/statement.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith {
namespace schedule {

/// A flat array that a kernel can address.
struct Array {
  enum class Space : uint8_t { Read, Written, Shared };  // the first two are parameters, in global memory
  std::string name;
  Space space = Space::Read;
  DType dtype = DType::F32;
  int64_t elements = 0;
  int alignment = 16;          // bytes
  int swizzle = 0;             // bytes in a row of a shared array whose 16-byte pieces are permuted as TMA does
  bool streamed = false;       // a parameter that is touched once, and so is the first to leave the caches
  std::optional<Index> sized;  // a parameter's length, if it depends on sizes; `elements` is then its usual value

  Index length() const { return sized.value_or(elements); }
  void set_length(const Index& length);
};

/// A parameter seen as a tensor whose boxes TMA moves. Lists are innermost first, and count elements.
struct TensorMap {
  std::string name;
  std::string array;
  int64_t offset = 0;
  Shape sizes;
  Shape strides;
  Extents box;    // the elements that are moved
  Extents steps;  // between those elements, in coordinates
  int swizzle = 0;
};

/// A ring of stages that one thread fills and `consumers` warps of each block of the cluster drain.
struct Pipeline {
  std::string name;
  int stages = 1;
  int consumers = 1;
  int copiers = 0;  // warps that fill a part of each stage by cp.async
};

struct Kernel {
  std::string name;
  std::string note;  // the plan in words, for the reader of the CUDA
  std::vector<Array> arrays;
  std::vector<TensorMap> maps;
  std::vector<Pipeline> pipelines;
  Axes grid;
  int cluster = 1;  // neighbouring blocks that form one
  Axes threads;
  Axes registers;
  int resident = 0;          // blocks that must fit on a multiprocessor at once, which limits registers; 0 for any
  bool approximate = false;  // f32 functions may be a few units off in the last place, as 16-bit results allow
  Block body;
  Position position;

  const Array* array(std::string_view array_name) const;
  const TensorMap* map(std::string_view map_name) const;
  const Pipeline* pipeline(std::string_view pipeline_name) const;
  std::vector<Array> parameters() const;
};

/// A tensor in global memory. `spec.name` is the user's name for it, and `name` the one that launches use.
struct Buffer {
  enum class Kind : uint8_t { Input, Output, Scratch, Slice };
  std::string name;
  Kind kind = Kind::Input;
  SizedTensor spec;
  Position position;
  /// A slice lies in the buffer `whole`, which is none itself, at so many elements from its start. It moves on by
  /// `steps` with each step of the loops around a launch, the outermost first.
  std::string whole;
  int64_t offset = 0;
  Extents steps;

  const std::string& memory() const { return kind == Kind::Slice ? whole : name; }
};

struct Launch {
  std::string kernel;
  Names arguments;
  Position position;
};

/// The launches from `first` to just before `end` run `count` times. With a condition, which names a buffer of one
/// bool, they run for as long as it holds, and `count` is a limit.
struct Loop {
  int first = 0;
  int end = 0;
  int64_t count = 1;
  std::string condition;
  Position position;

  bool has(int64_t launch) const { return launch >= first && launch < end; }
};

}  // namespace schedule

/// A whole program: buffers, kernels, and the launches in order.
struct Schedule {
  std::string origin = "schedule";  // names its text in errors
  std::vector<schedule::Buffer> buffers;
  std::vector<schedule::Kernel> kernels;
  std::vector<schedule::Launch> launches;
  Bindings sizes;                     // that are known only at the launch
  std::vector<schedule::Loop> loops;  // each before those inside it and after it
};

}  // namespace warpsmith
