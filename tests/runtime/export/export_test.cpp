#include "runtime/export/export.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <sstream>

#include "runtime/export/parts.h"
#include "verify/devices/open.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string contents(const fs::path& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

Export every_feature(std::string problem = "every feature") {
  Executable executable = on_vectors(R"(
    // scratch: ones f32[64]
    // scratch: sums f32[64] zeroed
    // launch: swap_halves<<<2, 32, 90000>>>(tensor_map(in0, sizes(8, 8), strides(1, 8), box(8, 4)), ones, sums)
    // launch: finish<<<1, 64>>>(ones, sums, out0, 2.5, 3) dependent
  )");
  executable.sources[0].text = contents("tests/runtime/export/every_feature.cu");
  return {executable, {}, {.problem = std::move(problem), .device = "sim", .json = "{}"}};
}

/// The exit status of a shell command in `folder`, in which $TESTS is the folder of this file.
int status_in(const TemporaryFolder& folder, const std::string& command) {
  const std::string line = "TESTS=\"$PWD/tests/runtime/export\" && cd '" + folder.path + "' && " + command;
  return WEXITSTATUS(std::system(line.c_str()));
}

bool has_hopper() { return has_gpu() && open_device("cuda")->target().features().wgmma; }

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

File kernel_saying(const std::string& text) { return {"kernel.cu", std::string(kExportBanner) + text}; }

TEST(Exports, AreCandidatesThemselves) {
  const auto device = open_device("sim");
  const auto program =
      device->load(compile(on_vectors(export_files(every_feature())[0].bytes), device->compile_options()));
  const Memory x = device->allocate(256);
  const Memory y = device->allocate(256);
  const Memory workspace = device->allocate(program->executable().workspace_bytes);
  std::iota(static_cast<float*>(x.get()), static_cast<float*>(x.get()) + 64, 0.F);
  program->run(std::array<const void*, 1>{x.get()}, std::array{y.get()}, workspace.get(), nullptr);
  const auto values = downloaded<float>(*device, y.get(), 64);
  for (int i = 0; i < 64; ++i) EXPECT_EQ(values[i], 2.5 * ((i + 32) % 64) + 3);
}

TEST(Exports, LaunchFromC) {
  const TemporaryFolder folder;
  if (status_in(folder, "command -v nvcc >/dev/null") != 0) GTEST_SKIP() << "no nvcc";
  write_export_folder(folder.path, export_files(every_feature()));
  ASSERT_EQ(status_in(folder, exporting::nvcc_command({}) +
                                  " -Werror all-warnings -I. launcher.cu \"$TESTS/call_every_feature.c\""),
            0);
  // Without the right GPU, the launcher refuses.
  EXPECT_EQ(status_in(folder, "./a.out"), has_hopper() ? 0 : 2);
}

TEST(Exports, LaunchFromPython) {
  if (!has_hopper()) GTEST_SKIP() << "no sm_90 GPU";
  const TemporaryFolder folder;
  write_export_folder(folder.path, export_files(every_feature()));
  EXPECT_EQ(status_in(folder, "python3 \"$TESTS/call_every_feature.py\""), 0);
}

TEST(Exports, KeepNamesAsText) {
  const std::string name = "9 a\"*/\n#error @NAME@ \xff\\";
  Export exported = every_feature(name);
  exported.executable.inputs[0].name = name + "\n// launch: finish<<<1, 1>>>()";
  const std::vector<File> files = export_files(exported);
  for (const File& file : files) EXPECT_THAT(file.bytes, Not(HasSubstr("\n#error"))) << file.name;
  EXPECT_EQ(on_vectors(files[0].bytes).launches.size(), 2);
  EXPECT_THAT(files[2].bytes, HasSubstr("const char* model_9_a_error_NAME_launch("));
  EXPECT_EQ(exporting::identifier("\xe6\xa8\xa1"), "model");
}

