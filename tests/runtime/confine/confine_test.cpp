#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>

#include <csignal>
#include <fstream>

#include "runtime/confine/compiler.h"
#include "runtime/confine/view.h"
#include "runtime/device/subprocess.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Confined : public testing::TestWithParam<Mechanism> {
 protected:
  void SetUp() override {
    if (std::ranges::count(mechanisms_for(false), GetParam()) == 0) GTEST_SKIP() << "this machine lacks it";
    std::ofstream(secret) << "made up";
  }

  /// How a script ends, with its last output. It gets `secret` as $1.
  std::string end_of(const std::string& script, const Limits& limits = {}) const {
    return error_of<ProcessFailure>([&] {
      ConfinedProcess({"/bin/bash", "-c", script, "bash", secret}, GetParam(), limits)->receive(20);
    });
  }

  const TemporaryFolder folder;
  const std::string secret = folder.path + "/secret";
};

TEST_P(Confined, HasAScratchFolderAndNoOtherFiles) {
  namespace fs = std::filesystem;
  const std::string tool = folder.path + "/a tool";
  std::ofstream(tool) << "shown";
  add_to_toolchain(tool);
  const auto before = std::pair(fs::status(tool).permissions(), fs::last_write_time(tool));
  const int inherited = fcntl(open(secret.c_str(), O_RDONLY | O_CLOEXEC), F_DUPFD, 40);
  const std::string end = end_of(fmt::format(R"(exec 2>/dev/null; t="${{1%/*}}/a tool"
    echo kept > ~/a && mkdir b && mv a b && cat b/a; cat "$t"; cat "$1"; cat <&{}; ln "$1" c; ln -s "$1" d; cat c d
    for f in "$1" "$t"; do echo x >> "$f"; truncate -s0 "$f"; chmod 0 "$f"; touch -d 2001-01-01 "$f"; rm -f "$f"; done
    echo x > "$1.new"; echo; echo $HOME)",
                                             inherited));
  close(inherited);
  EXPECT_THAT(end, AllOf(HasSubstr("kept\nshown\n"), Not(HasSubstr("made up"))));
  EXPECT_EQ(fs::file_size(secret), 7);
  EXPECT_EQ(fs::file_size(tool), 5);
  EXPECT_EQ(std::pair(fs::status(tool).permissions(), fs::last_write_time(tool)), before);
  EXPECT_FALSE(fs::exists(secret + ".new"));
  EXPECT_FALSE(fs::exists(end.substr(end.rfind('\n') + 1)));
}

TEST_P(Confined, KeepsItsBuildFolder) {
  const TemporaryFolder builds;
  end_of("echo built > $TORCH_EXTENSIONS_DIR/library", {.build_folder = builds.path});
  EXPECT_THAT(end_of("cat $TORCH_EXTENSIONS_DIR/library", {.build_folder = builds.path}), HasSubstr("\nbuilt"));
}

TEST_P(Confined, CannotSignalOrReadAnotherProcess) {
  Subprocess other({.arguments = {"/bin/sleep", "987"}});
  const std::string end = end_of(fmt::format(
      "exec 2>/dev/null; kill -9 {0} || echo refused; cat /proc/{0}/cmdline /proc/{0}/environ", other.id()));
  EXPECT_TRUE(end.ends_with("\nrefused")) << end;
  EXPECT_TRUE(other.alive());
}

TEST_P(Confined, CannotSlowAnotherProcess) {
  // One with no privileges, as all of an ordinary user's are.
  ConfinedProcess rival({"/bin/bash", "-c", "head -c8 /dev/zero >&3; exec sleep 987"}, GetParam(), {});
  rival->receive(20);
  const pid_t other = descendants_of(rival->id()).front();
  const int before = sched_getscheduler(other);
  EXPECT_THAT(end_of(fmt::format("chrt --idle -p 0 {}; chrt --idle 0 echo ran", other)), testing::EndsWith("ran"));
  EXPECT_EQ(sched_getscheduler(other), before);
}

TEST_P(Confined, GetsNoDataFromBesideAUsersOwnTools) {
  for (const std::string part : {"/bin", "/share"}) {
    std::filesystem::create_directory(folder.path + part);
    std::ofstream(folder.path + part + "/ninja") << part;
  }
  const std::string path = std::getenv("PATH");
  setenv("PATH", (folder.path + "/bin:" + path).c_str(), 1);
  EXPECT_THAT(end_of("cat ${1%/*}/{bin,share}/ninja 2>/dev/null"), testing::EndsWith("\n/bin"));
  setenv("PATH", path.c_str(), 1);
}

TEST_P(Confined, EndsAsItsCommandDoesAndLeavesNoProcess) {
  EXPECT_THAT(end_of("exit 7"), HasSubstr("exited with status 7"));
  EXPECT_THAT(end_of("kill -ABRT $$"), HasSubstr("crashed with signal 6"));
  std::vector<pid_t> started;
  {
    ConfinedProcess process({"/bin/bash", "-c", "(setsid sleep 987 &); head -c8 /dev/zero >&3; sleep 987"}, GetParam(),
                            {});
    process->receive(20);
    started = descendants_of(process->id());
  }
  EXPECT_GE(started.size(), 2);
  for (const pid_t process : started) EXPECT_NE(kill(process, 0), 0);
}

TEST_P(Confined, CountsTheMemoryOfItsChildren) {
  const std::string holder = "(dd if=/dev/zero bs=24M count=1 2>/dev/null | sleep 987 &); ";
  EXPECT_THAT(end_of(holder + holder + holder + "sleep 987", {.memory_bytes = 60 << 20}), HasSubstr("limit of 60 MiB"));
}

INSTANTIATE_TEST_SUITE_P(By, Confined,
                         testing::Values(Mechanism::Namespaces, Mechanism::UserNamespaces, Mechanism::Landlock),
                         [](const auto& test) { return std::to_string(static_cast<int>(test.param)); });

TEST(Confinement, IsWaivedOnlyByName) {
  EXPECT_EQ(mechanisms_for(false).back(), Mechanism::None);
  setenv("WARPSMITH_CONFINEMENT", "none", 1);
  EXPECT_EQ(mechanisms_for(true), std::vector{Mechanism::None});
  setenv("WARPSMITH_CONFINEMENT", "off", 1);
  EXPECT_THAT(error_of([] { mechanisms_for(true); }), HasSubstr("not 'off'"));
  unsetenv("WARPSMITH_CONFINEMENT");
  if (mechanisms_for(false).size() == 1) return;
  EXPECT_THAT(mechanisms_for(true), Not(testing::Contains(Mechanism::None)));
}

TEST(Confinement, KeepsSecretVariablesFromTheCandidate) {
  for (const char* name : {"SOME_SERVICE", "CUDA_API_TOKEN", "CUDA_SOME_SETTING"}) setenv(name, "made up", 1);
  EXPECT_THAT(candidate_environment(), testing::Contains(HasSubstr("made up")).Times(1));
  EXPECT_THAT(candidate_environment(), testing::Contains("CUDA_SOME_SETTING=made up"));
}

TEST(ConfinedBuilder, GivesBinariesAndErrors) {
  const auto built = [](const std::string& body) {
    return compile(on_vectors("// launch: k<<<1, 1>>>(out0)\n__global__ void k(int* y) { " + body + " }"),
                   {.machine_code = false, .builder = confined_builder()});
  };
  const std::string fresh = std::to_string(getpid() + 1000000);
  EXPECT_THAT(built("*y = " + fresh + ";").binaries[0]->ptx, HasSubstr(fresh));
  EXPECT_THAT(error_of([&] { built("nonsense;"); }), HasSubstr("\"nonsense\" is undefined"));
}

}  // namespace
}  // namespace warpsmith
