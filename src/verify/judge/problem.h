#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/random_fill.h"
#include "verify/judge/reference.h"
#include "verify/judge/roofline.h"
#include "verify/judge/tolerance.h"

namespace warpsmith {

struct Declarations;

/// The tensors of one call.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<InputRule> rules;  // one for each input
  /// A backward call: the inputs end with a gradient for each float output, and the outputs are the gradients of the
  /// float inputs.
  bool backward = false;
  /// The inputs that the reference changes. The last outputs are their new values, named "NAME.new".
  std::vector<int> updated;

  /// Far larger tensors, whose rows repeat those of the ones above, for a sample of blocks to run on.
  struct Whole {
    std::vector<TensorSpec> inputs;
    std::vector<TensorSpec> outputs;
    bool patient = false;           // a block may take seconds
    bool needs_wide_sizes = false;  // a kernel that takes 32-bit integers makes no claim to these shapes
  };
  std::optional<Whole> whole;

  size_t result_count() const { return outputs.size() - updated.size(); }

  /// Empty, or whether each input is read where its rule's data lie, with no copy and no guard zones. Only for trusted
  /// code in this process.
  std::vector<bool> lent;

  bool lends(size_t input) const { return input < lent.size() && lent[input]; }

  /// Null if the problem declares nothing, and in a candidate's process.
  std::shared_ptr<const Declarations> declared;
  /// Empty, or whether each input comes from the problem's own `draw`, and not from its rule.
  std::vector<bool> supplied;

  bool has_supplied() const { return !supplied.empty(); }
  bool is_supplied(size_t input) const { return input < supplied.size() && supplied[input]; }
};

class Arena;

/// A reference that settles what PyTorch leaves open, such as ties in `topk`: as the outputs in the arena do, where
/// they show a valid choice, and otherwise in the way that `order` numbers. Order 0 is PyTorch's own.
using TieBreaker = std::function<Reference(const Arena& arena, int order)>;

/// A problem at one set of shapes.
struct Instance {
  Signature signature;
  Precision precision;
  Work work;
  /// The reference for inputs that lie as given. It throws an InputError for values that it refuses.
  std::function<Reference(const std::vector<TensorSpec>& inputs)> reference;
  bool returns_inputs = false;  // an output of the reference is a view of an input
  /// Whether every input byte must be read. Not so with a slice, a gather or a mask.
  bool reads_everything = false;
  /// Whether calls may follow each other without end. Not so if each moves an index on.
  bool repeatable = true;
  /// Empty, or whether each input starts every call as it did the first, since its later values might trap.
  std::vector<bool> restarted;
  TieBreaker break_ties;  // empty if nothing is open

  bool restarts(size_t input) const { return input < restarted.size() && restarted[input]; }
};

/// What candidates are judged against.
struct Problem {
  std::string name;
  std::vector<Extents> example;  // the shape of each input
  /// Whether each input keeps its shape, as a weight does.
  std::vector<bool> fixed;
  /// The pattern nearest to the problem's own inputs, for KernelBench's test.
  Pattern example_pattern = Pattern::Positive;
  /// Nothing if the reference refuses these shapes, or has no backward pass.
  std::function<std::optional<Instance>(const std::vector<Extents>& shapes, bool backward)> at;
};

/// A symbolic size may take any value in its range; the example has the one nearest to 256.
Problem graph_problem(std::shared_ptr<Device> device, const Graph& graph, std::string name);

}  // namespace warpsmith