TEST(ExportFolders, ReplaceOnlyAnEarlierExport) {
  const TemporaryFolder root;
  const std::string folder = root.path + "/a/b";
  write_export_folder(folder, {kernel_saying("1"), {"weights.pt", "old"}, {"verdict.json", "1"}});
  std::ofstream(folder + "/notes.txt") << "mine";
  write_export_folder(folder, {kernel_saying("2"), {"verdict.json", "2"}});
  EXPECT_THAT(names_in(folder), ElementsAre("kernel.cu", "notes.txt", "verdict.json"));
  EXPECT_EQ(contents(folder + "/verdict.json"), "2");

  std::ofstream(root.path + "/kernel.cu") << "mine";
  EXPECT_THAT(error_of([&] { write_export_folder(root.path, {kernel_saying("")}); }), HasSubstr("no export wrote"));
  EXPECT_EQ(contents(root.path + "/kernel.cu"), "mine");
  EXPECT_THAT(error_of([&] { check_export_folder(root.path + "/kernel.cu/x"); }), HasSubstr("is not a folder"));
}

TEST(ExportFolders, ReplaceOnlyAnEarlierPackage) {
  const TemporaryFolder folder;
  const auto with_package = [](const std::string& extra) {
    return std::vector<File>{kernel_saying(""),
                             {"build/torch-cuda/kernel.cu", std::string(kExportBanner)},
                             {"build/torch-cuda/" + extra, ""}};
  };
  write_export_folder(folder.path, with_package("weights.pt"));
  std::ofstream(folder.path + "/build/main.o") << "mine";
  write_export_folder(folder.path, with_package("plan.json"));
  EXPECT_THAT(names_in(folder.path), ElementsAre("build", "kernel.cu"));
  EXPECT_THAT(names_in(folder.path + "/build"), ElementsAre("main.o", "torch-cuda"));
  EXPECT_THAT(names_in(folder.path + "/build/torch-cuda"), ElementsAre("kernel.cu", "plan.json"));

  std::ofstream(folder.path + "/build/torch-cuda/kernel.cu") << "mine";
  EXPECT_THAT(error_of([&] { check_export_folder(folder.path); }), HasSubstr("torch-cuda, which no export wrote"));
}

TEST(ExportFolders, DropStalePassesAndKeepAUsersFolderOfThatName) {
  const TemporaryFolder folder;
  write_export_folder(folder.path, {kernel_saying(""), {"training_forward/kernel.cu", std::string(kExportBanner)}});
  write_export_folder(folder.path, {kernel_saying("")});
  EXPECT_THAT(names_in(folder.path), ElementsAre("kernel.cu"));

  std::filesystem::create_directory(folder.path + "/training_forward");
  EXPECT_THAT(error_of([&] { check_export_folder(folder.path); }),
              HasSubstr("training_forward, which no export wrote"));
}

TEST(ExportFolders, ChangeNothingWhenThereIsNoRoom) {
  const TemporaryFolder folder;
  write_export_folder(folder.path, {kernel_saying("1"), {"verdict.json", "1"}});
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {100, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::vector<File> files = {kernel_saying("2"), {"weights.pt", std::string(200, 'w')}, {"verdict.json", "2"}};
  const std::string over_old = error_of<Undecided>([&] { write_export_folder(folder.path, files); });
  const std::string in_new = error_of<Undecided>([&] { write_export_folder(folder.path + "/new", files); });
  setrlimit(RLIMIT_FSIZE, &before);

  EXPECT_EQ(over_old, "can't write the export to " + folder.path + ": File too large");
  EXPECT_THAT(in_new, HasSubstr("File too large"));
  EXPECT_THAT(names_in(folder.path), ElementsAre("kernel.cu", "verdict.json"));
  EXPECT_EQ(contents(folder.path + "/kernel.cu"), kernel_saying("1").bytes);
}

}  // namespace
}  // namespace warpsmith
