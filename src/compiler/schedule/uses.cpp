#include "compiler/schedule/statement.h"
#include "compiler/schedule/syntax.h"

namespace warpsmith::schedule {
namespace {

class UseCounter : public Syntax {
 public:
  explicit UseCounter(UseCounts& counts) : counts_(counts) {}

  void name(std::string& name) override { ++counts_[name]; }
  void names(Names& names) override {
    for (std::string& each : names) name(each);
  }
  void index(Index& index) override {
    index.for_each_atom([&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Variable) ++counts_[atom.name];
    });
  }
  void block(Block& body) override { count_uses(body, counts_); }
  bool optional(std::string_view /*text*/, bool present) override { return present; }

 private:
  UseCounts& counts_;
};

}  // namespace

void count_uses(std::span<const Statement> statements, UseCounts& counts) {
  UseCounter counter(counts);
  for (const Statement& statement : statements) describe(counter, statement.action);
}

}  // namespace warpsmith::schedule
