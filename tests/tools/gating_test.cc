// What a CI job relies on: reports, suppressions, exit statuses and signals.
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "nlohmann/json.hpp"

#include "accel/tools/tests/run.h"

namespace accel {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kSimulate[] = "tools/simulate";
const std::string kGallery = "examples/hazards/hazards";

std::string Temporary(const std::string& name) {
  return ::testing::TempDir() + "/" + name;
}

std::string Saved(const std::string& text) {
  std::ofstream(Temporary("suppressions")) << text;
  return Temporary("suppressions");
}

Finished RunScript(std::vector<std::string> words, const std::string& script) {
  words.insert(words.begin(), kSimulate);
  words.insert(words.end(), {"--", "sh", "-c", script});
  return RunProgram(words);
}

TEST(Report, CoversEveryProcess) {
  const std::string racy = kGallery + " missing_record_stream;";
  const Finished run = RunScript(
      {"--report=" + Temporary("r.json"),
       "--suppressions=" + Saved("stream-race:use_before_upload.cc"), "cuda=2"},
      racy + racy + kGallery + " use_before_upload");
  EXPECT_EQ(run.status, 66);
  auto report = nlohmann::json::parse(ReadFile(Temporary("r.json")));
  EXPECT_EQ(report["schema"], 1);
  ASSERT_EQ(report["hazards"].size(), 2);
  auto& reuse = report["hazards"][0];
  EXPECT_EQ(reuse["kind"], "block-reuse");
  EXPECT_EQ(reuse["count"], 4);
  EXPECT_EQ(reuse["suppressed"], false);
  EXPECT_EQ(reuse["first"]["operator"], "aten::sum");
  EXPECT_EQ(reuse["first"]["stream"], "cuda:0 default stream");
  EXPECT_EQ(reuse["first"]["stack"][0]["line"], 15);
  EXPECT_THAT(reuse["first"]["stack"][0]["file"].get<std::string>(),
              EndsWith("missing_record_stream.cc"));
  EXPECT_EQ(report["hazards"][1]["suppressed"], true);
  EXPECT_EQ(report["devices"][0].erase("peak_allocations"), 1);
  EXPECT_EQ(report["devices"], nlohmann::json::parse(R"([
      {"physical_device": "cuda:0", "operators": 14, "memory_bytes": 85017493504,
       "peak_allocated_bytes": 4608, "peak_reserved_bytes": 4194304,
       "peak_used_bytes": 556793856},
      {"physical_device": "cuda:1", "operators": 0, "memory_bytes": 85017493504,
       "peak_allocated_bytes": 0, "peak_reserved_bytes": 0,
       "peak_used_bytes": 0, "peak_allocations": []}])"));
}

TEST(Report, IsTheSameWithValuesOff) {
  const auto report = [](const std::string& flag) {
    RunScript({flag, "--report=" + Temporary("r.json"), "cuda=1"},
              kGallery + " missing_record_stream");
    return nlohmann::json::parse(ReadFile(Temporary("r.json")));
  };
  const nlohmann::json off = report("--values=off");
  EXPECT_EQ(off, report("--values=on"));
  const nlohmann::json& largest = off["devices"][0]["peak_allocations"][0];
  EXPECT_EQ(largest["bytes"], 4096);
  EXPECT_THAT(largest["location"].get<std::string>(),
              EndsWith("missing_record_stream.cc:13"));
}

TEST(Report, AndTheTraceOutlastAnAbruptExit) {
  RunScript({"--report=" + Temporary("r.json"),
             "--trace=" + Temporary("t.json"), "cuda=1"},
            "tests/tools/abrupt_exit");
  auto report = nlohmann::json::parse(ReadFile(Temporary("r.json")));
  EXPECT_EQ(report["hazards"][0]["kind"], "host-write");
  EXPECT_EQ(report["devices"][0]["operators"], 1);
  EXPECT_THAT(nlohmann::json::parse(ReadFile(Temporary("t.json"))).dump(),
              AllOf(HasSubstr("aten::copy_"), HasSubstr("hazard: host-write")));
}

TEST(Report, OfAnEarlierRunDoesNotOutlastOneThatCannotStart) {
  const std::string flag = "--report=" + Temporary("r.json");
  RunScript({flag, "cuda=1"}, "true");
  ASSERT_THAT(ReadFile(Temporary("r.json")), HasSubstr("schema"));
  RunProgram({kSimulate, flag, "cuda=1", "--", "./absent"});
  EXPECT_EQ(ReadFile(Temporary("r.json")), "");
}

TEST(AnOutput, ReplacesNothingButAnEarlierOne) {
  for (const std::string flag : {"--trace=", "--report="}) {
    for (const std::string text :
         {"import torch\n", "{}", R"({"schema": 1, "lr": 0.1})",
          R"({"traceEvents": [{"name": "of a real GPU"}]})"}) {
      const Finished run = RunScript({flag + Saved(text), "cuda=1"}, "echo");
      EXPECT_EQ(run.status, 125);
      EXPECT_EQ(run.out, "");
      EXPECT_THAT(run.err, HasSubstr("not an earlier trace or report"));
      EXPECT_EQ(ReadFile(Temporary("suppressions")), text);
    }
    for (int again = 0; again < 2; ++again)
      EXPECT_EQ(RunScript({flag + Temporary("output"), "cuda=1"},
                          kGallery + " use_before_upload --fixed")
                    .status,
                0);
  }
}

TEST(AChild, StaysSimulatedWhateverItsEnvironment) {
  for (const char* start :
       {"env -i", "env -u LD_PRELOAD", "LD_PRELOAD=libm.so.6",
        "unset ACCEL_SIM_SETTINGS; exec"}) {
    EXPECT_EQ(
        RunScript({"cuda=1"}, start + (" " + kGallery) + " use_before_upload")
            .status,
        66)
        << start;
  }
}

TEST(AChild, KeepsWhatItWasGivenBesidesTheSimulatorsOwn) {
  const Finished run =
      RunScript({"cuda=1"},
                "env -i A=\"it's\" PYTHONPATH=src sh -c 'echo $A $PYTHONPATH'");
  EXPECT_THAT(run.out, ::testing::MatchesRegex("it's src:/[^:]*/python\n"));
}

TEST(Suppressions, ExcuseAHazardAndAreMentionedIfTheyMatchNothing) {
  const Finished run = RunScript(
      {"--suppressions=" + Saved("# Old\r\nhost-read:gone.cc\r\n*:use_before"),
       "cuda=1"},
      kGallery + " use_before_upload");
  EXPECT_EQ(run.status, 0);
  EXPECT_EQ(run.err,
            "simulate: the suppression on line 2 matched nothing: "
            "host-read:gone.cc\nsimulate: 1 hazard suppressed\n"
            "  by line 3: *:use_before\n");
}

TEST(Suppressions, SayWhichKnownRaceWasMetAndListManyUnmatchedLinesTogether) {
  const Finished run = RunScript(
      {"--suppressions=" +
           Saved(
               "*:a.py\n*:b.py\n*:use_before  # Known \x1b[0m\n*:c.py\n*:d.py"),
       "cuda=1"},
      kGallery + " use_before_upload");
  EXPECT_THAT(run.err, AllOf(HasSubstr("on lines 1, 2, 4, 5 matched nothing\n"),
                             HasSubstr("by line 3: *:use_before  # Known "),
                             ::testing::Not(HasSubstr("\x1b"))));
}

TEST(Suppressions, AreRefusedBeforeTheProgramRuns) {
  const std::string path = Saved("\nrace:a");
  for (const auto& [file, message] :
       {std::pair<std::string, std::string>{path, "line 2: unknown kind"},
        {"absent", "No such file"},
        {"tools", "Is a directory"},
        {"/dev/zero", "longer than"}}) {
    const Finished run =
        RunScript({"--suppressions=" + file, "cuda=1"}, "echo");
    EXPECT_EQ(run.status, 125);
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr(message));
  }
  EXPECT_THAT(RunScript({"--suppressions=" + Saved("*:a"), "--report=" + path,
                         "cuda=1"},
                        "true")
                  .err,
              HasSubstr("would overwrite"));
  EXPECT_EQ(ReadFile(path), "*:a");
}

