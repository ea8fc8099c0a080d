#include <map>
#include <set>
#include <span>
#include <utility>

#include "ir/index_text.h"
#include "ir/polynomial.h"
#include "ir/support/text.h"
#include "runtime/export/parts.h"
#include "warpsmith/embedded.h"

namespace warpsmith::exporting {
namespace {

using Fields = std::map<std::string_view, std::string>;

/// `text` with each @NAME@ replaced. What is put in is not searched again.
std::string filled(std::string_view text, const Fields& fields) {
  std::string result;
  for (size_t open = text.find('@'); open != std::string_view::npos; open = text.find('@')) {
    const size_t close = text.find('@', open + 1);
    result.append(text.substr(0, open)).append(fields.at(text.substr(open + 1, close - open - 1)));
    text.remove_prefix(close + 1);
  }
  return result.append(text);
}

/// Calls `visit` with the name that the launcher gives each input and output, and its spec.
template <class Visit>
void each_tensor(const Executable& executable, Visit visit) {
  for (size_t n = 0; n < executable.inputs.size(); ++n) visit(fmt::format("in{}", n), executable.inputs[n]);
  for (size_t n = 0; n < executable.outputs.size(); ++n) visit(fmt::format("out{}", n), executable.outputs[n]);
}

Fields shared_fields(const std::string& name, const Executable& executable, const Export& exported) {
  const Target& target = exported.target;
  std::string parameters;
  std::string arguments;
  for (size_t n = 0; !exported.members.empty() && n < exported.members[0].rules.size(); ++n) {
    parameters += fmt::format("long long n{}, ", n);
    arguments += fmt::format("n{}, ", n);
  }
  each_tensor(executable, [&](const std::string& tensor, const TensorSpec&) {
    parameters += fmt::format("{}void* {}, ", tensor.starts_with("in") ? "const " : "", tensor);
    arguments += tensor + ", ";
  });
  return {{"NAME", name},
          {"PARAMETERS", parameters + "void* workspace, void* stream"},
          {"ARGUMENTS", arguments + "workspace, stream"},
          {"CAPABILITY", std::to_string(target.capability)},
          {"CLUSTERS", fmt::format("{}", target.features().clusters)},
          {"NVCC", nvcc_command(target)}};
}

/// C's division rounds towards zero, so that of a number which may be negative is a call.
std::string formula_text(const Index& formula) {
  Index spelt = formula.constant();
  for (const auto& [factor, atom] : formula.terms()) {
    Index product = factor;
    for (const Index& each : factors_of(atom)) {
      const Atom& part = *each.as_atom();
      const std::vector<std::string> calls = {"", "floor_div", "floor_mod", "", "min", "max", "is_negative", "all"};
      const std::string operands = join(part.operands, ", ", formula_text);
      const bool is_plain =
          operands == text_of(part.operands) &&
          (part.kind > Atom::Kind::Modulo || part.operands.empty() || part.operands[0].range().low >= 0);
      product =
          product *
          (is_plain ? each : Index::variable(calls[static_cast<int>(part.kind)] + "(" + operands + ")", part.range));
    }
    spelt = spelt + product;
  }
  return spelt.text();
}

std::string address_text(const Address& address) {
  using Kind = Executable::Buffer::Kind;
  const std::string base = address.kind == Kind::Scratch
                               ? "workspace"
                               : fmt::format("{}{}", address.kind == Kind::Input ? "in" : "out", address.index);
  Index offset = address.offset;
  for (size_t n = 0; n < address.steps.size(); ++n)
    offset = offset + Index::variable(fmt::format("step{}", n), {0, 1}) * address.steps[n];
  return offset.is(0) ? base : fmt::format("at({}, {})", base, offset.text());
}

std::string argument_text(const PackedLaunch& launch, const PackedLaunch::Argument& argument,
                          const Sizing::Launch* sized) {
  using Kind = PackedLaunch::Argument::Kind;
  const size_t place = &argument - launch.arguments.data();
  if (sized != nullptr && sized->numbers.contains(place)) return formula_text(sized->numbers.at(place));
  if (argument.kind == Kind::Number) return fmt::format("{:#x}ULL", argument.bits);
  if (argument.kind == Kind::Pointer) return address_text(argument.address);
  const PackedTensorMap& map = launch.maps[argument.bits];
  const auto list = [](const auto& numbers, size_t count) { return join(std::span(numbers).first(count)); };
  std::string sizes = list(map.sizes, map.rank);
  std::string strides = list(map.byte_strides, map.rank - 1);
  if (sized != nullptr) {
    const auto unsigned_text = [](const Index& number) { return "cuuint64_t(" + formula_text(number) + ")"; };
    sizes = join(sized->maps.at(place).sizes, ", ", unsigned_text);
    strides = join(sized->maps.at(place).byte_strides(), ", ", unsigned_text);
  }
  return fmt::format("tensor_map({}, {{{}, {}, {{{}}}, {{{}}}, {{{}}}, {{{}}}, {}}})", address_text(argument.address),
                     map.element_type, map.rank, sizes, strides, list(map.box, map.rank),
                     list(map.element_strides, map.rank), map.swizzle);
}

std::string launch_text(const std::string& name, const Compiled& compiled, const PackedLaunch& packed,
                        const Target& target, const Sizing::Launch* sized = nullptr) {
  const Executable::Launch& launch = compiled.executable.launches[packed.index];
  std::string text;
  for (const auto& [address, bytes] : packed.clears) {
    text += fmt::format("    check(cudaMemsetAsync({}, 0, {}, queue));\n", address_text(address), bytes);
  }
  text += fmt::format("    launch({}_kernel_{}, dim3({}), dim3({}), {}, {}, queue", name, launch.kernel,
                      sized != nullptr ? formula_text(sized->blocks) : join(launch.grid), join(launch.block),
                      launch.shared_bytes, starts_early(launch, packed, target));
  for (const auto& argument : packed.arguments) text += ", " + argument_text(packed, argument, sized);
  return text + ");\n";
}

std::string launches_text(const std::string& name, const Compiled& compiled, const Target& target) {
  const std::vector<PackedLaunch> launches = pack_launches(compiled);
  std::string text;
  size_t depth = 0;
  const auto add = [&](const std::string& lines) {
    for (const std::string_view line : lines_in(lines)) text += fmt::format("{:{}}{}\n", "", 2 * depth, line);
  };
  auto next = launches.begin();
  for (int n = 0; n < std::ssize(compiled.executable.launches); ++n) {
    for (const Executable::Loop& loop : compiled.executable.loops) {
      if (loop.first != n) continue;
      const std::string goes_on =
          loop.condition
              ? fmt::format("holds({}, queue)", address_text(address_of(compiled.executable, *loop.condition)))
              : fmt::format("step{} < {}", depth, loop.count);
      add(fmt::format("    for (long long step{0} = 0; {1}; ++step{0}) {{", depth, goes_on));
      ++depth;
    }
    if (next != launches.end() && std::cmp_equal(next->index, n)) add(launch_text(name, compiled, *next++, target));
    for (const Executable::Loop& loop : compiled.executable.loops) {
      if (loop.end != n + 1) continue;
      --depth;
      add("    }");
    }
  }
  return text;
}

/// The kernels update an input in place. A caller who gives its output other memory has that updated instead.
std::string updates_text(const Executable& executable, const Sizing* sizing = nullptr) {
  std::string text;
  for (const auto& [input, output] : updates_in_place(executable)) {
    const TensorSpec& spec = executable.inputs[input];
    const Index bytes = sizing != nullptr ? sizing->inputs[input].sized_span() * size_of(spec.dtype) : spec.bytes();
    text += fmt::format(
        "{0}if (out{2} != in{1}) check(cudaMemcpyAsync(out{2}, in{1}, {3}, cudaMemcpyDeviceToDevice, queue));\n"
        "{0}in{1} = out{2};\n",
        sizing != nullptr ? "      " : "    ", input, output, formula_text(bytes));
  }
  return text;
}

/// Each of a member's sizes in terms of the launcher's arguments n0, n1, ...
Bindings in_lengths(const Export::Member& member) {
  Bindings sizes;
  for (const auto& [size, place, range] : member.rules)
    sizes.emplace(size, (Index::variable(fmt::format("n{}", sizes.size()), range) - place.residue) / place.unit);
  return sizes;
}

std::string condition_text(const Export::Member& member) {
  std::vector<std::string> parts;
  for (const auto& [size, place, range] : member.rules) {
    const std::string steps = fmt::format(" && (n{} - {}) % {} == 0", parts.size(), range.low, place.unit);
    parts.push_back(fmt::format("n{0} >= {1} && n{0} <= {2}{3}", parts.size(), range.low, range.high,
                                place.unit == 1 ? "" : steps));
  }
  if (!member.condition.is(1))
    parts.push_back("(" + formula_text(member.condition.substitute(in_lengths(member))) + ")");
  return join(parts, " && ");
}

std::string member_text(const std::string& name, const Export::Member& member, const Target& target) {
  std::string text = fmt::format("if ({}) {{\n", condition_text(member));
  for (const auto& [size, formula] : in_lengths(member))
    text += fmt::format("      [[maybe_unused]] const long long {} = {};\n", size, formula_text(formula));
  text += updates_text(member.compiled.executable, &member.sizing);
  for (const PackedLaunch& launch : pack_launches(member.compiled))
    text += "  " + launch_text(name, member.compiled, launch, target, &member.sizing.launches[launch.index]);
  return text + "    } else ";
}

/// Ends a tensor's line of comment, with the model's name for it if that is not the launcher's.
std::string known_as(const std::string& name, const TensorSpec& spec, const Export& exported) {
  const std::string& own = exported.names.contains(spec.name) ? exported.names.at(spec.name) : spec.name;
  return own == name ? "\n" : ", " + name_literal(own) + "\n";
}

/// The tensors in terms of n0, n1, ...
std::string sized_tensor_comments(const Export& exported) {
  const auto freedom = [](const Export::Member& member) {
    return std::ranges::count_if(member.rules, [](const auto& rule) { return rule.range.low < rule.range.high; });
  };
  const Export::Member& general =
      *std::ranges::max_element(exported.members.rbegin(), exported.members.rend(), {}, freedom);
  const Bindings lengths = in_lengths(general);
  const auto listed = [&](const Shape& shape) {
    return join(shape, ", ", [&](const Index& x) { return x.substitute(lengths).text(); });
  };
  std::string text;
  size_t count = 0;
  each_tensor(general.compiled.executable, [&](const std::string& name, const TensorSpec& spec) {
    const Sizing& sizing = general.sizing;
    const SizedTensor& tensor =
        count < sizing.inputs.size() ? sizing.inputs[count] : sizing.outputs[count - sizing.inputs.size()];
    text += fmt::format("//   {}: {}[{}] with strides [{}]{}", name, name_of(spec.dtype), listed(tensor.sized_shape()),
                        listed(tensor.sized_strides()), known_as(name, spec, exported));
    ++count;
  });
  return text + "// One of these must hold:\n" +
         join(exported.members, "", [](const auto& x) { return "//   " + condition_text(x) + "\n"; });
}

int64_t workspace_bytes(const Compiled& compiled, const Export& exported) {
  int64_t bytes = compiled.executable.workspace_bytes;
  for (const Export::Member& member : exported.members)
    bytes = std::max(bytes, member.compiled.executable.workspace_bytes);
  return bytes;
}

}  // namespace

std::string identifier(std::string_view name) {
  constexpr size_t kLongest = 48;
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  std::string result;
  for (const char c : name.substr(0, kLongest)) {
    if (is_letter(c) || (c >= '0' && c <= '9')) {
      result += c;
    } else if (!result.empty() && !result.ends_with('_')) {
      result += '_';
    }
  }
  if (result.ends_with('_')) result.pop_back();
  return result.empty() ? "model" : is_letter(result[0]) ? result : "model_" + result;
}

std::string nvcc_command(const Target& target) {
  return fmt::format("nvcc -gencode arch=compute_{0},code=sm_{0}", target.architecture().substr(3));
}

std::string tensor_comments(const Export& exported) {
  std::string text;
  each_tensor(exported.executable, [&](const std::string& name, const TensorSpec& spec) {
    text += fmt::format("//   {}: {}", name, spec.type_text());
    if (spec.strides != contiguous_strides(spec.shape)) text += fmt::format(" with strides [{}]", join(spec.strides));
    text += known_as(name, spec, exported);
  });
  return text;
}

std::string launcher_header(const std::string& name, const Compiled& compiled, const Export& exported) {
  Fields fields = shared_fields(name, compiled.executable, exported);
  fields["TENSORS"] = exported.members.empty() ? tensor_comments(exported) : sized_tensor_comments(exported);
  for (const auto& [input, output] : updates_in_place(compiled.executable))
    fields["TENSORS"] +=
        fmt::format("// out{} may be in{}, which is then updated in place and not copied first.\n", output, input);
  if (exported.is_solver()) {
    size_t offset = 0;
    fields["TENSORS"] += fmt::format("// Where each input starts in {}, and that file's length:\n", kSolverInputs);
    for (size_t n = 0; n < exported.solver_inputs.size(); ++n) {
      fields["TENSORS"] += fmt::format("#define {}_IN{}_OFFSET {}ULL\n", name, n, offset);
      offset += padded(exported.solver_inputs[n].size());
    }
    fields["TENSORS"] += fmt::format("#define {}_INPUT_BYTES {}ULL\n", name, offset);
  }
  fields["WORKSPACE_BYTES"] = std::to_string(workspace_bytes(compiled, exported));
  return filled(embedded::launcher_header_template(), fields);
}

std::string launcher_source(const std::string& name, const Compiled& compiled, const Export& exported) {
  const Executable& executable = compiled.executable;
  Fields fields = shared_fields(name, executable, exported);
  std::string& steps = fields["STEPS"];
  const auto require_aligned = [&](const std::string& pointer, int alignment) {
    steps += fmt::format("    require(aligned({0}, {1}), \"{0} is null, or is not aligned to {1} bytes\");\n", pointer,
                         alignment);
  };
  each_tensor(executable, [&](const std::string& tensor, const TensorSpec& spec) {
    if (spec.numel() > 0) require_aligned(tensor, spec.alignment);
  });
  if (workspace_bytes(compiled, exported) > 0) require_aligned("workspace", 256);

  std::set<std::string> kernels;
  for (const Executable::Launch& launch : executable.launches) kernels.insert(launch.kernel);
  if (exported.members.empty()) {
    steps += updates_text(executable) + launches_text(name, compiled, exported.target);
  } else {
    steps += "    ";
    for (const Export::Member& member : exported.members) {
      steps += member_text(name, member, exported.target);
      for (const Executable::Launch& launch : member.compiled.executable.launches) kernels.insert(launch.kernel);
    }
    steps += "{\n      return \"these sizes were not verified\";\n    }\n";
  }
  fields["RENAMES"] =
      join(kernels, "", [&](const auto& k) { return fmt::format("#define {1} {0}_kernel_{1}\n", name, k); });
  fields["UNDO_RENAMES"] = join(kernels, "", [](const auto& k) { return fmt::format("#undef {}\n", k); });
  return filled(embedded::launcher_source_template(), fields);
}

}  // namespace warpsmith::exporting
