#include "gmock/gmock.h"

#include "accel/device/version.h"
#include "accel/tools/tests/run.h"

namespace accel {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr char kSimulate[] = "tools/simulate";
constexpr char kGallery[] = "examples/hazards/hazards";
constexpr char kOffload[] = "examples/offload/offload";

TEST(Simulate, PrintsAPageFaultsReportEvenIfTheProgramExitsAtOnce) {
  const Finished run =
      RunProgram({kSimulate, "cuda=1", "--", "tests/tools/abrupt_exit"});
  EXPECT_EQ(run.status, 66);
  EXPECT_THAT(run.err, AllOf(HasSubstr("accel: hazard: host-write"),
                             HasSubstr("at sim/machine/robot.cc:7\n")));
}

TEST(Simulate, PassesAnMpsProgramOnceItInstallsThePolicy) {
  EXPECT_EQ(
      RunProgram({kSimulate, "mps=1", "--", "examples/hazards/unsafe_copy"})
          .status,
      66);
  const Finished safe = RunProgram(
      {kSimulate, "mps=1", "--", "examples/hazards/unsafe_copy", "--install"});
  EXPECT_EQ(safe.status, 0) << safe.err;
  EXPECT_EQ(safe.out, "2048\n");
}

TEST(Simulate, RunsAModelFourTimesTheDevicesSizeOnEveryVendor) {
  const std::string trace = ::testing::TempDir() + "/offload.json";
  for (const std::string vendor :
       {"cuda", "rocm", "xpu", "mps", "mlu", "musa"}) {
    const Finished run =
        RunProgram({kSimulate, "--memory=64MiB", "--trace=" + trace,
                    vendor + "=1", "--", kOffload});
    EXPECT_EQ(run.status, 0) << vendor << ": " << run.out << run.err;
    EXPECT_THAT(run.out,
                AllOf(HasSubstr("256 MiB of layers"), HasSubstr(":0; peak")));
    EXPECT_THAT(ReadFile(trace), HasSubstr("aten::mm"));
  }
}

TEST(Simulate, InjectsFaults) {
  for (const auto& [flag, message] :
       {std::pair{"--fail_allocation=3", "out of memory"},
        {"--refuse_pinning", "cannot pin"},
        {"--fail_initialization", "failed to initialize"}}) {
    const Finished run =
        RunProgram({kSimulate, flag, "cuda=1", "--", kOffload});
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.out, HasSubstr(message));
  }
}

TEST(Simulate, GivesTheProgramsStatusUnlessADescendantHadAHazard) {
  const Finished shell =
      RunProgram({kSimulate, "cuda=1", "--", "sh", "-c", "exit 7"});
  EXPECT_EQ(shell.status, 7);
  EXPECT_THAT(shell.err, HasSubstr("nothing was simulated"));
  EXPECT_EQ(RunProgram({kSimulate, "cuda=1", "--", "sh", "-c", "kill -TERM $$"})
                .status,
            128 + 15);
  EXPECT_EQ(RunProgram({kSimulate, "cuda=1", "--", "sh", "-c",
                        std::string(kGallery) + " use_before_upload; true"})
                .status,
            66);
}

TEST(Simulate, HasTheModulesVersion) {
  EXPECT_EQ(RunProgram({kSimulate, "--version"}).out,
            "accel " ACCEL_VERSION "\n");
  EXPECT_THAT(
      ReadFile("MODULE.bazel"),
      HasSubstr("name = \"accel\",\n    version = \"" ACCEL_VERSION "\""));
}

TEST(Simulate, RefusesClearly) {
  for (const auto& [words, message] :
       std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{kSimulate, "mps=2", "--", kOffload}, "at most 1"},
           {{kSimulate, "cuda=1"}, "usage: simulate"},
           {{kSimulate, "--memroy=1", "cuda=1", "--", kOffload},
            "did you mean \"memory\""},
           {{kSimulate, "--lose_device=\x1b[2J", "cuda=1", "--", kOffload},
            "bad device"},
           {{kSimulate, "cuda=1", "--", "./\x1b" + std::string(300, 'x')},
            "cannot run"},
           {{kSimulate, "cuda=1", "--", "./absent"}, "cannot run \"./absent\""},
           {{kSimulate, "--memory=lots", "cuda=1", "--", kOffload},
            "like 8GiB"},
           {{kSimulate, "--trace=/no/folder/t.json", "cuda=1", "--", kOffload},
            "cannot write the trace"},
           {{kSimulate, "cuda=1", "--", "tests/tools/on_other_libtorch"},
            "runs on LibTorch 2.9.0, but this simulator was built for"}}) {
    const Finished run = RunProgram(words);
    EXPECT_EQ(run.status, 125);
    EXPECT_THAT(run.err, ::testing::Not(HasSubstr("\x1b")));
    EXPECT_THAT(run.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace accel
