// A shader's frame, and its accesses to memory.
#include <algorithm>
#include <utility>

#include "compiler/codegen/glsl/writer.h"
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
constexpr std::string_view kMatrixExtensions = R"(#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
)";

}  // namespace

GlslWriter::GlslWriter(const Kernel& kernel, const Facts& facts, const Target& target, const Legend* legend)
    : Walk(kernel, facts, glsl_spelling(), legend != nullptr ? legend->names : ModelNames()),
      target_(target),
      legend_(legend) {
  survey(kernel.body);
  for (const auto& [statement, byte] : facts.exchange_offsets) first_exchange_ = std::min(first_exchange_, byte);
}

void GlslWriter::survey(const Block& block) {
  const auto reaches = [&](const std::string& array, int width) {
    int& narrowest = narrowest_.try_emplace(array, width).first->second;
    narrowest = std::min(narrowest, width);
  };
  const auto note = [&]<class Each>(const Each& x) {
    if constexpr (requires { x.body; }) survey(x.body);
    if constexpr (std::is_same_v<Each, Load> || std::is_same_v<Each, Copy>) {
      loaded_.insert(x.from.buffer);
      reaches(x.from.buffer, x.vector.width);
    }
    if constexpr (std::is_same_v<Each, Store>) reaches(x.to.buffer, x.reducer ? 1 : x.vector.width);
    if constexpr (std::is_same_v<Each, Copy>) reaches(x.to.buffer, x.vector.width);
    if constexpr (std::is_same_v<Each, Rank>) reaches(x.counts, 1);
  };
  for (const Statement& each : block) std::visit(note, each.action);
}

std::string GlslWriter::shader() {
  arguments();
  open("void main()");
  const bool in_rows = length_of(kernel.grid).range().high > Executable::kVulkanGridRow;
  line("const int ws_block = int({});",
       in_rows ? "gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x" : "gl_WorkGroupID.x");
  if (in_rows) line("if (uint(ws_block) >= uint({})) return;", index(length_of(kernel.grid)));
  bind(kernel.grid, "ws_block", [&] { bind(kernel.threads, "ws::thread()", [&] { block(kernel.body); }); });
  close();
  const Instantiated whole = instantiate_helpers(std::exchange(text, ""), target_.features());
  head(whole.helpers);
  return text + whole.helpers + whole.code;
}

void GlslWriter::head(std::string_view helpers) {
  if (legend_ != nullptr) comment(kernel.note);
  text.append(kExtensions).append(contains(helpers, "cooperative_matrix") ? kMatrixExtensions : "");
  line("");
  line("layout(local_size_x = {}) in;", volume(kernel.threads));
  line("const int ws_subgroup = {};", target_.subgroup_size());
  const bool has_halves = contains(helpers, "loat16") || contains(helpers, "Float2x16");
  const bool has_doubles =
      std::ranges::any_of(facts.symbols, [](const auto& each) { return each.second.dtype == DType::F64; });
  const auto mode = [&](bool wanted, std::string_view name, int capability, int number, int bits) {
    if (wanted) line("spirv_execution_mode(capabilities = [{}], {}, {});  // {}", capability, number, bits, name);
  };
  for (const auto& [bits, used] : {std::pair{16, has_halves}, {32, true}, {64, has_doubles}})
    mode(used, "SignedZeroInfNanPreserve", 4466, 4461, bits);
  mode(has_halves, "RoundingModeRTE", 4467, 4462, 16);
  mode(has_halves, "DenormPreserve", 4464, 4459, 16);
  mode(target_.features().keeps_subnormals, "DenormPreserve", 4464, 4459, 32);
  for (const Array& array : kernel.arrays) {
    if (array.space != Array::Space::Shared) continue;
    const auto [word, bytes] = word_of(array);
    line("shared {} ws_shared_{}[{}];", word, named(array.name),
         ceil_div(array.elements * size_of(array.dtype), bytes));
  }
  if (contains(helpers, "ws_exchange["))
    line("shared uint ws_exchange[{}];", std::max<int64_t>(ceil_div(facts.shared_bytes - first_exchange_, 4), 1));
  line("");
}

