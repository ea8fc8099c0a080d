#pragma once

#include <span>

#include "compiler/codegen/writer.h"
#include "compiler/schedule/statement.h"

namespace warpsmith::codegen {

/// The one walk of a kernel's statements. A back end gives it a Spelling and the device helpers that it calls, writes
/// the function around `block(kernel.body)`, and supplies the statements that are a target's own instructions.
class Walk : public Writer {
 public:
  Walk(const schedule::Kernel& kernel, const schedule::Facts& facts, const Spelling& spelling, ModelNames names);
  virtual ~Walk() = default;

 protected:
  /// One for each value of `counter` below `count`. `element` may write lines.
  struct Elements {
    std::string type;
    std::string counter;
    int64_t count = 0;
    std::function<std::string()> element;
  };

  /// Barriers, asynchronous copies, pipelines, MMAs, and packed 16-bit work.
  virtual void instruction(const schedule::Action& action) = 0;
  /// What a role's threads do before its body.
  virtual void enter(const schedule::Role& role) = 0;
  /// What every block must have done before one reaches into another's shared memory.
  virtual void await_cluster() = 0;
  /// Finishes `call` with an argument that gives the elements.
  virtual void pass_elements(const std::string& call, const Elements& elements) = 0;
  /// A value, or a vector of `width`, that is 0 where the guard fails.
  virtual std::string read(const schedule::Element& from, int width, const Index& guard) const = 0;
  /// The store or the atomic of one value, without its guard.
  virtual std::string store_one(const schedule::Store& x) const = 0;
  /// The call that stores a vector, up to its elements.
  virtual std::string store_vector(const schedule::Store& x) const = 0;
  /// A further argument, for the shared memory through which a helper's threads exchange values, if they do.
  virtual std::string exchange_argument(std::optional<int64_t> byte) const = 0;
  /// A call of a helper on `first`, which has `count` elements, and a shared array, up to any further arguments.
  virtual std::string call_on_shared(std::string_view helper, schedule::Names constants, int64_t count,
                                     const std::string& first, const std::string& array) const = 0;
  /// The value of a thread axis, which is `digit` and the same for each `stride` neighbouring threads.
  virtual std::string thread_digit(const std::string& digit, const Index& stride) const = 0;

  virtual void loop_body(const schedule::Block& body) { block(body); }

  bool in_loop() const { return loops_ > 0; }
  void block(std::span<const schedule::Statement> statements);
  /// Defines those of `axes` that `body` uses, from a position in all of them.
  void bind(const Axes& axes, std::string_view position, const std::function<void()>& body);
  /// The tile and the place that a value comes from, behind any picks.
  std::pair<std::string, Bindings> source_of(const std::string& name, Bindings moved) const;

 private:
  void write(const schedule::Constant& x);
  void write(const schedule::Iota& x);
  void write(const schedule::Apply& x);
  void write(const schedule::Field& x);
  void write(const schedule::Load& x);
  void write(const schedule::Store& x);
  void write(const schedule::Lookup& x);
  void write(const schedule::Let& x);
  void write(const schedule::Pick& x);
  void write(const schedule::State& x);
  void write(const schedule::Assign& x);
  void write(const schedule::Accumulate& x);
  void write(const schedule::Combine& x);
  void write(const schedule::Scan& x);
  void write(const schedule::Sort& x);
  void write(const schedule::Rank& x);
  void write(const schedule::For& x);
  void write(const schedule::If& x);
  void write(const schedule::Role& x);
  void write(const auto& /*x*/) { instruction(current_->action); }

  void visit(const schedule::Statement& statement);
  void pointwise(std::span<const schedule::Statement> statements);
  void assign(const std::string& name, const std::string& result);
  void add(const std::string& target, const std::string& state_name, const std::string& element, const Index& position,
           const Index& guard);
  std::optional<int64_t> exchange() const;
  std::string method(const std::string& state_name, std::string_view name, const schedule::Names& constants = {}) const;

  schedule::UseCounts uses_;
  std::map<std::string, const schedule::Pick*> picks_;
  std::map<std::string, std::string> state_types_;
  std::set<std::string> last_wins_;  // states
  const schedule::Statement* current_ = nullptr;
  int loops_ = 0;
};

}  // namespace warpsmith::codegen