TEST(ARunThatChecksNothing, SaysWhyAndCanFail) {
  for (const auto& [script, cause] :
       {std::pair<std::string, std::string>{"true", "no process loaded"},
        {kGallery, "has cuda=1, and no other vendor"},
        {"CUDA_VISIBLE_DEVICES= " + kGallery,
         "CUDA_VISIBLE_DEVICES=\"\" hides every cuda device"}}) {
    const Finished warned = RunScript({"cuda=1"}, script);
    EXPECT_EQ(warned.status, 0);
    EXPECT_THAT(warned.err, AllOf(HasSubstr("warning"), HasSubstr(cause)));
    EXPECT_EQ(RunScript({"--require_device", "cuda=1"}, script).status, 125);
  }
  EXPECT_EQ(RunScript({"--require_device", "cuda=1"},
                      kGallery + " use_before_upload --fixed")
                .status,
            0);
}

TEST(TheGuiltyProcess, Exits66AndIsNamedEvenIfItsOutputIsHidden) {
  const Finished run = RunScript(
      {"cuda=1"}, "exec 2>/dev/null; for test in '" + kGallery +
                      " use_before_upload' '" + kGallery +
                      " use_before_upload --fixed' tests/tools/abrupt_exit; "
                      "do $test; echo $?; done");
  EXPECT_EQ(run.out, "66\n0\n66\n");
  EXPECT_THAT(run.err,
              AllOf(HasSubstr("simulate: 2 hazards\n  stream-race in hazards"),
                    HasSubstr("host-write in abrupt_exit")));
}

