#include "runtime/export/export.h"

#include <algorithm>
#include <iterator>

#include "ir/support/error.h"
#include "runtime/device/launch_lines.h"
#include "runtime/export/parts.h"
#include "warpsmith/embedded.h"

namespace warpsmith {
namespace {

std::string kernel_file(const Export& exported) {
  const Export::Evidence& verdict = exported.verdict;
  std::string text = fmt::format("{} for {}.\n", kExportBanner, exporting::name_literal(verdict.problem));
  text += fmt::format("// Verified on {}; see verdict.json. To build:\n//   {} -cubin kernel.cu\n//\n",
                      verdict.device == "sim" ? "the simulator" : exporting::name_literal(verdict.device),
                      exporting::nvcc_command(exported.target));
  text += exporting::tensor_comments(exported);
  if (!exported.members.empty())
    text += "// These are the example's shapes. launcher.cu launches the kernels for the others.\n";
  return text + "//\n" + launch_lines_of(exported.executable) + "\n" + exported.executable.sources[0].text;
}

}  // namespace

std::vector<File> export_files(const Export& exported) {
  ensure(exported.executable.sources.size() == 1, "an export has one source");

  Executable executable = exported.executable;
  executable.sources[0] = {"kernel.cu", kernel_file(exported)};
  const Compiled compiled = compile(std::move(executable), {exported.target});
  const std::string name = exporting::identifier(exported.verdict.problem);

  std::vector<File> files = {
      {"kernel.cu", compiled.executable.sources[0].text},
      {"kernel.cubin", compiled.binaries[0]->cubin},
      {"launcher.h", exporting::launcher_header(name, compiled, exported)},
      {"launcher.cu", exporting::launcher_source(name, compiled, exported)},
      {"model_new.py", std::string(embedded::model_new_template())},
      {"plan.json", exporting::plan_json(name, compiled, exported)},
      {"verdict.json", exporting::indented_json(exported.verdict.json)},
  };
  if (!exported.schedule.empty()) files.push_back({"schedule.txt", exported.schedule});
  files.insert(files.end(), exported.model_files.begin(), exported.model_files.end());
  std::ranges::move(exporting::package_files(name, files, exported.target), std::back_inserter(files));
  return files;
}

}  // namespace warpsmith
