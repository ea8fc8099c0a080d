// A kernel as a compute shader. Tensors are device addresses in a uniform block, so a launch binds nothing.
#include "compiler/codegen/glsl/kernel.h"

#include <algorithm>
#include <utility>

#include "compiler/codegen/walk.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::codegen {
namespace {

using namespace schedule;

constexpr std::string_view kExtensions = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_atomic_int64 : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
)";

void find_loaded(const Block& block, std::set<std::string>& buffers) {
  const auto note = [&]<class Each>(const Each& x) {
    if constexpr (requires { x.body; }) find_loaded(x.body, buffers);
    if constexpr (std::is_same_v<Each, Load> || std::is_same_v<Each, Copy>) buffers.insert(x.from.buffer);
  };
  for (const Statement& each : block) std::visit(note, each.action);
}

class GlslWriter : public Walk {
 public:
  GlslWriter(const Kernel& kernel, const Facts& facts, const Target& target, const Legend* legend)
      : Walk(kernel, facts, glsl_spelling(), legend != nullptr ? legend->names : ModelNames()),
        target_(target),
        legend_(legend) {
    find_loaded(kernel.body, loaded_);
    for (const auto& [statement, byte] : facts.exchange_offsets) first_exchange_ = std::min(first_exchange_, byte);
  }

  std::string shader() {
    arguments();
    open("void main()");
    const bool in_rows = length_of(kernel.grid).range().high > Executable::kVulkanGridRow;
    line("const int ws_block = int({});",
         in_rows ? "gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x" : "gl_WorkGroupID.x");
    if (in_rows) line("if (uint(ws_block) >= uint({})) return;", index(length_of(kernel.grid)));
    bind(kernel.grid, "ws_block", [&] { bind(kernel.threads, "ws::thread()", [&] { block(kernel.body); }); });
    close();
    const std::string function = std::exchange(text, "");
    const Instantiated whole = instantiate_helpers(function);
    head(whole.helpers);
    return text + whole.helpers + whole.code;
  }

 private:
  void head(std::string_view helpers) {
    if (legend_ != nullptr) comment(kernel.note);
    text += kExtensions;
    line("");
    line("layout(local_size_x = {}) in;", volume(kernel.threads));
    line("const int ws_subgroup = {};", target_.subgroup_size());
    for (const int bits : {32, 64}) {
      if (bits == 64 &&
          std::ranges::none_of(facts.symbols, [](const auto& each) { return each.second.dtype == DType::F64; }))
        continue;
      line("spirv_execution_mode(capabilities = [4466], 4461, {});  // SignedZeroInfNanPreserve", bits);
    }
    if (target_.features().keeps_subnormals)
      line("spirv_execution_mode(capabilities = [4464], 4459, 32);  // DenormPreserve");
    for (const Array& array : kernel.arrays) {
      if (array.space == Array::Space::Shared)
        line("shared uint{}_t ws_shared_{}[{}];", 8 * size_of(array.dtype), named(array.name), array.elements);
    }
    if (contains(helpers, "ws_exchange["))
      line("shared uint ws_exchange[{}];", std::max<int64_t>(ceil_div(facts.shared_bytes - first_exchange_, 4), 1));
    line("");
  }

  void arguments() {
    const std::vector<Array> parameters = kernel.parameters();
    open("layout(binding = 0) uniform ws_Arguments");
    for (size_t n = 0; n < parameters.size(); ++n) {
      const std::string member = fmt::format("uint64_t {};", named(parameters[n].name));
      const bool remarked = legend_ != nullptr && n < legend_->tensors.size();
      remarked ? line("{:<32}  // {}", member, legend_->tensors[n]) : line("{}", member);
    }
    for (const auto& [name, size] : facts.sizes) line("{} {};", spelling.index_type(size.range()), named(name));
    close(";");
    line("");
  }

