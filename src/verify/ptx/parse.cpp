#include "verify/ptx/parse.h"

#include <bit>
#include <climits>

#include "ir/support/error.h"
#include "verify/ptx/operands.h"

namespace warpsmith::ptx {
namespace {

constexpr uint64_t kMaxElements = uint64_t{1} << 48;

class Parser {
 public:
  Parser(std::string_view text, std::string origin) : in_(text, origin) { module_.origin = std::move(origin); }

  Module parse_module() {
    if (!in_.accept(".version")) in_.expected("'.version', with which PTX starts");
    in_.expect(Token::Number, "a version");
    while (!in_.at(Token::End)) parse_top_level();
    return std::move(module_);
  }

 private:
  using Token = Scanner::Kind;
  using Variables = std::map<std::string, Variable, std::less<>>;

  std::string name(std::string_view what) { return std::string(in_.expect(Token::Word, what)); }
  int small_count() { return static_cast<int>(parse_count(in_, INT_MAX)); }
  bool at_space() const { return in_.at(Token::Directive) && space_named(in_.peek().text.substr(1)); }

  void skip_statement() {
    while (!in_.accept(";")) {
      if (in_.at(Token::End)) in_.expected("';'");
      in_.next();
    }
  }

  void skip_group(std::string_view open, std::string_view close) {
    in_.expect(open);
    for (int depth = 1; depth > 0; in_.next()) {
      if (in_.at(Token::End)) in_.expected(fmt::format("'{}'", close));
      depth += in_.at(open) ? 1 : in_.at(close) ? -1 : 0;
    }
  }

  void parse_top_level() {
    if (in_.accept(".target")) {
      module_.target = name("a target");
      while (in_.accept(",")) name("a target option");
    } else if (in_.accept(".address_size")) {
      module_.address_size = small_count();
    } else if (in_.accept(".section")) {
      in_.next();
      skip_group("{", "}");
    } else if (in_.at(".alias")) {
      skip_statement();
    } else if (!parse_annotation()) {
      while (in_.accept(".visible") || in_.accept(".extern") || in_.accept(".weak") || in_.accept(".common")) {
      }
      if (in_.at(".entry") || in_.at(".func")) return parse_function();
      if (!at_space()) in_.expected("a function, a variable or a directive");
      parse_declaration(module_.variables, true);
    }
  }

  /// The directives that may stand both inside and outside a function.
  bool parse_annotation() {
    if (in_.accept(".file")) {
      int index = small_count();
      std::string& path = module_.files[index] = in_.expect(Token::String, "a file name");
      if (in_.at(Token::String)) path += fmt::format("/{}", in_.next().text);
      while (in_.accept(",")) in_.expect(Token::Number, "a number");
    } else if (in_.accept(".loc")) {
      parse_location();
    } else if (in_.at(".pragma")) {
      skip_statement();
    } else {
      return false;
    }
    return true;
  }

  void parse_location() {
    std::array<int, 3> here = {small_count(), small_count(), small_count()};
    source_ = innermost_ = {here[0], here[1]};
    while (in_.accept(",")) {
      if (in_.accept("function_name")) {
        if (!in_.accept(".debug_str")) name("a label");
        if (in_.accept("+")) small_count();
      } else {
        in_.expect("inlined_at");
        std::array<int, 3> caller = {small_count(), small_count(), small_count()};
        auto known = outermost_.find(caller);
        source_ = known == outermost_.end() ? SourceLine{caller[0], caller[1]} : known->second;
      }
    }
    outermost_[here] = source_;
  }

  /// The state space, type and attributes that come before a variable's name.
  Variable parse_variable_type() {
    if (!at_space()) in_.expected("a state space");
    Variable variable{.space = *space_named(in_.next().text.substr(1))};
    bool typed = false;
    bool pointer = false;  // what follows .ptr describes the memory pointed to
    while (in_.at(Token::Directive)) {
      if (auto type = type_named(in_.peek().text.substr(1))) {
        variable.type = *type;
        typed = true;
        in_.next();
      } else if (in_.accept(".align")) {
        Position position = in_.peek().position;
        auto alignment = static_cast<uint32_t>(parse_count(in_, 1 << 16));
        if (!std::has_single_bit(alignment)) in_.error(position, "an alignment must be a power of two");
        if (!pointer) variable.alignment = alignment;
      } else if (in_.at(".v2") || in_.at(".v4") || in_.at(".v8")) {
        variable.vector_length = in_.next().text[2] - '0';
      } else if (in_.accept(".attribute")) {
        skip_group("(", ")");
      } else if (in_.at(".ptr") || (pointer && at_space())) {
        pointer = true;
        in_.next();
      } else {
        in_.expected("a type");
      }
    }
    if (!typed) in_.expected("a type");
    variable.elements = variable.vector_length;
    variable.alignment = std::max<uint32_t>(variable.alignment, variable.bytes());
    return variable;
  }

  Variable parse_variable_name(Variable variable) {
    variable.position = in_.peek().position;
    variable.name = name("a name");
    if (in_.accept("<")) {
      variable.numbered = small_count();
      in_.expect(">");
    }
    while (in_.accept("[")) {
      variable.is_array = true;
      variable.elements *= in_.at("]") ? 0 : parse_count(in_, kMaxElements / std::max<uint64_t>(variable.elements, 1));
      in_.expect("]");
    }
    return variable;
  }

