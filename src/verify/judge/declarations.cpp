#include "verify/judge/declarations.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith {
namespace {

/// Beyond this, a comparison would say next to nothing.
constexpr double kLoosestTolerance = 0.1;

void check_unordered(const Declarations::Unordered& group, const Signature& signature, std::set<std::string>& seen) {
  const auto result = [&](const std::string& name) -> const TensorSpec& {
    const auto place = static_cast<size_t>(output_named(signature, name));
    if (place >= signature.result_count()) fail("UNORDERED_OUTPUTS names {}, which is state and not a result", name);
    return signature.outputs[place];
  };
  if (group.rows.empty()) fail("an entry of UNORDERED_OUTPUTS names no rows");
  for (const std::string& name : group.rows) {
    const TensorSpec& spec = result(name);
    if (!seen.insert(name).second) fail("UNORDERED_OUTPUTS names {} twice", name);
    if (spec.shape.empty()) fail("UNORDERED_OUTPUTS names {}, which is one number and has no rows", name);
    if (const TensorSpec& first = result(group.rows[0]); spec.shape[0] != first.shape[0])
      fail("in UNORDERED_OUTPUTS, {} has {} rows and {} has {}", first.name, first.shape[0], name, spec.shape[0]);
  }
  if (group.count.empty()) return;
  const TensorSpec& count = result(group.count);
  if (!is_integer(count.dtype) || count.numel() != 1 || seen.contains(group.count))
    fail("in UNORDERED_OUTPUTS, a count must be one integer beside the rows, and {} is {}", count.name,
         count.type_text());
}

void check_declarations(const Declarations& declared, const Signature& signature) {
  for (const Declarations::Check& check : declared.checks) {
    if (!(check.limit >= 0 && std::isfinite(check.limit)))
      fail("the limit of the check '{}' must be a finite number from 0 up, not {}", check.name, check.limit);
  }
  std::set<std::string> seen;
  for (const Declarations::Unordered& group : declared.unordered) check_unordered(group, signature, seen);
  for (const auto& [name, tolerance] : declared.tolerances) {
    if (!(tolerance > 0 && tolerance <= kLoosestTolerance))
      fail("OUTPUT_TOLERANCE must be above 0 and at most {}, not {}", kLoosestTolerance, tolerance);
    if (!name.empty() && !is_float(signature.outputs[output_named(signature, name)].dtype))
      fail("OUTPUT_TOLERANCE names {}, which holds no floats; integers must be equal", name);
  }
}

}  // namespace

double Declarations::tolerance_of(const std::string& output) const {
  const auto found = tolerances.find(tolerances.contains(output) ? output : "");
  return found == tolerances.end() ? 0 : found->second;
}

std::string Declarations::text() const {
  std::vector<std::string> parts;
  if (draw) parts.emplace_back("inputs from its draw_inputs");
  for (const Unordered& group : unordered) {
    const std::string rows = group.count.empty() ? "the rows" : fmt::format("the first {} rows", group.count);
    parts.push_back(fmt::format("{} of {} in any order", rows, join(group.rows, " and ")));
  }
  for (const auto& [name, tolerance] : tolerances)
    parts.push_back(fmt::format("a tolerance of {:g}{}", tolerance, name.empty() ? "" : " for " + name));
  for (const Check& check : checks) parts.push_back(fmt::format("the check '{}' up to {:g}", check.name, check.limit));
  return "the problem declares " + join(parts);
}

int output_named(const Signature& signature, const std::string& name) {
  const auto found = std::ranges::find(signature.outputs, name, &TensorSpec::name);
  if (found == signature.outputs.end()) {
    fail("the problem's declarations name {}, and its outputs are {}", name,
         join(signature.outputs, ", ", [](const TensorSpec& spec) { return spec.name; }));
  }
  return static_cast<int>(found - signature.outputs.begin());
}

void declare(Instance& instance, const std::shared_ptr<const Declarations>& declared) {
  Signature& signature = instance.signature;
  if (!declared) return;
  if (!signature.backward) check_declarations(*declared, signature);
  signature.declared = declared;
  if (!declared->draw) return;
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    signature.supplied.push_back(std::ranges::count(declared->drawn, signature.inputs[i].name) > 0);
    if (signature.supplied.back()) signature.rules[i] = {};
  }
  // Nothing says that a state stays valid for ever.
  instance.repeatable = instance.repeatable && signature.updated.empty();
}

Problem with_declarations(Problem problem, const std::shared_ptr<const Declarations>& declared) {
  if (std::optional<Instance> own = problem.at(problem.example, false)) declare(*own, declared);
  problem.at = [at = problem.at, example = problem.example, declared](const std::vector<Extents>& shapes,
                                                                      bool backward) -> std::optional<Instance> {
    // The gradient of an unordered output would come in the candidate's order.
    if ((declared->draw && shapes != example) || (backward && !declared->unordered.empty())) return std::nullopt;
    std::optional<Instance> instance = at(shapes, backward);
    try {
      if (instance) declare(*instance, declared);
    } catch (const InputError&) {
      return std::nullopt;  // they fit the example, so these shapes are none of the problem's
    }
    return instance;
  };
  return problem;
}

}  // namespace warpsmith