void GlslWriter::arguments() {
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

/// A driver can't know that a place is aligned, so only a wide type gives wide accesses.
std::pair<std::string, int> GlslWriter::word_of(const Array& array) const {
  const int size = size_of(array.dtype);
  const auto width = narrowest_.find(array.name);
  const int bytes = width == narrowest_.end() ? size : size * width->second;
  if (bytes == size || bytes < 4) return {fmt::format("uint{}_t", 8 * size), size};
  return {bytes == 4 ? "uint" : fmt::format("uvec{}", bytes / 4), bytes};
}

GlslWriter::Access GlslWriter::access(const Element& place, bool with_place) const {
  const Array& array = *kernel.array(place.buffer);
  const std::string_view type = spelling.type(array.dtype);
  const std::string offset = with_place ? index(place.offset) : "";
  if (array.space == Array::Space::Shared) {
    const auto [word, bytes] = word_of(array);
    const int per_word = bytes / size_of(array.dtype);
    return {bytes == size_of(array.dtype)
                ? fmt::format("{}, in_shared<ws_shared_{}>", type, named(array.name))
                : fmt::format("{}, in_words<ws_shared_{}, {}>", type, named(array.name), word),
            array.swizzle != 0 ? fmt::format("ws::swizzled<{}, {}>({}) / {}", array.swizzle, type, offset, per_word)
            : with_place       ? index(place.offset / per_word)
                               : ""};
  }
  reached_written_ = reached_written_ || array.space == Array::Space::Written;
  // What one thread stores, another may load after a barrier.
  const std::string_view written = loaded_.contains(array.name) ? "coherent" : "writeonly";
  return {fmt::format("{}, {}", type, array.space == Array::Space::Read ? "readonly" : written),
          fmt::format("{} + {}l * ({})", named(array.name), size_of(array.dtype), offset)};
}

std::string GlslWriter::read(const Element& from, int width, const Index& guard) const {
  const auto [constants, place] = access(from);
  return fmt::format("ws::load<{}, {}>({}, {})", width, constants, place, condition(guard));
}

std::string GlslWriter::store_one(const Store& x) const {
  const auto [constants, place] = access(x.to);
  const std::string helper = x.reducer ? fmt::format("atomic<{}", info(*x.reducer).name) : "store<1";
  return fmt::format("ws::{}, {}>({}, {})", helper, constants, place, value(x.value));
}

std::string GlslWriter::store_vector(const Store& x) const {
  const auto [constants, place] = access(x.to);
  return fmt::format("ws::store<{}, {}>({}, ", x.vector.width, constants, place);
}

void GlslWriter::pass_elements(const std::string& call, const Elements& elements) {
  const std::string array = fmt::format("ws_elements{}", arrays_++);
  line("{} {}[{}];", elements.type, array, elements.count);
  line("{}", spelling.unroll());
  open(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", elements.counter, elements.count));
  const std::string element = elements.element();
  line("{}[{}] = {};", array, elements.counter, element);
  close();
  line("{}{});", call, array);
}

std::string GlslWriter::exchange_argument(std::optional<int64_t> byte) const {
  return fmt::format(", {}", (byte.value_or(first_exchange_) - first_exchange_) / 4);
}

/// A function would get a copy of an array.
std::string GlslWriter::call_on_shared(std::string_view helper, Names constants, int64_t count,
                                       const std::string& first, const std::string& array) const {
  return spelling.helper(helper, constants, {std::to_string(count), "ws_shared_" + named(array)}) + "(" + first;
}

void GlslWriter::await_cluster() { bug("a Vulkan target has no clusters"); }

std::string shader_text(const Kernel& kernel, const Facts& facts, const Target& target, const Legend* legend) {
  return GlslWriter(kernel, facts, target, legend).shader();
}

}  // namespace warpsmith::codegen
