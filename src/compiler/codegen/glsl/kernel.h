// The GLSL back end, for Vulkan.
#pragma once

#include <string>

#include "compiler/codegen/writer.h"

namespace warpsmith::codegen {

const Spelling& glsl_spelling();

/// The whole compute shader of a kernel that the validator has passed. With no legend it has no comments of its own.
std::string shader_text(const schedule::Kernel& kernel, const schedule::Facts& facts, const Target& target,
                        const Legend* legend);

struct Instantiated {
  std::string helpers;  // each after those that it uses
  std::string code;
};

/// Gives each `ws::name<constants>` in `code` a plain name, and a definition from the templates in device/.
Instantiated instantiate_helpers(std::string_view code, const Architecture& features);

}  // namespace warpsmith::codegen