  /// A helper's constants for an access to an array, and its first argument: an address, or a place in a shared array.
  std::pair<std::string, std::string> access(const Element& place) const {
    const Array& array = *kernel.array(place.buffer);
    const std::string_view type = spelling.type(array.dtype);
    const std::string offset = index(place.offset);
    if (array.space == Array::Space::Shared) {
      return {fmt::format("{}, in_shared<ws_shared_{}>", type, named(array.name)),
              array.swizzle == 0 ? offset : fmt::format("ws::swizzled<{}, {}>({})", array.swizzle, type, offset)};
    }
    // What one thread stores, another may load after a barrier.
    const bool is_coherent = array.space == Array::Space::Written && loaded_.contains(array.name);
    return {fmt::format("{}, {}", type,
                        is_coherent                         ? "coherent"
                        : array.space == Array::Space::Read ? "readonly"
                                                            : "writeonly"),
            fmt::format("{} + {}l * ({})", named(array.name), size_of(array.dtype), offset)};
  }

  std::string read(const Element& from, int width, const Index& guard) const override {
    const auto [constants, place] = access(from);
    return fmt::format("ws::load<{}, {}>({}, {})", width, constants, place, condition(guard));
  }

  std::string store_one(const Store& x) const override {
    const auto [constants, place] = access(x.to);
    const std::string helper = x.reducer ? fmt::format("atomic<{}", info(*x.reducer).name) : "store<1";
    return fmt::format("ws::{}, {}>({}, {})", helper, constants, place, value(x.value));
  }

  std::string store_vector(const Store& x) const override {
    const auto [constants, place] = access(x.to);
    return fmt::format("ws::store<{}, {}>({}, ", x.vector.width, constants, place);
  }

  void instruction(const Action& action) override {
    if (const auto* x = std::get_if<Barrier>(&action)) return line("ws::meet_{}();", x->warp ? "subgroup" : "block");
    if (const auto* x = std::get_if<Copy>(&action)) return copy(*x);
    if (!std::holds_alternative<CommitCopies>(action) && !std::holds_alternative<AwaitCopies>(action))
      fail("{} packs 16-bit values or uses another instruction of NVIDIA's, which GLSL lacks", kernel.name);
  }

  /// It is done at once, which is among the orders that an asynchronous copy allows.
  void copy(const Copy& x) {
    const auto one = [&] {
      const auto [constants, place] = access(x.to);
      line("ws::store<{}, {}>({}, {});", x.vector.width, constants, place, read(x.from, x.vector.width, x.guard));
    };
    unrolled(facts.axes_of({x.to.offset, x.from.offset, x.guard}), one, x.vector);
  }

  void pass_elements(const std::string& call, const Elements& elements) override {
    const std::string array = fmt::format("ws_elements{}", arrays_++);
    line("{} {}[{}];", elements.type, array, elements.count);
    line("{}", spelling.unroll());
    open(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", elements.counter, elements.count));
    const std::string element = elements.element();
    line("{}[{}] = {};", array, elements.counter, element);
    close();
    line("{}{});", call, array);
  }

  std::string exchange_argument(std::optional<int64_t> byte) const override {
    return fmt::format(", {}", (byte.value_or(first_exchange_) - first_exchange_) / 4);
  }
  /// A function would get a copy of an array.
  std::string call_on_shared(std::string_view helper, Names constants, int64_t count, const std::string& first,
                             const std::string& array) const override {
    return spelling.helper(helper, constants, {std::to_string(count), "ws_shared_" + named(array)}) + "(" + first;
  }
  std::string thread_digit(const std::string& digit, const Index& /*stride*/) const override { return digit; }
  void enter(const Role& /*role*/) override {}
  void await_cluster() override { bug("a Vulkan target has no clusters"); }

  const Target& target_;
  const Legend* legend_;
  std::set<std::string> loaded_;
  int64_t first_exchange_ = facts.shared_bytes;
  int arrays_ = 0;
};

}  // namespace

std::string shader_text(const Kernel& kernel, const Facts& facts, const Target& target, const Legend* legend) {
  return GlslWriter(kernel, facts, target, legend).shader();
}

}  // namespace warpsmith::codegen