  void parse_initialiser(Variable& variable, int depth) {
    in_.limit_depth(depth);
    if (in_.accept("{")) {
      do {
        parse_initialiser(variable, depth + 1);
      } while (in_.accept(","));
      return in_.expect("}");
    }
    if (in_.accept("generic")) {
      in_.expect("(");
      Operand address = parse_operand(in_, depth);
      in_.expect(")");
      if (in_.accept("+")) address.value = small_count();
      return variable.initial.push_back({std::move(address), std::nullopt});
    }
    Operand value = parse_operand(in_, depth);
    if (!in_.accept("(")) return variable.initial.push_back({std::move(value), std::nullopt});
    parse_initialiser(variable, depth + 1);
    in_.expect(")");
    variable.initial.back().byte = std::countr_zero(static_cast<uint64_t>(value.value)) / 8 % 8;
  }

  void parse_declaration(Variables& variables, bool may_repeat) {
    Variable common = parse_variable_type();
    do {
      Variable variable = parse_variable_name(common);
      if (in_.accept("=")) {
        parse_initialiser(variable, 0);
        if (variable.elements == 0) variable.elements = variable.initial.size();
        if (variable.initial.size() > variable.elements) {
          in_.error(variable.position, fmt::format("'{}' has more initial values than elements", variable.name));
        }
      }
      // `%r<4>` and `%r` are different names.
      std::string key = variable.numbered > 0 ? variable.name + "<" : variable.name;
      if (!may_repeat && variables.contains(key)) {
        in_.error(variable.position, fmt::format("'{}' is declared twice", variable.name));
      }
      variables[key] = std::move(variable);
    } while (in_.accept(","));
    in_.expect(";");
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!in_.accept("(") || in_.accept(")")) return parameters;
    do {
      parameters.push_back(parse_variable_name(parse_variable_type()));
    } while (in_.accept(","));
    in_.expect(")");
    return parameters;
  }

  void parse_function() {
    Function function{.is_kernel = in_.next().text == ".entry"};
    if (in_.accept(".attribute")) skip_group("(", ")");
    if (!function.is_kernel) function.results = parse_parameters();
    function.position = in_.peek().position;
    function.name = name("the function's name");
    function.parameters = parse_parameters();
    while (in_.at(Token::Directive)) {
      if (parse_annotation()) continue;
      auto& values = function.attributes[std::string(in_.next().text.substr(1))] = {1, 1, 1};
      for (size_t i = 0; i < 3 && (i == 0 ? in_.at(Token::Number) : in_.accept(",")); ++i) values[i] = small_count();
    }
    source_ = innermost_ = {};
    if (!in_.accept(";")) parse_scope(function, -1, 0);

    auto [entry, is_new] = function_index_.try_emplace(function.name, module_.functions.size());
    if (is_new) return module_.functions.push_back(std::move(function));
    if (function.scopes.empty()) return;
    Function& earlier = module_.functions[entry->second];
    if (!earlier.scopes.empty()) in_.error(function.position, fmt::format("'{}' is defined twice", function.name));
    earlier = std::move(function);
  }

  void parse_scope(Function& function, int parent, int depth) {
    in_.limit_depth(depth);
    in_.expect("{");
    int scope = static_cast<int>(function.scopes.size());
    function.scopes.push_back({.parent = parent});
    while (!in_.accept("}")) {
      if (in_.at("{")) {
        parse_scope(function, scope, depth + 1);
      } else if (in_.accept(".extern") || at_space()) {
        parse_declaration(function.scopes[scope].variables, false);
      } else if (!in_.accept(";") && !parse_annotation()) {
        parse_statement(function, scope);
      }
    }
  }

  void parse_label(Function& function, Scope& scope, const std::string& label, Position position) {
    if (in_.at(".callprototype") || in_.at(".calltargets")) return skip_statement();
    if (in_.accept(".branchtargets")) {
      do {
        scope.branch_targets[label].push_back(parse_operand(in_));
      } while (in_.accept(","));
      return in_.expect(";");
    }
    if (!scope.labels.try_emplace(label, function.instructions.size()).second) {
      in_.error(position, fmt::format("the label '{}' is defined twice", label));
    }
  }

  Operand parse_call_list() {
    Operand list{.kind = Operand::Kind::List, .position = in_.next().position};
    if (in_.accept(")")) return list;
    do {
      list.items.push_back(parse_operand(in_));
    } while (in_.accept(","));
    in_.expect(")");
    return list;
  }

  void parse_statement(Function& function, int scope) {
    Instruction instruction{.scope = scope, .source = source_, .innermost = innermost_};
    if (in_.accept("@")) {
      instruction.guard = {.kind = Operand::Kind::Name, .negated = in_.accept("!"), .position = in_.peek().position};
      instruction.guard->name = name("a predicate");
    }
    instruction.position = in_.peek().position;
    instruction.opcode = name("an instruction");
    if (!instruction.guard && in_.accept(":")) {
      return parse_label(function, function.scopes[scope], instruction.opcode, instruction.position);
    }
    while (in_.at(Token::Directive)) instruction.opcode += in_.next().text;
    bool is_call = instruction.opcode == "call" || instruction.opcode.starts_with("call.");
    if (!in_.at(";")) {
      do {
        instruction.operands.push_back(is_call && in_.at("(") ? parse_call_list() : parse_operand(in_));
      } while (in_.accept(","));
    }
    in_.expect(";");
    function.instructions.push_back(std::move(instruction));
  }

  Scanner in_;
  Module module_;
  std::map<std::string, size_t> function_index_;
  SourceLine source_;
  SourceLine innermost_;
  std::map<std::array<int, 3>, SourceLine> outermost_;  // by file, line and column of the latest `.loc` there
};

}  // namespace

Module parse(std::string_view text, std::string origin) {
  if (text.size() > kMaxPtxBytes) fail("{}:1:1: PTX is limited to {} MiB", origin, kMaxPtxBytes >> 20);
  return Parser(text, std::move(origin)).parse_module();
}

}  // namespace warpsmith::ptx
