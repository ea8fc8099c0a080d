#pragma once

#include <map>

#include "compiler/strategy/builder.h"

namespace warpsmith::strategy {

/// Which of a region's points a thread works on.
struct Placement {
  /// Holds where the values of `axes` are in range.
  struct Guard {
    Axes axes;
    Index holds;
  };

  Bindings values;  // each of the region's axes, in the kernel's
  std::vector<Guard> guards;

  /// Gives `axes` the point at a row-major position, which is in range where `holds`.
  void place(const Axes& axes, const Index& position, const Index& holds);
  void place(const Axes& axes, const Index& position) { place(axes, position, less(position, length_of(axes))); }
  Index all_guards() const;
};

/// Turns terms into statements, at one placement. The strategy gives it the results of reductions over the columns.
class Emitter {
 public:
  Emitter(const Region& region, Builder& builder, Placement placement)
      : placement(std::move(placement)), region_(region), builder_(builder) {}

  const Region& region() const { return region_; }
  /// The name of a term's value.
  std::string operator()(TermId id);
  Index operator()(const Index& index);
  /// Takes every condition on places that follows from `holds` to be true.
  void assume(const Index& holds);
  /// Emits every load that `roots` need, so that all are in flight before the first is used.
  void load_first(const std::vector<TermId>& roots);
  /// `only` narrows the threads that store.
  void store(const Region::Store& store, const Index& only = 1);
  void store_all(const Index& only = 1);
  /// Takes a sum from the state that MMAs have filled.
  void give(TermId sum, const std::string& state);
  /// A Load term as a statement with no name.
  schedule::Load load_of(TermId id);

  std::string add_state(const Term& reduction, const schedule::Names& axes);
  /// Accumulates the element of a Reduce into a state, for every point of the register axes `over`.
  void accumulate(const Term& reduction, const std::string& state, const Axes& over = {});
  std::string field(const Term& reduction, const std::string& state);
  /// A reduction over axes of its own, in a loop, with a state along the register axes `axes`.
  std::string serial_reduction(const Term& reduction, const schedule::Names& axes);

  Placement placement;
  std::map<TermId, std::string> known;
  /// Gives the value of a term where it can, ahead of the usual way.
  std::function<std::optional<std::string>(Emitter&, TermId)> provide;

 private:
  std::string emit(TermId id);
  std::string load(TermId id);
  schedule::Names placed_registers() const;
  /// The term's own guard, with those of the axes that its address depends on.
  Index guard_of(TermId id);
  schedule::Vector vector_for(const schedule::Array& array, const Index& offset, const Index& guard,
                              const std::vector<TermId>& lookups);

  const Region& region_;
  Builder& builder_;
};

/// Whether two Reduce or Scan terms are fields of one state.
bool same_state(const Term& a, const Term& b);

/// The states of Reduce and Scan terms, each beside the first term that is one of its fields.
struct States {
  const Terms& terms;
  std::vector<std::pair<TermId, std::string>> all;

  const std::string* find(TermId id) const;
};

}  // namespace warpsmith::strategy
