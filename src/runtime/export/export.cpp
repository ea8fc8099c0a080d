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

/// Those that each of an export's programs has.
std::vector<File> program_files(const Export& exported, const std::string& name) {
  ensure(exported.executable.sources.size() == 1, "an export has one source");
  if (exported.executable.waits() && !exported.is_solver())
    fail("a while loop or a cond that skips work can't be exported, since an export never waits for the GPU");

  Executable executable = exported.executable;
  executable.sources[0] = {"kernel.cu", kernel_file(exported)};
  const Compiled compiled = compile(std::move(executable), {exported.target});

  std::vector<File> files = {
      {"kernel.cu", compiled.executable.sources[0].text},
      {"kernel.cubin", compiled.binaries[0]->cubin},
      {"launcher.h", exporting::launcher_header(name, compiled, exported)},
      {"launcher.cu", exporting::launcher_source(name, compiled, exported)},
      {"verdict.json", exporting::indented_json(exported.verdict.json)},
  };
  if (!exported.is_solver()) files.push_back({"plan.json", exporting::plan_json(name, compiled, exported)});
  if (!exported.schedule.empty()) files.push_back({"schedule.txt", exported.schedule});
  return files;
}

}  // namespace

std::vector<File> export_files(const Export& exported) {
  ensure(exported.passes.empty() || exported.passes.size() == exporting::kPassFolders.size(),
         "training has two passes");
  const std::string name = exporting::identifier(exported.verdict.problem);
  std::vector<File> files = program_files(exported, name);
  for (size_t n = 0; n < exported.passes.size(); ++n) {
    const std::string_view folder = exporting::kPassFolders[n];
    for (File& file : program_files(exported.passes[n], fmt::format("{}_{}", name, folder)))
      files.push_back({fmt::format("{}/{}", folder, file.name), std::move(file.bytes)});
  }
  if (exported.is_solver()) {
    std::string& all = files.emplace_back(File{std::string(exporting::kSolverInputs)}).bytes;
    for (const std::string& input : exported.solver_inputs)
      all.append(input).append(exporting::padded(input.size()) - input.size(), '\0');
    return files;
  }
  files.push_back({"model_new.py", std::string(embedded::model_new_template())});
  files.insert(files.end(), exported.model_files.begin(), exported.model_files.end());
  std::ranges::move(exporting::package_files(name, files, exported.target), std::back_inserter(files));
  return files;
}

}  // namespace warpsmith
