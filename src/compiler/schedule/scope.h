#pragma once

#include <set>

#include "compiler/schedule/validate.h"
#include "ir/support/error.h"
#include "ir/support/target_model.h"

namespace warpsmith::schedule {

/// "origin:line:column: " for what was read from text, and "origin: " for what was not.
std::string place_text(const std::string& origin, Position position);

/// The validator's view of one point in a kernel: the names that are visible, and the conditions that hold.
class Scope {
 public:
  Scope(const Kernel& kernel, const Target& target, const std::string& origin)
      : kernel(kernel), target(target), origin_(origin) {}

  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    throw InputError(where() + fmt::format(message, std::forward<Args>(args)...));
  }

  template <class... Args>
  [[noreturn]] void over_limit(fmt::format_string<Args...> message, Args&&... args) const {
    throw OverLimit(where() + fmt::format(message, std::forward<Args>(args)...));
  }

  void define(const std::string& name, Symbol symbol);
  Symbol& find(const std::string& name, Symbol::Kind kind);
  Axis register_axis(const std::string& name);
  /// Checks that every variable of an expression is visible.
  void check(const Index& index);
  void check_condition(const Index& index);
  /// The same for one that has a single value in each thread.
  void check_scalar(const Index& index);
  void require_type(const std::string& value, DType wanted);
  /// A state that no MMA is writing.
  Symbol& settled_state(const std::string& name);
  /// Whether an expression may differ within a run of `threads` neighbours.
  bool diverges(const Index& index, int64_t threads) const;
  /// The longest runs of neighbours that are known to agree on these expressions and values.
  int64_t agreeing(const std::vector<Index>& indices, const Names& values = {}) const;
  /// Refuses the statement unless each run of `threads` neighbours reaches it together.
  void require_together(std::string_view what, int64_t threads) const;
  int64_t reserve_shared(int64_t bytes, int alignment);

  /// Names that `visit` defines are not visible after it.
  template <class Visit>
  void nested(const Index& control, Visit visit) {
    const size_t visible = order_.size();
    controls.push_back(control);
    visit();
    controls.pop_back();
    for (; order_.size() > visible; order_.pop_back()) visible_.erase(order_.back());
  }

  const Kernel& kernel;
  const Target& target;
  const ThreadLimits& limits = target.features().threads;
  const TensorUnits& units = target.tensor_units();
  Facts facts = {.subgroup = limits.subgroup};
  const Statement* statement = nullptr;
  std::vector<Index> controls;        // the conditions and counts of the enclosing statements
  std::set<std::string> written;      // arrays
  std::set<std::string> multiplying;  // states

 private:
  std::string where() const;
  void use_size(const Atom& size);

  const std::string& origin_;
  std::set<std::string> visible_;
  Names order_;
};

}  // namespace warpsmith::schedule
