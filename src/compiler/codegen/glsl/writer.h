#pragma once

#include "compiler/codegen/glsl/kernel.h"
#include "compiler/codegen/walk.h"

namespace warpsmith::codegen {

/// A kernel as a compute shader. Tensors are device addresses in a uniform block, so a launch binds nothing.
class GlslWriter : public Walk {
 public:
  GlslWriter(const schedule::Kernel& kernel, const schedule::Facts& facts, const Target& target, const Legend* legend);

  std::string shader();

 private:
  /// A helper's constants for an access to an array, and its first argument: an address, or a place in a shared array.
  struct Access {
    std::string constants;
    std::string place;
  };

  void survey(const schedule::Block& block);
  void head(std::string_view helpers);
  void arguments();
  /// The type that a shared array is declared of, and its bytes.
  std::pair<std::string, int> word_of(const schedule::Array& array) const;
  Access access(const schedule::Element& place, bool with_place = true) const;

  std::string read(const schedule::Element& from, int width, const Index& guard) const override;
  std::string store_one(const schedule::Store& x) const override;
  std::string store_vector(const schedule::Store& x) const override;
  void pass_elements(const std::string& call, const Elements& elements) override;
  std::string exchange_argument(std::optional<int64_t> byte) const override;
  std::string call_on_shared(std::string_view helper, schedule::Names constants, int64_t count,
                             const std::string& first, const std::string& array) const override;
  std::string thread_digit(const std::string& digit, const Index& /*stride*/) const override { return digit; }
  void enter(const schedule::Role& /*role*/) override {}
  void await_cluster() override;

  // instructions.cpp
  void instruction(const schedule::Action& action) override;
  void loop_body(const schedule::Block& body) override;
  Axes axes_of(const schedule::Copy& x) const { return facts.axes_of({x.to.offset, x.from.offset, x.guard}); }
  void issue(const schedule::Barrier& x);
  void issue(const schedule::Copy& x);
  void issue(const schedule::CommitCopies& /*x*/) {}
  void issue(const schedule::AwaitCopies& /*x*/) {}
  void issue(const schedule::Apply& x);
  void issue(const schedule::Pack& x);
  void issue(const schedule::Unpack& x);
  void issue(const schedule::WarpMma& x);
  void define_rounded(const std::string& name, const std::function<std::string()>& element);

  const Target& target_;
  const Legend* legend_;
  std::set<std::string> loaded_;
  std::map<std::string, int> narrowest_;       // of the accesses to each array, in elements
  std::map<const schedule::Copy*, int> held_;  // the copies whose bytes wait in registers, by number
  int64_t first_exchange_ = facts.shared_bytes;
  int arrays_ = 0;
  mutable bool reached_written_ = false;  // a tensor that the kernel writes, by the code so far or its loops
};

}  // namespace warpsmith::codegen
