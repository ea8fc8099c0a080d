#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "frontend/call.h"

namespace warpsmith::aten {

/// What a rule gives. `lower` converts each tensor to eager PyTorch's type, adds or drops axes of size 1, and repeats
/// a 0-d tensor, so a rule need not.
struct Results {
  Results() = default;
  Results(const Tensor& tensor) : tensors{tensor} {}
  Results(std::initializer_list<std::optional<Tensor>> list) : tensors(list) {}
  std::vector<std::optional<Tensor>> tensors;
};

using Rule = std::function<Results(const Call&)>;

/// The lowering of every operator. To add an operator, add a row to the file of its family.
class Table {
 public:
  /// `names` are separated by spaces. A name with no namespace is in "aten".
  void add(std::string_view names, const Rule& rule);
  const std::map<std::string, Rule>& rules() const { return rules_; }

 private:
  std::map<std::string, Rule> rules_;
};

void add_activations(Table& table);
void add_antialiasing(Table& table);
void add_attention(Table& table);
void add_convolutions(Table& table);
void add_creation(Table& table);
void add_elementwise(Table& table);
void add_foreach(Table& table);
void add_grid_sampling(Table& table);
void add_indexing(Table& table);
void add_losses(Table& table);
void add_norms(Table& table);
void add_pooling(Table& table);
void add_matmuls(Table& table);
void add_recurrent(Table& table);
void add_reductions(Table& table);
void add_selection(Table& table);
void add_small_matrices(Table& table);
void add_triangular_solves(Table& table);
void add_views(Table& table);

/// The softmax of scores with a few more joined to the end of each row, as attention sinks are. Those are kept out of
/// the reduction, so that the scores' own weights can be attention's. Nothing if `x` is not such a concatenation.
std::optional<Tensor> softmax_with_sinks(const Tensor& x, const Axes& axes, DType type);

}  // namespace warpsmith::aten
