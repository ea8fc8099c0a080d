#include "frontend/table.h"
#include "ir/support/error.h"

namespace warpsmith::aten {
namespace {

/// The name that the plain operator gives to an argument of its list form.
std::string plain_name(const std::string& name, const std::string& number) {
  if (name == "scalar" || name == "scalars") return number;
  if (name == "tensors1") return "end";
  return name == "weights" ? "weight" : name;
}

/// `number` is the plain operator's name for the list form's scalars.
Rule for_each_tensor(const std::string& plain, const std::string& number) {
  return [=](const Call& c) {
    if (c.is_tensor("scalars")) fail<Unsupported>("its scalars are in a tensor");
    Results results;
    for (size_t n = 0; n < c.result_count(); ++n) {
      if (!c.wants(n)) fail<Unsupported>("one of its results has a type that a graph can't hold");
      const Operation& all = c.operation();
      Operation one{"aten." + plain, {}, {all.results[n]}, all.decomposed, all.tf32, all.release};
      for (const auto& [name, argument] : all.arguments) {
        const auto* list = std::get_if<Argument::List>(&argument.value);
        one.arguments.emplace_back(plain_name(name, number), list != nullptr ? list->at(n) : argument);
      }
      results.tensors.emplace_back(Tensor(c.graph(), lower(c.graph(), one)[0]));
    }
    return results;
  };
}

}  // namespace

/// The operators on lists of tensors that optimizers are written in.
void add_foreach(Table& table) {
  for (const std::string plain :
       {"abs",     "acos", "add",     "asin",    "atan",  "ceil", "copy",   "cos",        "cosh",  "div",
        "erf",     "erfc", "exp",     "expm1",   "floor", "lerp", "lgamma", "log",        "log10", "log1p",
        "log2",    "max",  "maximum", "minimum", "mul",   "neg",  "pow",    "reciprocal", "round", "rsqrt",
        "sigmoid", "sign", "sin",     "sinh",    "sqrt",  "sub",  "tan",    "tanh",       "trunc", "zero"}) {
    table.add("_foreach_" + plain, for_each_tensor(plain, "other"));
  }
  table.add("_foreach_addcmul", for_each_tensor("addcmul", "value"));
  table.add("_foreach_addcdiv", for_each_tensor("addcdiv", "value"));
  table.add("_foreach_clamp_min", for_each_tensor("maximum", "other"));
  table.add("_foreach_clamp_max", for_each_tensor("minimum", "other"));
  table.add("_foreach_norm", for_each_tensor("linalg_vector_norm", "ord"));
}

}  // namespace warpsmith::aten