TEST(APlugIn, ThatBringsLibTorchInIsSimulated) {
#if defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "the sanitizers load an older libstdc++ than LibTorch needs";
#endif
  const Finished run = RunScript(
      {"cuda=1"}, "tests/tools/plug_in_host tests/tools/libplug_in.so");
  EXPECT_EQ(run.status, 66);
  EXPECT_THAT(run.err, HasSubstr("accel: hazard: host-read"));
}

TEST(ASignal, ReachesTheProgramOnce) {
  for (const char* target : {"parent", "group"}) {
    EXPECT_EQ(RunProgram({"setsid", "--wait", kSimulate, "cuda=1", "--",
                          "tests/tools/count_signals", target})
                  .out,
              "1\n");
  }
}

TEST(ASignal, ThatKillsSimulateKillsTheProgram) {
  // The pipe stays open for as long as the program lives.
  EXPECT_EQ(RunProgram({"sh", "-c",
                        "tools/simulate cuda=1 -- sh -c "
                        "'kill -9 $PPID; sleep 1; echo alive' | cat"})
                .out,
            "");
}

TEST(ABackgroundJob, IsStillSimulatedWhenItsScriptHasEnded) {
  const Finished run =
      RunProgram({"sh", "-c",
                  "tools/simulate cuda=1 -- sh -c '(sleep 1; " + kGallery +
                      " use_before_upload; echo $?) &' | cat"});
  EXPECT_EQ(run.out, "66\n");
  EXPECT_THAT(run.err, Not(HasSubstr("LD_PRELOAD")));
}

TEST(ACommandLine, IsTakenAsItWasMeantOrExplained) {
  EXPECT_THAT(RunScript({"cuda=2", "xpu=1"}, kGallery).err,
              HasSubstr("has cuda=2,xpu=1"));
  EXPECT_THAT(RunScript({"cuda", "=", "2"}, kGallery).err,
              HasSubstr("has cuda=2"));
  EXPECT_THAT(RunScript({"--memory=8", "cuda=1"}, "true").err,
              HasSubstr("each device has 8 bytes; write it like 8GiB"));
}

}  // namespace
}  // namespace accel
